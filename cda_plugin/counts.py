"""Training class counts: counting them, checking them, and grouping classes by them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from .checks import IGNORE_INDEX, MAX_CLASSES, check_multi_hot, checked_class_ids
from .errors import InputError, listed
from .tensors import ArrayLike, as_tensor

LABEL_COLUMNS = ("label", "labels", "fine_label", "target", "class")
MANY_ABOVE = 100
FEW_BELOW = 20


def count_classes(
    labels_or_dataset: Any, num_classes: int | None = None, *, label_column: str | None = None
) -> Tensor:
    """How many examples each class has. Labels of -100 are left out.

    Takes class ids or names, lists of them, multi-hot rows, a `datasets.Dataset` (no image is decoded), or a
    torch data set or DataLoader.

    >>> count_classes([0, 0, 2], num_classes=4).tolist()
    [2, 0, 1, 0]
    """
    labels, names = _labels_of(labels_or_dataset, label_column)
    if isinstance(labels, list) and (used := names_used(labels)):
        names, ids = used, {name: class_id for class_id, name in enumerate(used)}
        labels = [ids[name] for label in labels for name in set(_items(label)) if name]
    counts = _count(labels, num_classes or (len(names) if names else None))
    # The wrapper reads these, to put the counts in its model's order as it does the labels.
    counts.class_names = names if names and len(names) == len(counts) else None  # type: ignore[attr-defined]
    return counts


def _count(labels: Any, num_classes: int | None) -> Tensor:
    if holds_id_lists(labels, num_classes):
        labels = [class_id for row in labels for class_id in set(row)]
    values = as_tensor(labels, "labels").cpu()
    if values.ndim == 2 and (values.shape[1] > 1 or num_classes == 1):
        if num_classes not in (None, values.shape[1]):
            raise InputError(
                f"labels has {values.shape[1]} columns but num_classes is {num_classes}. Drop one."
            )
        values = values[~(values == IGNORE_INDEX).all(1)] if values.is_signed() else values
        check_multi_hot(values)
        return values.sum(0, dtype=torch.long)
    values = values[values.double() != IGNORE_INDEX]
    if not len(values) and not num_classes:
        raise InputError("labels has no rows. Pass the training labels, or num_classes.")
    return torch.bincount(checked_class_ids(values, num_classes or MAX_CLASSES), minlength=num_classes or 0)


def _items(label: Any) -> Sequence[Any]:
    return label if isinstance(label, list | tuple) else [label]


def names_used(labels: Iterable[Any]) -> list[str]:
    """The sorted names among labels that are names, or lists of names."""
    return sorted({item for label in labels for item in _items(label) if isinstance(item, str) and item})


def holds_id_lists(rows: Any, num_classes: int | None) -> bool:
    """Whether these are Python lists of class ids, and not multi-hot rows."""
    if not isinstance(rows, list | tuple) or not rows or not isinstance(rows[0], list | tuple):
        return False
    width = len(rows[0])
    if width <= 2 and width != (num_classes or 2):  # a longer row of 0 and 1 would repeat an id
        return True
    return any(len(row) != width or not {0, 1, IGNORE_INDEX}.issuperset(row) for row in rows)


def find_label_column(features: Mapping[str, Any], label_column: str | None = None) -> str:
    """The column of a `datasets` schema, or the key of a batch, that holds the labels."""
    usual = [name for name in features if name.lower() in LABEL_COLUMNS]
    candidates = usual or [name for name in features if class_names_of(features[name])]
    return choose_column("label", features, label_column, candidates)


def choose_column(kind: str, columns: Collection[str], asked: str | None, candidates: list[str]) -> str:
    """The column that the user asked for, or else the only candidate."""
    if asked is not None:
        candidates = [name for name in columns if name == asked]
    if len(candidates) != 1:
        problem = f"There is no column {asked!r}" if asked else f"Cannot tell which column has {kind}s"
        raise InputError(f"{problem}. Set {kind}_column (--{kind}-column) to one of {listed(columns)}.")
    return candidates[0]


def column_values(dataset: Any, column: str | None, first: int | None = None) -> list[Any]:
    """One column of a `datasets` split as it is stored, or its `first` rows. No image is decoded."""
    batches = dataset.with_format(None).select_columns([column]).iter(batch_size=first or 10_000)
    return list(islice((value for batch in batches for value in batch[column]), first))


def class_names_of(feature: Any) -> list[str] | None:
    """The names in a `datasets.ClassLabel`, or in a list of them."""
    names = getattr(getattr(feature, "feature", feature), "names", None)
    return names if isinstance(names, list) else None


def _labels_of(source: Any, label_column: str | None) -> tuple[Any, list[str] | None]:
    if isinstance(source, torch.utils.data.DataLoader):
        return _labels_of(source.dataset, label_column)
    if isinstance(source, torch.utils.data.Subset):
        labels, names = _labels_of(source.dataset, label_column)
        return [labels[index] for index in source.indices], names
    if hasattr(source, "select_columns"):
        if isinstance(source, Mapping):
            raise InputError(
                f"The data set has the splits {listed(source)}. Pass one, such as dataset['train']."
            )
        features = source.features or next(iter(source))
        column = find_label_column(features, label_column)
        names = class_names_of(features[column])
        return column_values(source, column), names
    if not isinstance(source, torch.utils.data.Dataset):
        return (list(source) if isinstance(source, Sequence) else source), None
    if hasattr(source, "targets") and getattr(source, "target_transform", None) is None:
        return source.targets, getattr(source, "classes", None)
    examples: Any = source
    if not isinstance(source, torch.utils.data.IterableDataset):
        examples = map(source.__getitem__, range(len(examples)))
    return [
        row[find_label_column(row, label_column) if isinstance(row, Mapping) else 1] for row in examples
    ], None


def checked_counts(
    class_counts: ArrayLike, classes: int | None = None, argument: str = "class_counts"
) -> Tensor:
    """One non-negative amount per class, in float64 on the CPU. A mapping goes by class id."""
    if isinstance(class_counts, Mapping):
        ids = checked_class_ids(as_tensor(list(class_counts), f"A key of {argument}"), classes or MAX_CLASSES)
        class_counts = torch.bincount(ids, as_tensor(list(class_counts.values()), argument), classes or 0)
    counts = as_tensor(class_counts, argument).to("cpu", torch.float64, copy=True)
    if classes == 1 and counts.shape == (2,):
        counts = counts[1:]  # a single sigmoid output stands for the second of two classes
    if counts.ndim != 1 or len(counts) != (classes or len(counts)):
        raise InputError(
            f"{argument} has shape {tuple(counts.shape)}, but there are {classes or 'K'} classes. "
            "Pass one value per class, in the model's order."
        )
    if (bad := ~counts.isfinite() | (counts < 0)).any():
        raise InputError(f"{argument} holds {counts[bad][0].item()}. Pass finite values of 0 or more.")
    if not counts.any():
        raise InputError(f"{argument} is all zero. Give at least one class a positive value.")
    return counts


def frequency(counts: Tensor) -> Tensor:
    """The paper's f: counts divided by the largest."""
    return counts / counts.max()


def log_counts(counts: Tensor) -> Tensor:
    """Log counts, with an empty class counted as half the rarest one."""
    return counts.clamp(min=counts[counts > 0].min() / 2).log()


def shot_groups(
    counts: Tensor, many_above: float = MANY_ABOVE, few_below: float = FEW_BELOW
) -> dict[str, Tensor]:
    """Masks of the many-, medium- and few-shot classes. Empty groups are left out."""
    if few_below > many_above:
        raise InputError(f"few_below is {few_below}, above many_above ({many_above}). Swap or lower it.")
    many, few = counts > many_above, counts < few_below
    groups = {"many": many, "medium": ~many & ~few, "few": few}
    return {name: members for name, members in groups.items() if members.any()}


def thirds(counts: Tensor) -> Tensor:
    """0, 1 or 2 for each class, from the commonest third to the rarest. Equal counts stay together."""
    ranked = (-counts).sort().values
    middle_rank = (
        torch.searchsorted(ranked, -counts) + torch.searchsorted(ranked, -counts, right=True) - 1
    ) // 2
    size, spare = divmod(len(counts), 3)
    starts = torch.tensor([size + (spare > 0), 2 * size + spare], device=counts.device)
    return torch.bucketize(middle_rank, starts, right=True)
