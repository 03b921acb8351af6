"""Metrics from their entries: one, or all at once, overall and by class frequency."""

from collections.abc import Collection
from typing import Any, TypedDict

import torch
from torch import Tensor
from typing_extensions import Unpack

from .._core.checks import checked_scores
from .._core.scores import Scores
from .._core.tensors import ArrayLike
from .binning import Weights
from .groups import FEW_BELOW, MANY_ABOVE
from .registry import METRICS
from .sums import Options, Sums


class Rows(TypedDict, total=False):
    """What every metric takes: `logits` or `probs` of shape (rows, classes), and `labels`.

    Class ids or one-hot rows mean a softmax, and other multi-hot rows or a single column mean sigmoids, unless
    `multi_label` says which. A label of -100, -1 or NaN leaves its row out, or its entry of a multi-hot row.
    """

    logits: ArrayLike
    probs: ArrayLike
    labels: ArrayLike
    multi_label: bool | None


def summary(
    *,
    class_counts: ArrayLike = None,
    n_bins: int = 10,
    tace_bins: int | None = None,
    uce_bins: int | None = None,
    threshold: float = 0.5,
    many_above: float = MANY_ABOVE,
    few_below: float = FEW_BELOW,
    **rows: Unpack[Rows],
) -> dict[str, float]:
    """All metrics in a flat dict, keyed by their functions' names.

    With `class_counts` it adds keys that end in `_many`, `_medium` and `_few`, and `worst_third_ece`.
    Accuracy per group goes by true class. ECE per group goes by predicted class, because even a perfect
    model looks miscalibrated once the truth is given. Groups without rows are left out.

    >>> summary(probs=[[0.9, 0.1], [0.2, 0.8]], labels=[0, 0], class_counts=[500, 5])["accuracy_many"]
    0.5
    """
    scores = checked_scores(**rows)
    options = Options(class_counts, n_bins, tace_bins, uce_bins, threshold, many_above, few_below)
    return defined_values(summarise(scores, options, Weights(scores.rows)))


def defined_values(results: dict[str, Tensor]) -> dict[str, float]:
    values = torch.cat(list(results.values())).tolist()
    return {name: value for name, value in zip(results, values, strict=True) if value == value}


def summarise(
    scores: Scores, options: Options, weights: Weights, names: Collection[str] = METRICS
) -> dict[str, Tensor]:
    """Each metric that serves these scores, for each resample, with NaN where it is undefined."""
    task = "sigmoid" if scores.multi_label else "softmax"
    formulas: dict[str, Any] = {
        name: formula
        for name in names
        if (formula := getattr(METRICS[name], task))
        and (options.class_counts is not None or "counts" not in METRICS[name].needs)
    }
    sums = Sums(scores, weights, options, frozenset(need for name in formulas for need in METRICS[name].needs))
    with torch.autocast(scores.device.type, enabled=False):
        return {name: formula(sums, slice(None)) for name, formula in formulas.items()} | {
            f"{name}_{group}": formula(sums, members)
            for group, members in sums.groups.items()
            for name, formula in formulas.items()
            if task in METRICS[name].by_group
        }
