"""Count the classes of whatever holds labels."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import data

from .._core.errors import InputError, listed
from ..task import Labels
from ..task.amounts import named
from ..task.arrays import column_names
from .columns import class_names_of, column_values, find_label_column, schema_of

_SAMPLERS_OF_EVERY_ROW = (data.SequentialSampler, data.RandomSampler, data.DistributedSampler)


def count_classes(labels_or_dataset: Any, num_classes: int | None = None, *, label_column: str | None = None) -> Tensor:
    """How many examples each class has. The result keeps the data's class names, and is matched by them.

    Takes class ids or names, lists of them, multi-hot rows, a `datasets.Dataset` (no image is decoded), a
    torch data set, or a DataLoader, whose sampler decides how often each row counts in an epoch.

    >>> count_classes([0, 0, 2], num_classes=4).tolist()
    [2, 0, 1, 0]
    """
    source, draws = labels_or_dataset, None
    if isinstance(source, data.DataLoader):
        source, draws = source.dataset, _draws(source)
    labels = Labels.of(*stored_labels(source, label_column) or _read_labels(source, label_column), num_classes)
    classes = num_classes or labels.classes
    if not classes:
        raise InputError("labels has no rows. Pass the training labels, or num_classes.")
    if labels.values.ndim == 2 and labels.classes != classes and not labels.listed:
        raise InputError(f"labels has {labels.classes} columns but num_classes is {classes}. Drop one.")
    counts = tally(labels.values.cpu(), classes, draws)
    return named(counts, labels.names if len(labels.names or ()) == max(classes, 2) else None)


def tally(labels: Tensor, classes: int, draws: Tensor | None = None) -> Tensor:
    """Counts of checked labels, where each row is drawn `draws` times. A single output counts its positives."""
    rows, ids = (labels > 0).nonzero().T if labels.ndim == 2 else (labels >= 0, labels[labels >= 0])
    counts = torch.bincount(ids, None if draws is None else draws[rows], max(classes, 2))
    if len(counts) > max(classes, 2):
        raise InputError(f"labels holds {len(counts) - 1}, but there are {classes} classes. Use ids from 0.")
    return (counts[1:] if classes == 1 and labels.ndim == 1 else counts[:classes]).double().round().long()


def _draws(loader: Any) -> Tensor | None:
    """How often an epoch draws each row, on average where the sampler says so. None is once each."""
    if isinstance(loader.dataset, data.IterableDataset):
        return None
    batches = loader.batch_sampler
    while hasattr(batches, "batch_sampler"):  # Accelerate shares the batches out, and the model sees them all
        batches = batches.batch_sampler
    sampler = batches.sampler if type(batches) is data.BatchSampler else batches or loader.sampler
    if type(sampler) in _SAMPLERS_OF_EVERY_ROW:
        return None
    if isinstance(sampler, data.WeightedRandomSampler) and sampler.replacement:
        return sampler.weights * sampler.num_samples / sampler.weights.sum()
    with torch.random.fork_rng(devices=[]):  # the user's next epoch must not depend on having counted
        rows = torch.cat([torch.as_tensor(drawn).flatten() for drawn in copy.copy(sampler)])
    return torch.bincount(rows, minlength=len(loader.dataset)).double()


def stored_labels(source: Any, label_column: str | None) -> tuple[Any, list[str] | None] | None:
    """A data set's labels and class names, if it stores them apart from its images."""
    if isinstance(source, data.Subset):
        whole = stored_labels(source.dataset, label_column)
        return whole and ([whole[0][index] for index in source.indices], whole[1])
    if hasattr(source, "select_columns"):
        if isinstance(source, Mapping):
            raise InputError(f"The data set has the splits {listed(source)}. Pass one, such as dataset['train'].")
        features = schema_of(source)
        column = find_label_column(features, label_column)
        return column_values(source, column), class_names_of(features[column])
    if hasattr(source, "targets") and getattr(source, "target_transform", None) is None:
        # People cut or relabel an ImageFolder's `samples`, which it reads, and leave its `targets` as they were.
        if hasattr(source, "find_classes") and (read := [row[1] for row in source.samples]) != list(source.targets):
            return read, None
        if hasattr(source, "__len__") and len(source) != len(source.targets):
            return None
        names = getattr(source, "classes", None)
        in_order = names and list(getattr(source, "class_to_idx", {}).values()) in ([], list(range(len(names))))
        return source.targets, names if in_order else None
    return None


def _read_labels(source: Any, label_column: str | None) -> tuple[Any, Sequence[str] | None]:
    first = source[0] if isinstance(source, Sequence) and len(source) else None
    holds_rows = isinstance(first, Mapping) or (isinstance(first, tuple) and getattr(first[0], "ndim", 0) > 1)
    if not (holds_rows or isinstance(source, data.Dataset)):
        return source, column_names(source)
    rows = source if isinstance(source, data.IterableDataset) else map(source.__getitem__, range(len(source)))
    return [row[find_label_column(row, label_column) if isinstance(row, Mapping) else 1] for row in rows], None
