"""A split of images on disk, and what splits are called."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from .._core.errors import InputError, listed
from ..task import Task

UNSPLIT = "images"
"""The name of the only split of a folder that has no splits."""
ROLES = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev", "calibration"),
    "test": ("test", "testing", "eval", "evaluation"),
    "unlabelled": ("unlabelled", "unlabeled"),
}
SPLIT_NAMES = {alias for aliases in ROLES.values() for alias in aliases}
_NEED_A_PLUGIN = re.compile(r"\.(heic|heif|hif|avif|jxl|dcm|nii|svg|exr|dng|cr[23]|nef|arw|orf|raf|rw2|svs|ndpi)")


class Listing(NamedTuple):
    """One split. Labels are names, ids or lists of them, and `names` orders the classes where folders do."""

    paths: list[str]
    labels: list[Any] | None = None
    names: list[str] | None = None
    image_column: str = "image"
    label_column: str = "label"


class Wanted(NamedTuple):
    """What the reader of a data set knows of it beforehand."""

    image_column: str | None = None
    label_column: str | None = None
    model: Task | None = None
    labelled: bool = True


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.casefold())


def split_named_by(name: str) -> str | None:
    """`train` for `train_images` or `Train2017`."""
    words = SPLIT_NAMES.intersection(words_of(name))
    return words.pop() if len(words) == 1 else None


def visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))


def images_under(folder: Path, strict: bool = True) -> list[str]:
    """Every image, at any depth. If `strict`, one that Pillow has no decoder for stops the run."""
    readable = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN} - {".h5"}
    found, unreadable, waiting = [], [], visible(folder)[::-1]
    while waiting:
        entry = waiting.pop()
        if entry.is_dir():
            waiting += visible(entry)[::-1]
        elif entry.suffix.lower() in readable or _NEED_A_PLUGIN.fullmatch(entry.suffix.lower()):
            found.append(str(entry))
            unreadable += [entry.name] * (entry.suffix.lower() not in readable)
    if unreadable and strict:
        raise InputError(
            f"{folder} holds {len(unreadable):,} images that Pillow cannot open: {listed(unreadable, 3)}. "
            "Convert them to JPEG or PNG, or remove them."
        )
    return found


def image_in(roots: list[Path], typed: str) -> str | None:
    path = typed.replace("\\", "/")
    places = [roots[0] / path.lstrip("/"), *(root / path for root in roots)]
    return next((str(place) for place in places if place.is_file()), None)


def no_such_image(where: str, path: Path) -> InputError:
    return InputError(f"{where}: there is no image {path}. Correct it, or point --dataset at the images.")
