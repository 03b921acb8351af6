"""Find and read the columns of a `datasets` split, or the keys of a batch."""

from collections.abc import Collection, Mapping
from itertools import islice
from typing import Any

from .._core.errors import InputError, listed
from ..io.tables import LABEL_COLUMNS
from ..task import Task
from .label_cells import labels_in, labels_of, tags_in

_IMAGE_COLUMNS = ("image", "img", "images", "jpg", "png", "pixel_values")


def schema_of(dataset: Any) -> Mapping[str, Any]:
    """Its features, or its first row where a stream has lost them to `.map`."""
    return dataset.features or next(iter(dataset), {})


def find_label_column(features: Mapping[str, Any], label_column: str | None = None) -> str:
    if all(name in _IMAGE_COLUMNS for name in features):
        raise InputError(
            "The images have no labels. Put each class in a folder of its own, or add a table of files and labels."
        )
    usual = [name for name in features if name.lower() in LABEL_COLUMNS]
    candidates = usual or [name for name in features if class_names_of(features[name])]
    if not candidates and "cls" in features:  # as WebDataset names it
        candidates = ["cls"]
    return _chosen("label", features, label_column, candidates)


def find_image_column(features: Mapping[str, Any], image_column: str | None = None) -> str:
    typed = [name for name in features if hasattr(features[name], "decode_example")]
    candidates = typed or [name for name in features if name.lower() in _IMAGE_COLUMNS]
    return _chosen("image", features, image_column, candidates)


def _chosen(kind: str, columns: Collection[str], asked: str | None, candidates: list[str]) -> str:
    """The column that the user asked for, or else the only candidate."""
    if asked is not None:
        candidates = [name for name in columns if name == asked]
    if len(candidates) != 1:
        problem = f"There is no column {asked!r}" if asked else f"Cannot tell which column has {kind}s"
        raise InputError(f"{problem}. Set {kind}_column (--{kind}-column) to one of {listed(columns)}.")
    return candidates[0]


def column_values(dataset: Any, column: str | None, first: int | None = None) -> list[Any]:
    """One column as it is stored, or its `first` rows. No image is decoded."""
    batches = dataset.with_format(None).select_columns([column]).iter(batch_size=first or 10_000)
    return list(islice((value for batch in batches for value in batch[column]), first))


def class_names_of(feature: Any) -> list[str] | None:
    """The names in a `datasets.ClassLabel`, or in a list of them."""
    names = getattr(getattr(feature, "feature", feature), "names", None)
    return names if isinstance(names, list) else None


def with_tags_listed(splits: Mapping[str, Any], label_column: str | None, model: Task | None) -> dict[str, Any]:
    """The splits, with labels such as `sky|sea` as lists. A stream cannot be looked through for them."""
    names = [label_column.lower()] if label_column else LABEL_COLUMNS
    columns = {
        name: column
        for name, split in splits.items()
        if hasattr(split, "__len__")
        for column, feature in split.features.items()
        if column.lower() in names and getattr(feature, "dtype", "").endswith("string")
    }
    cells = {
        name: [(cell or "").strip() for cell in column_values(splits[name], each)] for name, each in columns.items()
    }
    distinct = set().union(*cells.values())
    if not tags_in(distinct, model):
        return dict(splits)
    labels = labels_in(distinct, model, "the data")[0]
    return dict(splits) | {
        name: splits[name].remove_columns(column).add_column(column, labels_of(cells[name], labels))
        for name, column in columns.items()
    }
