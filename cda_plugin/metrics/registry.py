"""One entry for each metric. The functions, the summary, the report and the contract tests all read it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from .groups import thirds
from .sums import Sums

Members = Tensor | slice
"""The classes of one frequency group, or all."""
Formula = Callable[[Sums, Members], Tensor]


@dataclass(frozen=True)
class Metric:
    """A metric's formula for a softmax and for sigmoids, where it serves that task.

    Attributes:
        title: How a report heads it. Without one, it is in the summary only.
        needs: What the passes over the scores must gather for it, and "counts" if it needs class counts.
        by_group: The tasks for which the summary also gives it by frequency group.
    """

    name: str
    title: str | None
    softmax: Formula | None = None
    sigmoid: Formula | None = None
    needs: tuple[str, ...] = ()
    by_group: tuple[str, ...] = ()
    percent: bool = False
    higher_is_better: bool = False


def _accuracy(sums: Sums, members: Members) -> Tensor:
    if isinstance(members, slice):
        return sums.weights.mean(sums.scores.predicted == sums.scores.labels)
    pooled = sums.tally.pooled(members)
    return pooled.right / pooled.actual


def _decisions_right(sums: Sums, _: Members) -> Tensor:
    pooled = sums.tally.pooled()
    return 1 - (pooled.predicted + pooled.actual - 2 * pooled.right) / sums.labelled.sum(0)


def _top_class_ece(sums: Sums, members: Members) -> Tensor:
    if isinstance(members, slice):
        return sums.rows.ece(sums.weights, sums.options.n_bins)
    return sums.rows.ece_by_group(members.long(), 2, sums.weights, sums.options.n_bins)[1]


def _pooled_ece(sums: Sums, members: Members) -> Tensor:
    return sums.width_gaps[members].sum(0).abs().sum(0) / sums.labelled[members].sum(0)


def _worst_third_ece(sums: Sums, _: Members) -> Tensor:
    assert sums.counts is not None
    return sums.rows.ece_by_group(thirds(sums.counts), 3, sums.weights, sums.options.n_bins).nan_to_num(0).amax(0)


def _sce(sums: Sums, _: Members) -> Tensor:
    return (sums.width_gaps.abs().sum(1) / sums.labelled).nanmean(0)


def _tace(sums: Sums, _: Members) -> Tensor:
    return (sums.range_errors / (sums.labelled if sums.options.tace_weighting == "count" else 1)).nanmean(0)


def _averaged(average: str, score: str, sums: Sums, members: Members) -> Tensor:
    return sums.tally.pooled(members).score(score) if average == "micro" else sums.tally.score(score)[members].mean(0)


def _classes_with(positives: bool, sums: Sums, _: Members) -> Tensor:
    return ((sums.tally.actual > 0) == positives).sum(0, dtype=torch.float64)


_ENTRIES = [
    Metric(
        "mean_average_precision", "mAP",
        sigmoid=lambda sums, members: sums.precisions[members].nanmean(0),
        by_group=("sigmoid",), higher_is_better=True,
    ),
    Metric(
        "accuracy", "Accuracy", _accuracy, _decisions_right,
        by_group=("softmax",), percent=True, higher_is_better=True,
    ),
    Metric("balanced_accuracy", None, lambda sums, _: (sums.tally.right / sums.tally.actual).nanmean(0)),
    Metric(
        "nll", "NLL",
        lambda sums, _: sums.rows.nll(sums.weights),
        lambda sums, members: sums.sigmoid_losses[0, members].nansum(0),
        by_group=("sigmoid",),
    ),
    Metric("ece", "ECE", _top_class_ece, _pooled_ece, ("widths",), ("softmax", "sigmoid"), percent=True),
    Metric("worst_third_ece", "Worst-third ECE", _worst_third_ece, needs=("counts",), percent=True),
    Metric("sce", "SCE", _sce, _sce, ("widths",)),
    Metric("tace", "TACE", _tace, _tace, ("ranges",)),
    Metric(
        "brier", "Brier",
        lambda sums, _: sums.rows.brier(sums.weights),
        lambda sums, members: sums.sigmoid_losses[1, members].nansum(0),
        ("squares",), ("sigmoid",),
    ),
    Metric(
        "uce", "UCE",
        lambda sums, _: sums.rows.uce(sums.weights, sums.options.uce_bins or sums.options.n_bins),
        needs=("entropy",), percent=True,
    ),
    *(
        Metric(
            f"{average}_{score}",
            f"{average} {score}".capitalize().replace("f1", "F1") if average == "micro" or score == "f1" else None,
            sigmoid=partial(_averaged, average, score),
            by_group=("sigmoid",), percent=True, higher_is_better=True,
        )
        for average in ("micro", "macro")
        for score in ("precision", "recall", "f1")
    ),
    Metric("classes_with_positives", None, sigmoid=partial(_classes_with, True)),
    Metric("classes_without_positives", None, sigmoid=partial(_classes_with, False)),
]  # fmt: skip
METRICS = {metric.name: metric for metric in _ENTRIES}
