"""One entry for each metric. The functions, the summary, the report and the contract tests all read it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from .._core.scores import Scores
from .groups import thirds
from .sums import Sums

Members = Tensor | slice
"""The classes of one frequency group, or all."""
Formula = Callable[[Sums, Members], Tensor]


def _all_rows(sums: Sums, _: Members) -> Tensor:
    return sums.labelled.amax(0)


@dataclass(frozen=True)
class Metric:
    """A metric's formula for a softmax and for sigmoids, where it serves that task.

    Attributes:
        title, meaning: How a report heads and explains it. Without them, it is in the summary only.
        kind: What its interval must allow for. A "share" lies in 0 to 1, a "loss" is a mean with a long upper
            tail, and a "gap" is a calibration error, which luck inflates. Even a perfect model has a "lasting gap".
        support: The rows that it rests on.
        unseen: A variance that resampling cannot show.
        needs: What the passes over the scores must gather for it, and "counts" if it needs class counts.
        by_group: The tasks for which the summary also gives it by frequency group.
        slow_for: The task for which the summary leaves it out, above two classes.
    """

    name: str
    title: str | None
    meaning: str | None
    kind: Literal["share", "loss", "gap", "lasting gap", "count"]
    softmax: Formula | None = None
    sigmoid: Formula | None = None
    support: Formula = _all_rows
    needs: tuple[str, ...] = ()
    by_group: tuple[str, ...] = ()
    slow_for: str | None = None
    percent: bool = False
    higher_is_better: bool = False
    unseen: Formula | None = None

    def formula(self, scores: Scores) -> Formula | None:
        return self.sigmoid if scores.multi_label else self.softmax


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


def _smooth_ece(sums: Sums, _: Members) -> Tensor:
    return sums.forecasts.smooth_error()


def _debiased_ece(sums: Sums, _: Members) -> Tensor:
    return sums.forecasts.debiased_error(sums.options.n_bins)


def _ranking(column: int, sums: Sums, members: Members) -> Tensor:
    return sums.ranking[members, column].nanmean(0)


def _positives(sums: Sums, members: Members) -> Tensor:
    return sums.tally.actual[members].sum(0)


def _predicted(sums: Sums, members: Members) -> Tensor:
    return sums.tally.predicted[members].sum(0)


def _predicted_by_label(sums: Sums, members: Members) -> Tensor:
    """A typical label's, since resampling shows little of the doubt in a label with one or two predictions.

    Over many such labels that evens out, so it is never under the root of the total.
    """
    predicted = sums.tally.predicted[members]
    return torch.maximum(predicted.mean(0), predicted.sum(0).sqrt())


def _one_more_answer(sums: Sums, members: Members) -> Tensor:
    """What a right and a wrong answer would do to each weighed tag's precision. The heavier kind may be missing."""
    tally, tags = sums.tally, sums.weights.tags
    if tags is None:
        return tally.right.new_zeros(1)
    moved = (
        (tally.right + tags.present) / (tally.predicted + tags.present),
        tally.right / (tally.predicted + tags.absent),
    )
    squares = (torch.stack(moved) - tally.score("precision")).square().sum(0)[members]
    return squares.mean(0) / len(squares)


def _entries(sums: Sums, members: Members) -> Tensor:
    return sums.labelled[members].sum(0)


def _decisions(sums: Sums, members: Members) -> Tensor:
    return (_entries if sums.scores.multi_label else _positives)(sums, members)


def _forecasts(sums: Sums, members: Members) -> Tensor:
    return (_entries if sums.scores.multi_label else _predicted)(sums, members)


def _rarer_side(sums: Sums, _: Members) -> Tensor:
    return torch.minimum(sums.tally.actual, sums.labelled - sums.tally.actual).sum(0)


def _rarer_outcome(sums: Sums, _: Members) -> Tensor:
    right = sums.tally.right.sum(0)
    return torch.minimum(right, sums.scores.rows - right)


