"""Find a data set's folders, tables and images on disk."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from PIL import Image

from .._core.errors import InputError, listed

_HIDDEN = (".", "__MACOSX", "@eaDir")
_OUTPUT_FILES = ("per_class.csv", "calibration.safetensors", "training-data.hash")
_NEED_A_PLUGIN = re.compile(r"\.(heic|heif|hif|avif|jxl|dcm|nii|svg|exr|dng|cr[23]|nef|arw|orf|raf|rw2|svs|ndpi)")
_OTHER_KIND_OR_BACKUP = re.compile(r"\.[a-z][a-z0-9]{0,3}|.*(~|_original)")


def subfolders(folder: Path) -> list[Path]:
    return sorted(Path(entry) for entry in _visible(folder) if entry.is_dir())


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return sorted(Path(entry) for entry in _visible(folder) if entry.name.lower().endswith(suffixes))


def images_under(folder: Path, strict: bool = True) -> list[str]:
    """Every image, at any depth. If `strict`, one that Pillow has no decoder for stops the run."""
    readable = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN} - {".h5"}
    found, unreadable = [], []
    for file in _files_under(folder):
        if (suffix := "".join(file.name.lower().rpartition(".")[1:])) in readable or _NEED_A_PLUGIN.fullmatch(suffix):
            found.append(file.path)
            unreadable += [file.name] * (suffix not in readable)
        elif not _OTHER_KIND_OR_BACKUP.fullmatch(suffix) and file.is_file() and _is_download(file.path):
            found.append(file.path)
    if unreadable and strict:
        raise InputError(
            f"{folder} holds {len(unreadable):,} images that Pillow cannot open: {listed(unreadable, 3)}. "
            "Convert them to JPEG or PNG, or remove them."
        )
    return found


def image_in(roots: list[Path], typed: str) -> str | None:
    path = typed.replace("\\", "/")
    places = chain([roots[0] / path.lstrip("/")], (root / path for root in roots))
    return next((str(place) for place in places if place.is_file()), None)


def no_such_image(where: str, path: Path) -> InputError:
    return InputError(f"{where}: there is no image {path}. Correct it, or point --dataset at the images.")


def _is_download(path: str) -> bool:
    """An image from the web may be called `photo.jpg_large`, `photo.jpg?w=800` or `3fa9c1`."""
    with suppress(OSError), Image.open(path, formats=("JPEG", "PNG", "WEBP", "GIF")):
        return True
    return False


def _files_under(folder: Path) -> Iterator[os.DirEntry[str]]:
    for entry in sorted(_visible(folder), key=lambda entry: entry.name):
        yield from _files_under(Path(entry)) if entry.is_dir() else [entry]


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    """Without what a system hides there, what we wrote there, or a link that leads back up."""
    with os.scandir(folder) as entries:
        shown = (entry for entry in entries if not entry.name.startswith(_HIDDEN))
        return [each for each in shown if not (each.is_dir() and (_leads_up(Path(each)) or _is_output(Path(each))))]


def _leads_up(folder: Path) -> bool:
    return folder.is_symlink() and folder.resolve() in (parent.resolve() for parent in folder.parents)


def _is_output(folder: Path) -> bool:
    """An output folder, or one such as `runs` that holds nothing else."""
    if any((folder / name).exists() for name in _OUTPUT_FILES):
        return True
    with os.scandir(folder) as entries:
        shown = (entry for entry in entries if not entry.name.startswith(_HIDDEN))
        inside = (entry.is_dir(follow_symlinks=False) and _is_output(Path(entry)) for entry in shown)
        return next(inside, False) and all(inside)
