"""Naming sources, reading bounded text, and writing outputs that are whole or absent."""

import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError, explained

MAX_TEXT_BYTES = 256 << 20


def looks_like_hub_id(source: str) -> bool:
    path = Path(source)
    return len(path.parts) <= 2 and not (
        path.is_absolute() or source.startswith((".", "~")) or path.is_file()
    )


def public_name(source: str) -> str:
    """A Hub id as it is, and a path by its last part, which gives no directory away."""
    path = Path(source).expanduser()
    return path.resolve().name if path.exists() or not looks_like_hub_id(source) else source


def check_readable(path: Path, limit: int) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if path.stat().st_size > limit:
        raise InputError(
            f"{path} has {path.stat().st_size:,} bytes; the limit for this kind of file is {limit:,}."
        )


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    check_readable(path, limit)
    with explained(f"Cannot read {path}", "Save it as UTF-8 text."):
        return path.read_text(encoding="utf-8-sig")


def _scratch_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """A scratch file that replaces `path` if the block ends well."""
    scratch = _scratch_beside(path)
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with staged_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def check_unused(folder: Path, beside: Collection[str] = ()) -> None:
    """Refuse an output folder that holds anything but the files `beside`, or that cannot be made."""
    if folder.exists() and (
        not folder.is_dir() or any(entry.name not in beside for entry in folder.iterdir())
    ):
        raise InputError(f"The output {folder} exists and is not empty. Choose another folder, or remove it.")
    nearest = next(parent for parent in folder.absolute().parents if parent.exists())
    if not nearest.is_dir():
        raise InputError(f"The output {folder} lies under the file {nearest}. Choose another folder.")


@contextmanager
def staged_folder(folder: Path, beside: Collection[str] = (), last: str = "") -> Iterator[Path]:
    """A scratch folder that becomes `folder`, which must be new or empty, if the block ends well.

    The folder may already hold the files `beside`. The file `last` arrives after all others.
    """
    check_unused(folder, beside)
    folder = folder.resolve()
    scratch = _scratch_beside(folder / "output" if folder.exists() else folder)
    scratch.mkdir()
    try:
        yield scratch
        if scratch.parent == folder:
            # An existing folder may be a mount point or the shell's own, so it cannot be replaced.
            for entry in sorted(scratch.iterdir(), key=lambda entry: entry.name == last):
                entry.rename(folder / entry.name)
        else:
            scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
