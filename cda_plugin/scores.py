"""A user's scores and labels: checked once, then read in cache-sized chunks and never copied whole."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from .errors import InputError
from .kernels import argsort, chunk_size, flat_positions_above, joined, row_argmax

ArrayLike: TypeAlias = Any
"""A tensor, a NumPy array (memory-mapped or not) or nested lists."""

IGNORE_INDEX = -100
MASKED = -1e8
"""A logit at or below this, such as -inf or -1e9, rules its class out."""
MAX_CLASSES = 1_000_000
# Wide enough for probabilities stored in bfloat16 or rounded in a spreadsheet.
_ROW_SUM_TOLERANCE = 0.03


def as_tensor(values: ArrayLike, argument: str) -> Tensor:
    """A view of `values` as a tensor, outside any autograd graph."""
    if isinstance(values, Tensor):
        tensor = values.detach()
    elif isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
        tensor = _stack(values, argument)
    else:
        tensor = _from_array(values, argument)
    # Apple's GPUs have no float64, which the sums over rows need.
    return tensor.cpu() if tensor.is_mps else tensor


def _stack(rows: ArrayLike, argument: str) -> Tensor:
    if len({row.shape for row in rows}) > 1:
        raise InputError(f"{argument} has rows of different lengths. Pass one value per class in each row.")
    return torch.stack(tuple(rows)).detach()


def _from_array(values: ArrayLike, argument: str) -> Tensor:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{argument} has rows of different lengths. Pass a rectangular array.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{argument} is {str(values)[:60]!r}. Pass numbers as a tensor, an array or lists.")
    if array.dtype.kind == "u" and array.itemsize > 1:
        array = array.astype(np.int64)
    if not array.dtype.isnative or any(stride < 0 for stride in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if array.flags.writeable:
        return torch.from_numpy(array)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns of read-only arrays, and we only read
        return torch.from_numpy(array)


def working_dtype(values: Tensor) -> torch.dtype:
    return torch.float64 if values.dtype == torch.float64 else torch.float32


@dataclass(frozen=True, eq=False)
class Scores:
    """Logits or probabilities of shape (rows, classes), with class ids (rows,) or multi-hot labels."""

    values: Tensor
    labels: Tensor
    are_logits: bool = True
    kept: Tensor | None = None
    """The rows of `values` that `labels` belong to, where some are left out."""

    @property
    def rows(self) -> int:
        return len(self.labels)

    @property
    def classes(self) -> int:
        return self.values.shape[1]

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    @property
    def dtype(self) -> torch.dtype:
        return working_dtype(self.values)

    @property
    def device(self) -> torch.device:
        return self.values.device

    def row_slices(self) -> list[slice]:
        step = max(1, chunk_size(self.device) // self.classes)
        return [slice(start, start + step) for start in range(0, self.rows, step)]

    def chunks(self) -> Iterator[tuple[slice, Tensor]]:
        """Blocks of rows in at least float32. They may be views: do not write to them."""
        for rows in self.row_slices():
            yield rows, self.values[rows if self.kept is None else self.kept[rows]].to(self.dtype)

    def per_row(self, compute: Callable[[slice, Tensor], Sequence[Tensor]]) -> Tensor:
        """The vectors that `compute` makes of each chunk, joined: (vectors, rows)."""
        return joined((torch.stack(tuple(compute(*chunk))) for chunk in self.chunks()), self.rows, dim=1)

    def column_blocks(self, chunks: int = 2) -> Iterator[tuple[slice, Tensor]]:
        """Blocks of columns, each the size of some `chunks` and at least a cache line wide."""
        step = max(16, chunks * chunk_size(self.device) // self.rows)
        for start in range(0, self.classes, step):
            columns = slice(start, min(start + step, self.classes))
            block = self.values[:, columns]
            yield columns, (block if self.kept is None else block[self.kept]).to(self.dtype)

    def subset(self, rows: Tensor) -> "Scores":
        kept = rows if self.kept is None else self.kept[rows]
        return Scores(self.values[kept], self.labels[rows], self.are_logits)

    def at(self, columns: Tensor) -> Tensor:
        """Each row's score in the given column."""
        if self.kept is None:
            return self.values.gather(1, columns[:, None])[:, 0].to(self.dtype)
        return self.values[self.kept, columns].to(self.dtype)

    @cached_property
    def top(self) -> Tensor:
        """Each row's largest score, or NaN if it holds one."""
        top = self.values.amax(1).to(self.dtype)
        return top if self.kept is None else top[self.kept]

    @cached_property
    def positives(self) -> tuple[Tensor, Tensor]:
        """The row and the class of each positive label, sorted by class."""
        if self.multi_label:
            parts = [
                flat_positions_above(self.labels[rows].to(torch.uint8), 0) + rows.start * self.classes
                for rows in self.row_slices()
            ]
            positions = torch.cat(parts)
            rows, classes = positions // self.classes, positions % self.classes
        else:
            rows, classes = torch.arange(self.rows, device=self.device), self.labels
        order = argsort(classes)
        return rows[order], classes[order]

    def positives_in(self, columns: slice) -> tuple[Tensor, Tensor]:
        """`positives` for a block of columns, which are counted from its start."""
        rows, classes = self.positives
        first, last = torch.searchsorted(classes, classes.new_tensor([columns.start, columns.stop])).tolist()
        return rows[first:last], classes[first:last] - columns.start

    @cached_property
    def predicted(self) -> Tensor:
        if self.kept is None and self.values.dtype == self.dtype and self.values.is_contiguous():
            return row_argmax(self.values)
        return self.per_row(lambda _, chunk: [row_argmax(chunk)])[0]

    @cached_property
    def has_masks(self) -> bool:
        """Whether any class is ruled out."""
        return not float(self.values.amin()) > MASKED

    @cached_property
    def label_counts(self) -> Tensor:
        if self.multi_label:
            return torch.bincount(self.positives[1], minlength=self.classes)
        return torch.bincount(self.labels, minlength=self.classes)


