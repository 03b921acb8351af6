"""Check a user's scores and labels, once, for everything that reads them."""

import math

import torch
from torch import Tensor

from .errors import InputError
from .kernels import joined, positive_counts, row_chunks
from .probabilities import ROW_SUM_TOLERANCE, sums_to_one
from .scores import IGNORE_INDEX, Scores
from .tensors import ArrayLike, as_tensor, cast

MAX_CLASSES = 1_000_000
# Fewer multi-label rows could each have one label by chance.
_ONE_HOT_ROWS = 10
# Fewer class ids of -1, beside only 1, could mean unlabelled.
_FEWEST_SIGNS = 5


def checked_scores(
    logits: ArrayLike = None,
    probs: ArrayLike = None,
    labels: ArrayLike = None,
    multi_label: bool | None = None,
    names: tuple[str, ...] | None = None,
) -> Scores:
    """Check scores against their labels, and leave out the rows that have none.

    A single column is a sigmoid. With `multi_label=None`, so are scores with multi-hot labels, unless every
    row has exactly one label, beside logits or beside probabilities that sum to 1.
    """
    argument, given = given_scores(logits, probs)
    values = score_matrix(given, argument)
    targets, has_gaps = _labels_and_gaps(_label_array(labels, values, argument, multi_label), values.shape[1])
    kept = None
    if has_gaps:
        kept = is_labelled(targets).nonzero()[:, 0]
        targets = targets[kept]
        if not len(kept):
            raise InputError(f"labels are all {IGNORE_INDEX}, so no rows are left. Pass some labelled rows.")
    if targets.ndim == 2 and targets.shape[1] > 1 and not multi_label:
        softmax = multi_label is False or (len(targets) >= _ONE_HOT_ROWS if probs is None else sums_to_one(values))
        if softmax and has_one_label_each(targets):
            targets = targets.argmax(1)
        elif multi_label is False:
            raise InputError("labels has multi-hot rows. Pass class ids, or multi_label=True.")
    scores = Scores(values, targets, probs is None, kept, names)
    (check_logits if scores.are_logits else _check_probs)(scores)
    return scores


def given_scores(logits: ArrayLike, probs: ArrayLike) -> tuple[str, ArrayLike]:
    if (logits is None) == (probs is None):
        raise InputError("Pass exactly one of logits= and probs=, to say what the scores are.")
    return ("logits", logits) if probs is None else ("probs", probs)


def unlabelled_scores(logits: ArrayLike, argument: str) -> Scores:
    values = score_matrix(logits, argument)
    scores = Scores(values, torch.zeros(len(values), dtype=torch.long, device=values.device))
    check_logits(scores, argument)
    return scores


def score_matrix(scores: ArrayLike, argument: str) -> Tensor:
    values = as_tensor(scores, argument)
    shape = tuple(values.shape)
    if values.numel() == 0:
        raise InputError(f"{argument} has no rows (shape {shape}). Pass at least one row of scores.")
    if values.ndim != 2:
        raise InputError(
            f"{argument} has shape {shape}. Pass shape (rows, classes), or (rows, 1) for one sigmoid output."
        )
    if shape[1] > MAX_CLASSES:
        raise InputError(f"{argument} has {shape[1]:,} classes, over {MAX_CLASSES:,}. Is it transposed?")
    return values


def _label_array(labels: ArrayLike, values: Tensor, argument: str, multi_label: bool | None) -> Tensor:
    if labels is None:
        raise InputError("labels is None. Pass class ids, or multi-hot rows for a multi-label model.")
    targets = as_tensor(labels, "labels")
    targets = targets if targets.is_cpu and values.is_cpu else targets.to(values.device)
    rows, classes = values.shape
    shape = tuple(targets.shape)
    if shape[:1] != (rows,):
        raise InputError(f"labels has shape {shape} but {argument} has {rows} rows. Pass one label per row.")
    if shape[1:] in ((), (1,)) and (classes == 1 or not multi_label):
        return targets.reshape(rows, 1) if classes == 1 else targets[:, 0] if shape[1:] else targets
    if shape != (rows, classes):
        raise InputError(
            f"labels has shape {shape} but {argument} has shape {(rows, classes)}. Pass class ids of shape "
            f"({rows},), or for a multi-label model multi-hot rows of shape {(rows, classes)}."
        )
    return targets


