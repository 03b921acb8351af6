"""A split of images on disk, and what splits are called."""

from pathlib import Path
from typing import Any, NamedTuple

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


def visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
