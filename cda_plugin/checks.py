"""Check a user's scores and labels, once, for everything that reads them."""

import numpy as np
import torch
from torch import Tensor

from .errors import InputError
from .kernels import chunk_size
from .scores import Scores
from .tensors import ArrayLike, as_tensor

IGNORE_INDEX = -100
MAX_CLASSES = 1_000_000
# Wide enough for probabilities stored in bfloat16 or rounded in a spreadsheet.
_ROW_SUM_TOLERANCE = 0.03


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