def checked_labels(labels: Tensor, classes: int = MAX_CLASSES) -> Tensor:
    """Class ids (rows,) or multi-hot rows as whole numbers, with -100 for each of -100, -1 and NaN."""
    return _labels_and_gaps(labels, classes)[0]


def _labels_and_gaps(labels: Tensor, classes: int) -> tuple[Tensor, bool]:
    hot = labels.ndim == 2
    if labels.is_floating_point():
        labels = torch.cat([_whole_numbers(part, torch.int16 if hot else torch.long) for part in row_chunks(labels)])
    elif labels.dtype == torch.bool or not hot:
        labels = cast(labels, torch.int8 if hot else torch.long)
    low, high = map(int, labels.aminmax()) if labels.numel() else (0, 0)
    if has_gaps := low < 0:
        unlabelled = (labels == -1) | (labels == IGNORE_INDEX)
        if high == 1 and int((labels == -1).sum()) >= (1 if hot else _FEWEST_SIGNS) and not (labels == 0).any():
            raise InputError(
                "labels holds -1 and 1, or empty cells and 1, but -1 means unlabelled, as an empty cell does. "
                "Write 0 for a negative or absent one."
            )
        low, labels = (int(labels.masked_fill(unlabelled, 0).amin()), labels.masked_fill(unlabelled, IGNORE_INDEX))
    if low < 0 or high >= (2 if hot else classes):
        allowed = "multi-hot labels are 0 or 1" if hot else f"there are {classes} classes, 0 to {classes - 1}"
        raise InputError(
            f"labels holds {low if low < 0 else high}, but {allowed}. Correct it, or write {IGNORE_INDEX} for none."
        )
    return labels, has_gaps


def _whole_numbers(labels: Tensor, dtype: torch.dtype) -> Tensor:
    labels = labels.nan_to_num(IGNORE_INDEX)
    whole = labels.to(dtype)
    if (fractional := whole != labels).any():
        raise InputError(f"labels holds {labels[fractional][0].item()}. Pass whole numbers.")
    return whole


def is_labelled(labels: Tensor) -> Tensor:
    """For each row of checked labels, whether it has any."""
    return (labels.amax(1) if labels.ndim == 2 else labels) >= 0


def rarest_labels(labels: Tensor) -> Tensor:
    """One class for each row: its own, or the place by rarity of a multi-hot row's rarest label, or -1."""
    if labels.ndim == 1:
        return labels
    by_rarity = positive_counts(labels).argsort(stable=True)
    worth = (len(by_rarity) - by_rarity.argsort()).float()
    best = joined((part.float().mul(worth).amax(1) for part in row_chunks(labels)), len(labels))
    return (len(by_rarity) - best.long()).where(best > 0, -1)


def has_one_label_each(hot: Tensor) -> bool:
    return all((part.sum(1) == 1).all() for part in hot.tensor_split([64]))  # most fail on the first rows


def check_logits(scores: Scores, argument: str = "logits") -> None:
    if not math.isfinite(scores.mean_top):
        top = scores.top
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
        if math.isnan(low):
            raise InputError("probs holds NaN. Pass finite probabilities.")
        if low < 0 or high > 1 + 1e-6:
            raise InputError(
                f"probs holds {low if low < 0 else high:.4g}, outside 0 to 1. "
                "If these are logits, pass them as logits=, or to an evaluate module with from_logits=True."
            )
        if not scores.multi_label:
            sums = chunk.sum(1)
            worst = float(sums[(sums - 1).abs().argmax()])
            if abs(worst - 1) > ROW_SUM_TOLERANCE:
                raise InputError(
                    f"probs has a row that sums to {worst:.4g}, not 1. "
                    "Pass softmax outputs, or multi-hot labels for sigmoid outputs."
                )