_DECISION_SCORES = {
    "precision": "The share of the applied tags that are right",
    "recall": "The share of the true tags that are applied",
    "f1": "The harmonic mean of precision and recall",
}
_AVERAGES = {"micro": "over all labels together", "macro": "averaged over the labels"}
_BOTH = ("softmax", "sigmoid")
_ENTRIES = [
    Metric(
        "mean_average_precision", "mAP", "How well each label's true images rank above the others; 1 is perfect.",
        "share", None, partial(_ranking, 0), _positives, by_group=("sigmoid",), higher_is_better=True,
    ),
    Metric(
        "accuracy", "Accuracy", "The share of answers that are right.",
        "share", _accuracy, _decisions_right, _decisions, by_group=("softmax",), percent=True, higher_is_better=True,
    ),
    Metric(
        "balanced_accuracy", "Balanced accuracy", "The share of each class that is found, averaged over the classes.",
        "share", lambda sums, _: (sums.tally.right / sums.tally.actual).nanmean(0), percent=True, higher_is_better=True,
    ),
    Metric(
        "nll", "NLL", "The mean surprise at the true labels. It is lowest for probabilities that are sharp and honest.",
        "loss", lambda sums, _: sums.rows.nll(sums.weights),
        lambda sums, members: sums.sigmoid_losses[0, members].nansum(0), by_group=("sigmoid",),
    ),
    Metric(
        "ece", "ECE", "The mean gap between stated confidence and how often it comes true.",
        "gap", _top_class_ece, _pooled_ece, _forecasts, ("widths",), _BOTH, percent=True,
    ),
    Metric(
        "worst_third_ece", "Worst-third ECE", "The largest ECE of the common, middle and rare thirds of the classes.",
        "gap", _worst_third_ece, None, lambda sums, _: _all_rows(sums, _) / 3, ("counts",), percent=True,
    ),
    Metric(
        "smooth_ece", "Smooth ECE", "ECE with a smooth curve in place of bins.",
        "gap", _smooth_ece, _smooth_ece, _forecasts, slow_for="sigmoid", percent=True,
    ),
    Metric(
        "debiased_ece", "Debiased ECE", "The root mean square gap, with the part that luck explains taken out.",
        "gap", _debiased_ece, _debiased_ece, _forecasts, slow_for="sigmoid", percent=True,
    ),
    Metric(
        "sce", "SCE", "ECE for every class's probability, and not only the top one.",
        "gap", _sce, _sce, _entries, ("widths",),
    ),
    Metric(
        "tace", "TACE", "SCE with bins of equal size, leaving out tiny probabilities.",
        "gap", _tace, _tace, _entries, ("ranges",),
    ),
    Metric(
        "brier", "Brier", "The mean squared error of the probabilities.",
        "loss", lambda sums, _: sums.rows.brier(sums.weights),
        lambda sums, members: sums.sigmoid_losses[1, members].nansum(0), needs=("squares",), by_group=("sigmoid",),
    ),
    Metric(
        "uce", "UCE", "The mean gap between an answer's entropy and its error rate.",
        "lasting gap", lambda sums, _: sums.rows.uce(sums.weights, sums.options.uce_bins or sums.options.n_bins),
        needs=("entropy",), percent=True,
    ),
    Metric(
        "auroc", "AUROC", "The chance that an image of a class scores above one that is not.",
        "share", partial(_ranking, 1), partial(_ranking, 1), _rarer_side, ("areas",), slow_for="softmax",
        higher_is_better=True,
    ),
    Metric(
        "error_auroc", "Error AUROC", "The chance that a right answer is more confident than a wrong one.",
        "share", lambda sums, _: sums.by_confidence.error_auroc(), None, _rarer_outcome, higher_is_better=True,
    ),
    Metric(
        "aurc", "AURC", "The error rate of the most confident answers, averaged over how many are kept.",
        "share", lambda sums, _: sums.by_confidence.aurc(), percent=True,
    ),
    *(
        Metric(
            f"{average}_{score}",
            f"{average} {score}".capitalize().replace("f1", "F1") if average == "micro" or score == "f1" else None,
            f"{meaning}, {over}.", "share", None, partial(_averaged, average, score),
            _positives if score != "precision" else _predicted if average == "micro" else _predicted_by_label,
            by_group=("sigmoid",), percent=True, higher_is_better=True,
            unseen=_one_more_answer if (average, score) == ("macro", "precision") else None,
        )
        for average, over in _AVERAGES.items()
        for score, meaning in _DECISION_SCORES.items()
    ),
    Metric("classes_with_positives", None, None, "count", sigmoid=partial(_classes_with, True)),
    Metric("classes_without_positives", None, None, "count", sigmoid=partial(_classes_with, False)),
]  # fmt: skip
METRICS = {metric.name: metric for metric in _ENTRIES}
