"""Naming sources, reading bounded text, and writing outputs that are whole or absent."""

import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import InputError, explained

MAX_TEXT_BYTES = 256 << 20


def looks_like_hub_id(source: str) -> bool:
    path = Path(source)
    return len(path.parts) <= 2 and not (path.is_absolute() or source.startswith((".", "~")) or path.is_file())


def public_name(source: str) -> str:
    """A Hub id as it is, and a path by its last part, which gives no directory away."""
    path = Path(source).expanduser()
    return path.resolve().name if path.exists() or not looks_like_hub_id(source) else source


def check_readable(path: Path, limit: int) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if (size := path.stat().st_size) > limit:
        raise InputError(f"{path} has {size:,} bytes; the limit for this kind of file is {limit:,}.")


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    check_readable(path, limit)
    return path.read_bytes()


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    check_readable(path, limit)
    with explained(f"Cannot read {path}", "Save it as UTF-8 text."):
        return path.read_text(encoding="utf-8-sig")


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """A scratch file that replaces `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with staged_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def check_unused(folder: Path, beside: Collection[str] = ()) -> None:
    """Refuse an output folder that holds anything but scratch files and those `beside`."""
    if folder.exists() and (
        not folder.is_dir()
        or any(entry.name not in beside and not entry.match(".*.partial") for entry in folder.iterdir())
    ):
        raise InputError(f"The output {folder} exists and is not empty. Choose another folder, or remove it.")
    nearest = next(parent for parent in folder.absolute().parents if parent.exists())
    if not nearest.is_dir():
        raise InputError(f"The output {folder} lies under the file {nearest}. Choose another folder.")


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """Keep other runs out. The system frees the lock when its process dies, however that happens."""
    # Beside the folder, unless that is a mount point or a home whose parent is closed to us.
    inside = folder.is_mount() or (folder.exists() and not os.access(folder.parent, os.W_OK))
    path = folder / ".lock.partial" if inside else folder.with_name(f".{folder.name}.lock")
    try:
        lock = FileLock(path).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from None
    try:
        with lock:
            yield
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def staged_folder(folder: Path, beside: Collection[str] = ()) -> Iterator[Path]:
    """Claim `folder`, and give a scratch folder whose files move there if the block ends well.

    The folder must be new, or hold nothing but the files `beside`. What a killed run left is cleared.
    """
    check_unused(folder, beside)
    folder = folder.resolve()
    outside = folder.parent / f".{folder.name}.partial"
    with _claimed(folder):
        check_unused(folder, beside)  # a run may have ended meanwhile
        for stale in {outside, *folder.glob(".*.partial")} - {folder / ".lock.partial"}:
            remove(stale)
        scratch = folder / ".output.partial" if folder.exists() else outside
        scratch.mkdir()
        try:
            yield scratch
            if folder.exists():  # it may be a mount point or the shell's own, so it cannot be replaced
                # A report marks a run as finished, so it arrives last.
                for entry in sorted(scratch.iterdir(), key=lambda entry: entry.name == "report.json"):
                    entry.rename(folder / entry.name)
            else:
                scratch.rename(folder)
        finally:
            remove(scratch)
