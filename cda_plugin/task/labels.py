"""Labels in whatever form the data has them, and in a model's terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._core.checks import checked_labels, has_one_label_each, is_labelled
from .._core.errors import InputError
from .._core.scores import IGNORE_INDEX
from .._core.tensors import as_tensor
from .classes import LabelMap, Task


@dataclass(frozen=True, eq=False)
class Labels:
    """Class ids (rows,) or multi-hot rows, in the data's own terms, with -100 for what nobody labelled.

    Attributes:
        names: The data's name for each id, if it has names.
        listed: Whether each row listed its labels, so that a class which never occurs is absent, not unknown.
    """

    values: Tensor
    names: tuple[str, ...] | None = None
    listed: bool = False

    @classmethod
    def of(cls, raw: Any, names: Sequence[str] | None = None, classes: int | None = None) -> "Labels":
        """Read ids, names, lists of either, or multi-hot rows. `classes` tells short lists from rows."""
        if getattr(getattr(raw, "dtype", None), "kind", "") in ("O", "U", "T"):
            raw = raw.tolist()
        declared, listed = None if names is None else tuple(names), False
        if isinstance(raw, Sequence) and not isinstance(next(iter(raw), None), Tensor):
            raw, used, listed = _as_numbers(raw, len(declared) if declared else classes)
            declared, listed = used or declared, listed and (bool(used) or not declared)
        values = as_tensor(raw, "labels")
        if values.ndim == 2 and values.shape[1] == 1:
            values, declared = values[:, 0], declared if len(declared or ()) > 1 else None
        if values.ndim not in (1, 2):
            raise InputError(f"labels has shape {tuple(values.shape)}. Pass one class, or one row, per image.")
        return cls(checked_labels(values, len(declared)) if declared else checked_labels(values), declared, listed)

    @property
    def classes(self) -> int:
        """How many classes the data shows."""
        if self.values.ndim == 2:
            return self.values.shape[1]
        return len(self.names) if self.names else max(int(self.values.max()) + 1, 0) if len(self.values) else 0

    @property
    def one_each(self) -> bool:
        return self.values.ndim == 1 or has_one_label_each(self.values[is_labelled(self.values)])

    def in_task(self, task: Task) -> Tensor:
        """Class ids in the task's order; for a task with several sigmoids, multi-hot rows."""
        values, several = self.values, bool(task.multi_label) and task.classes > 1
        ids = torch.tensor(task.data_ids(self.names, self.classes), dtype=torch.long, device=values.device)
        if values.ndim == 2 and not (self.names or self.listed) and len(ids) != len(task.label_names):
            raise InputError(
                f"The data has {len(ids)} labels a row but the model has {task.classes}. "
                "Use the model that was trained on these labels."
            )
        if values.ndim == 2 and several:
            if ids.tolist() == list(range(task.classes)):
                return values
            columns = checked_labels(ids, task.classes).expand_as(values)
            hot = values.new_full((len(values), task.classes), 0 if self.listed else IGNORE_INDEX, dtype=torch.int8)
            hot.scatter_reduce_(1, columns, values.to(hot), "amax", include_self=False)
            return hot.masked_fill_(~is_labelled(values)[:, None], IGNORE_INDEX)
        if not self.one_each:
            raise InputError(
                "The model gives one class for each image, but the data has rows with several labels or none. "
                "Use a multi-label model, or one label a row."
            )
        labelled = is_labelled(values)
        encoded = torch.full(labelled.shape, IGNORE_INDEX, device=values.device)
        encoded[labelled] = ids[values[labelled].argmax(1) if values.ndim == 2 else values[labelled]]
        checked_labels(encoded, len(task.label_names))
        if not several:
            return encoded
        hot = F.one_hot(encoded.clamp(min=0), task.classes).to(torch.int8)
        return hot.masked_fill_(~labelled[:, None], IGNORE_INDEX)


def match(
    task: Task | None, labels: Sequence[Labels], label_map: LabelMap | None = None, multi_label: bool | None = None
) -> Task:
    """The task of a model on these splits, or with None that of a new model for them.

    The caller says whether it is multi-label, or else the model. If neither does, it is unless every row has
    exactly one label.
    """
    orders = list(dict.fromkeys(each.names for each in labels if each.names))
    names = list(orders[0]) if orders else None
    if len(orders) > 1:  # each split may lack some
        names = list(dict.fromkeys(name for order in orders for name in order))
        names = sorted(names) if all(list(order) == sorted(order) for order in orders) else names
    task = task or Task.of(len(names) if names else max(1, *(each.classes for each in labels)))
    stated = task.multi_label if multi_label is None or task.classes == 1 else multi_label
    several = not all(each.one_each for each in labels) if stated is None else stated
    return replace(task, multi_label=several).matched(names, label_map)


def _as_numbers(raw: Sequence[Any], classes: int | None) -> tuple[Any, tuple[str, ...], bool]:
    """Ids or multi-hot rows, the names that they replace, and whether the rows were lists of labels."""
    rows = [label.tolist() if isinstance(label, np.ndarray) else label for label in raw]
    nested = any(isinstance(row, list | tuple) for row in rows)
    lists = [row if row is None or isinstance(row, list | tuple) else [row] for row in rows]
    items = [item for row in lists for item in row or ()]
    names = tuple(sorted({item for item in items if isinstance(item, str) and item}))
    ids = {name: index for index, name in enumerate(names)}
    numbers = as_tensor(
        [ids.get(item, IGNORE_INDEX) if names or item in (None, "") else item for item in items], "labels"
    )
    labelled = torch.tensor([row is not None for row in lists], dtype=torch.bool)
    widths = {len(row) for row in lists if row is not None}
    width = max(widths, default=1)
    if widths <= {1} or (len(widths) == 1 and not names and _are_hot_rows(numbers, width, classes)):
        values = torch.full((len(lists), width), IGNORE_INDEX, dtype=torch.promote_types(numbers.dtype, torch.int8))
        values[labelled] = numbers.view(-1, width).to(values)
        return values if nested and width > 1 else values[:, 0], names, False
    columns = checked_labels(numbers)
    owners = torch.arange(len(lists)).repeat_interleave(torch.tensor([len(row or ()) for row in lists]))
    highest = int(columns.max()) if len(columns) else 0
    hot = torch.zeros(len(lists), max(highest + 1, 1 if names else classes or 1), dtype=torch.int8)
    hot[owners[columns >= 0], columns[columns >= 0]] = 1
    return hot.masked_fill_(~labelled[:, None], IGNORE_INDEX), names, True


def _are_hot_rows(numbers: Tensor, width: int, classes: int | None) -> bool:
    """Lists of one length are multi-hot rows if, read as ids, they would repeat one or fill the row."""
    return (width > 2 or width == (classes or 2)) and not (numbers > 1).any()
