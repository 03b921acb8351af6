"""Metrics from their entries: one, or all at once, overall and by class frequency."""

from collections.abc import Collection
from typing import Any, TypedDict

import torch
from torch import Tensor
from typing_extensions import Unpack

from .._core.errors import warn
from .._core.probabilities import AS_PROBS, BEYOND_LUCK_ROWS, are_probabilities
from .._core.scores import Scores
from .._core.tensors import ArrayLike, without_bookkeeping
from ..task.arrays import named_scores, task_of
from ..task.priors import Prior, checked_prior
from .binning import Weights
from .groups import FEW_BELOW, MANY_ABOVE
from .registry import METRICS, Members, Metric
from .sums import Options, Sums


class Rows(TypedDict, total=False):
    """What every metric takes: `logits` or `probs` of shape (rows, classes), and `labels`.

    Class ids or one-hot rows mean a softmax, and other multi-hot rows or a single column mean sigmoids, unless
    `multi_label` says which. A label of -100, -1 or NaN leaves its row out, or its entry of a multi-hot row.
    With a `target_prior`, "uniform" or a share for each class, rows are weighed to that class mix. For several
    sigmoids it is each label's positive rate, to which that label's entries are weighed.
    """

    logits: ArrayLike
    probs: ArrayLike
    labels: ArrayLike
    multi_label: bool | None
    target_prior: Prior


def checked_rows(target_prior: Prior = None, **rows: Any) -> tuple[Scores, Tensor | None]:
    """The scores, and each tag's rate, or the share of each class id where that differs from the rows' own."""
    scores = named_scores(**rows)
    suspect = scores.are_logits and 0 <= scores.mean_top <= 1
    if suspect and are_probabilities(scores.values, scores.multi_label, BEYOND_LUCK_ROWS, calibrated=True):
        warn(f"logits looks like probabilities, and is scored as logits all the same. {AS_PROBS}")
    if target_prior is None:
        return scores, None
    prior = checked_prior(target_prior, task_of(scores)).to(scores.device)
    if scores.multi_label and scores.classes > 1:
        return scores, prior
    prior = torch.cat([1 - prior, prior]) if scores.classes == 1 else prior
    counts = scores.labels.flatten().long().bincount(minlength=len(prior))
    low, high = (prior / counts)[counts > 0].aminmax()
    return scores, None if high < low * (1 + 1e-6) else prior


def weighed_rows(rows: Rows) -> tuple[Scores, Weights]:
    scores, prior = checked_rows(**rows)
    return scores, Weights.of(scores, prior)


def summary(
    *,
    class_counts: ArrayLike = None,
    n_bins: int = 10,
    tace_bins: int | None = None,
    uce_bins: int | None = None,
    threshold: ArrayLike = 0.5,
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
    options = Options(class_counts, n_bins, tace_bins, uce_bins, threshold, many_above, few_below)
    with without_bookkeeping(class_counts, threshold, *rows.values()):
        scores, weights = weighed_rows(rows)
        return defined_values(summarise(scores, options, weights))


def defined_values(results: dict[str, Tensor]) -> dict[str, float]:
    values = torch.cat(list(results.values())).tolist()
    return {name: value for name, value in zip(results, values, strict=True) if value == value}


def summarise(
    scores: Scores, options: Options, weights: Weights, names: Collection[str] | None = None
) -> dict[str, Tensor]:
    """Each metric that serves these scores, for each resample, with NaN where it is undefined."""
    return evaluated(*sums_and_entries(scores, options, weights, names))


def evaluated(sums: Sums, entries: dict[str, tuple[Metric, Members]]) -> dict[str, Tensor]:
    formulas = ((key, metric.formula(sums.scores), members) for key, (metric, members) in entries.items())
    return {key: formula(sums, members) for key, formula, members in formulas if formula}


def sums_and_entries(
    scores: Scores, options: Options, weights: Weights, names: Collection[str] | None = None
) -> tuple[Sums, dict[str, tuple[Metric, Members]]]:
    """What each key of a summary stands for. By default, the metrics are all that are cheap."""
    task = "sigmoid" if scores.multi_label else "softmax"
    cheap = (name for name, metric in METRICS.items() if task != metric.slow_for or scores.classes <= 2)
    metrics = [
        metric
        for metric in map(METRICS.__getitem__, cheap if names is None else names)
        if getattr(metric, task) and (options.class_counts is not None or "counts" not in metric.needs)
    ]
    sums = Sums(scores, weights, options, frozenset(need for metric in metrics for need in metric.needs))
    entries: dict[str, tuple[Metric, Members]] = {metric.name: (metric, slice(None)) for metric in metrics}
    for group, members in sums.groups.items():
        entries |= {f"{metric.name}_{group}": (metric, members) for metric in metrics if task in metric.by_group}
    return sums, entries
