"""A split of images on disk, and what splits are called."""

import re
from typing import Any, NamedTuple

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