def checked_scores(
    logits: ArrayLike = None,
    probs: ArrayLike = None,
    labels: ArrayLike = None,
    multi_label: bool | None = None,
) -> Scores:
    """Check scores against their labels, and leave out the rows labelled -100.

    A single column is a sigmoid. With `multi_label=None`, so are scores with 2-D labels.
    """
    if (logits is None) == (probs is None):
        raise InputError("Pass exactly one of logits= and probs=, to say what the scores are.")
    argument = "logits" if probs is None else "probs"
    values = _score_matrix(logits if probs is None else probs, argument)
    targets = _label_array(labels, values, argument, multi_label)
    kept = None
    if float(targets.amin()) < 0:
        ignored = targets == IGNORE_INDEX
        kept = (~(ignored.all(1) if targets.ndim == 2 else ignored)).nonzero()[:, 0]
        targets = targets[kept]
        if not len(kept):
            raise InputError(f"labels are all {IGNORE_INDEX}, so no rows are left. Pass some labelled rows.")
    if targets.ndim == 1:
        targets = checked_class_ids(targets, values.shape[1])
    else:
        check_multi_hot(targets)
    scores = Scores(values, targets, probs is None, kept)
    (check_logits if scores.are_logits else _check_probs)(scores)
    return scores


def unlabelled_scores(logits: ArrayLike, argument: str) -> Scores:
    values = _score_matrix(logits, argument)
    scores = Scores(values, torch.zeros(len(values), dtype=torch.long, device=values.device))
    check_logits(scores, argument)
    return scores


def _score_matrix(scores: ArrayLike, argument: str) -> Tensor:
    values = as_tensor(scores, argument)
    shape = tuple(values.shape)
    if values.numel() == 0:
        raise InputError(f"{argument} has no rows (shape {shape}). Pass at least one row of scores.")
    if values.ndim != 2:
        raise InputError(
            f"{argument} has shape {shape}. Pass shape (rows, classes), or (rows, 1) for one sigmoid output."
        )
    if shape[1] > MAX_CLASSES:
        raise InputError(
            f"{argument} has {shape[1]:,} classes; the limit is {MAX_CLASSES:,}. Is it transposed?"
        )
    return values


