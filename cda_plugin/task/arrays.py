"""A caller's arrays in a task's order. A DataFrame's columns say which class is which."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from os.path import commonprefix
from typing import Any

import numpy as np
from torch import Tensor

from .._core.checks import checked_scores, given_scores, score_matrix
from .._core.errors import InputError, listed
from .._core.probabilities import check_calibrated_logits, check_not_probabilities
from .._core.scores import Scores
from .._core.tensors import ArrayLike, as_tensor
from .amounts import names_in
from .classes import Task
from .labels import Labels
from .predictions import Predictions

_LOOKED_AT = 200
"""Labels to look at for a name, since the first few may be missing."""


def column_names(values: ArrayLike) -> tuple[str, ...] | None:
    columns = getattr(values, "columns", None)
    return tuple(columns) if columns is not None and all(isinstance(each, str) for each in columns) else None


def in_order(values: ArrayLike, names: Sequence[str] | None, argument: str) -> Tensor:
    """The columns of a DataFrame, or the entries of a Series, go by name or id. All else goes by position."""
    tensor = as_tensor(values, argument)
    keys = list(getattr(values, "columns", values.keys() if tensor.ndim == 1 and hasattr(values, "keys") else ()))
    if names is not None and len(keys) == len(names) and all(isinstance(key, str) for key in keys):
        ids = _ids_by_name(keys, names, argument)
    else:
        ids = keys if keys and all(isinstance(key, int) for key in keys) and _each_once(keys) else None
    return tensor if ids is None or ids == sorted(ids) else tensor[..., np.argsort(ids)]


def _ids_by_name(keys: list[str], names: Sequence[str], argument: str) -> list[int] | None:
    ours, theirs = Task(_without_prefix(names)), _without_prefix(keys)
    found = {place: index for place, key in enumerate(theirs) if (index := ours.find(key)) is not None}
    if len(found) == len(keys) and _each_once(ids := list(found.values())):
        return ids
    if any(place != index and not theirs[place].isdecimal() for place, index in found.items()):
        raise InputError(
            f"{argument} has the columns {listed(keys)}, but the classes are {listed(names)}. Name one after each."
        )
    return None


def _each_once(ids: list[int]) -> bool:
    return sorted(ids) == list(range(len(ids)))


def _without_prefix(names: Sequence[str]) -> tuple[str, ...]:
    """`prob_cat` and `label_cat` are one class."""
    prefix = re.sub(r"[^_ ]*$", "", commonprefix(list(names)))  # noqa: RUF071
    return tuple(name.removeprefix(prefix) for name in names)


def given_labels(labels: ArrayLike, classes: int, names: Sequence[str] | None, multi_label: bool | None) -> ArrayLike:
    if hasattr(labels, "columns"):
        if len(labels.columns) > 1:
            return in_order(labels, names, "labels")
        labels = np.asarray(labels)[:, 0]
    if not _are_names(labels):
        return labels
    own = Labels.of(labels)
    return own.in_task(Task.of(classes, names, not own.one_each if multi_label is None else multi_label))


def _are_names(labels: ArrayLike) -> bool:
    if isinstance(labels, Tensor) or not isinstance(labels, Iterable) or isinstance(labels, str):
        return False
    if getattr(getattr(labels, "dtype", None), "kind", "O") in "biuf":
        return False
    items = (item for row in labels for item in (row if isinstance(row, list | tuple | np.ndarray) else [row]))
    return any(isinstance(item, str) for item in islice(items, _LOOKED_AT))


def given_predictions(
    logits: ArrayLike, labels: ArrayLike, multi_label: bool, names: Sequence[str] | None, class_counts: ArrayLike
) -> Predictions:
    """Rows to fit on, named by `names`, else by a DataFrame's columns, else as the counts are."""
    names = None if names is None else _names_by_id(names)
    values = score_matrix(in_order(logits, names, "logits"), "logits")
    check_not_probabilities(values, "logits", multi_label)
    classes = values.shape[1]
    names = (column_names(logits) or names_in(class_counts, classes)) if names is None else names
    task = Task.of(classes, names, bool(multi_label))
    return Predictions(values, as_tensor(given_labels(labels, classes, names, task.multi_label), "labels"), task)


def _names_by_id(names: Any) -> list[str]:
    """A list, or a config's `id2label`."""
    if isinstance(names, Mapping):
        by_id = {str(key): name for key, name in names.items()}
        names = [by_id.get(str(index)) for index in range(len(names))]
    if isinstance(names, str | set | frozenset) or None in (names := list(names)):
        raise InputError("class_names does not say which name has which id. Pass a list in the logits' order.")
    return list(map(str, names))


def named_scores(
    logits: ArrayLike = None, probs: ArrayLike = None, labels: ArrayLike = None, multi_label: bool | None = None
) -> Scores:
    """`checked_scores`, with the classes that a DataFrame of scores names."""
    argument, given = given_scores(logits, probs)
    if isinstance(given, Tensor) and isinstance(labels, Tensor):
        return checked_scores(logits, probs, labels, multi_label)
    values, names = score_matrix(in_order(given, None, argument), argument), column_names(given)
    labels = given_labels(labels, values.shape[1], names, multi_label)
    return checked_scores(**{argument: values}, labels=labels, multi_label=multi_label, names=names)


def task_of(scores: Scores) -> Task:
    return Task.of(scores.classes, scores.names, scores.multi_label)


def softmax_scores(logits: ArrayLike, probs: ArrayLike, labels: ArrayLike, purpose: str) -> Scores:
    scores = named_scores(logits, probs, labels)
    if scores.multi_label:
        raise InputError(f"{purpose} needs a softmax, but these labels mean sigmoid outputs. Use fit_tag_thresholds.")
    if scores.are_logits:
        check_calibrated_logits(scores.values, sigmoids=False)
    return scores