def _label_array(labels: ArrayLike, values: Tensor, argument: str, multi_label: bool | None) -> Tensor:
    if labels is None:
        raise InputError("labels is None. Pass class ids, or multi-hot rows for a multi-label model.")
    targets = as_tensor(labels, "labels").to(values.device)
    rows, classes = values.shape
    shape = tuple(targets.shape)
    if shape[:1] != (rows,):
        raise InputError(f"labels has shape {shape} but {argument} has {rows} rows. Pass one label per row.")
    if shape[1:] in ((), (1,)):
        if classes == 1:
            return targets.reshape(rows, 1)
        if not multi_label:
            return targets.reshape(rows)
    if shape != (rows, classes):
        raise InputError(
            f"labels has shape {shape} but {argument} has shape {(rows, classes)}. Pass class ids of shape "
            f"({rows},), or for a multi-label model multi-hot rows of shape {(rows, classes)}."
        )
    if multi_label is False:
        raise InputError(f"labels has shape {shape}. Pass class ids, or multi_label=True for multi-hot rows.")
    return targets


def checked_class_ids(labels: Tensor, classes: int) -> Tensor:
    if labels.is_floating_point() and (fractional := labels != labels.round()).any():
        raise InputError(f"labels holds {labels[fractional][0].item()}. Pass whole numbers as class ids.")
    ids = labels.long()
    low, high = map(int, ids.aminmax()) if len(ids) else (0, 0)
    if low < 0 or high >= classes:
        raise InputError(
            f"labels holds {low if low < 0 else high}, but there are {classes} classes. "
            f"Use ids from 0 to {classes - 1}, or {IGNORE_INDEX} to ignore a row."
        )
    return ids


def check_multi_hot(labels: Tensor) -> None:
    if labels.dtype == torch.bool:
        return
    for chunk in labels.split(max(1, chunk_size(labels.device) // labels.shape[1])):
        zero_if_binary = chunk * (chunk - 1) if chunk.is_floating_point() else chunk >> 1
        if zero_if_binary.amin() != 0 or zero_if_binary.amax() != 0:
            raise InputError(
                f"labels holds {chunk[zero_if_binary != 0][0].item()}. Multi-hot labels are 0 or 1; "
                f"fill a whole row with {IGNORE_INDEX} to ignore it."
            )


def check_logits(scores: Scores, argument: str = "logits") -> None:
    top = scores.top
    if not top.sum().isfinite():
        # A sigmoid may rule out every label of a row, but a softmax needs one class left.
        bad = ~(top < torch.inf) if scores.multi_label else ~top.isfinite()
        if bad.any():
            row = int(bad.nonzero()[0])
            raise InputError(
                f"{argument} holds {str(top[row].item()).replace('nan', 'NaN')} in row "
                f"{row if scores.kept is None else int(scores.kept[row])}. "
                "Pass finite scores; -inf may mask some classes of a row."
            )


def _check_probs(scores: Scores) -> None:
    for _, chunk in scores.chunks():
        low, high = float(chunk.amin()), float(chunk.amax())
        if np.isnan(low):
            raise InputError("probs holds NaN. Pass finite probabilities.")
        if low < 0 or high > 1 + 1e-6:
            raise InputError(
                f"probs holds {low if low < 0 else high:.4g}, outside 0 to 1. "
                "If these are logits, pass them as logits=."
            )
        if not scores.multi_label:
            sums = chunk.sum(1)
            worst = float(sums[(sums - 1).abs().argmax()])
            if abs(worst - 1) > _ROW_SUM_TOLERANCE:
                raise InputError(
                    f"probs has a row that sums to {worst:.4g}, not 1. "
                    "Pass softmax outputs, or multi-hot labels for sigmoid outputs."
                )
