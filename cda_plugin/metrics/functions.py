"""One function for each metric.

Each takes `logits=` or `probs=` of shape (rows, classes) with `labels=`. Class ids mean a softmax; multi-hot
rows or a single column mean sigmoids. Rows labelled -100 are left out. Bins are (low, high].
"""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from torch import Tensor

from ..checks import checked_scores
from ..errors import InputError, check_choice
from ..kernels import joined
from ..scores import Scores
from ..tensors import ArrayLike
from .binning import Weights, bin_edges
from .classwise import TACE_THRESHOLD, ClassBlock, check_tace_options, class_blocks
from .decisions import Tally, sigmoid_losses
from .ranking import average_precisions
from .rowwise import RowStats

Average: TypeAlias = Literal["micro", "macro"] | None


def _checked(logits: ArrayLike, probs: ArrayLike, labels: ArrayLike) -> tuple[Scores, Weights]:
    scores = checked_scores(logits, probs, labels)
    return scores, Weights(scores.rows)


def _blocks(scores: Scores, floor: float) -> Iterator[ClassBlock]:
    confidence = RowStats.of(scores).confidence if scores.are_logits and not scores.multi_label else None
    return class_blocks(scores, confidence, floor, Weights(scores.rows))


def _width_gaps(scores: Scores, n_bins: int) -> Tensor:
    bin_edges(n_bins, scores.values)
    return (
        joined((block.width_gaps(n_bins) for block in _blocks(scores, 1 / n_bins)), scores.classes)
        / scores.rows
    )


def accuracy(*, logits: ArrayLike = None, probs: ArrayLike = None, labels: ArrayLike) -> float:
    """The share of rows whose top class is the label; for sigmoids, of decisions at 0.5 that are right.

    >>> accuracy(logits=[[2.0, 0.0], [1.0, 0.0]], labels=[0, 1])
    0.5
    """
    scores, once = _checked(logits, probs, labels)
    if scores.multi_label:
        return float(Tally.of(scores, once).share_right(scores.rows))
    return float(once.mean(scores.predicted == scores.labels))


def nll(*, logits: ArrayLike = None, probs: ArrayLike = None, labels: ArrayLike) -> float:
    """The mean of `-log p(label)`, in nats; for sigmoids, binary cross-entropy summed over labels.

    >>> round(nll(probs=[[0.5, 0.5]], labels=[0]), 4)
    0.6931
    """
    scores, once = _checked(logits, probs, labels)
    return float(
        sigmoid_losses(scores, once)[0].sum() if scores.multi_label else RowStats.of(scores).nll(once)
    )


def brier(*, logits: ArrayLike = None, probs: ArrayLike = None, labels: ArrayLike) -> float:
    """The mean over rows of `sum_c (p_c - y_c)^2` (Brier, 1950).

    >>> round(brier(probs=[[0.8, 0.2]], labels=[0]), 4)
    0.08
    """
    scores, once = _checked(logits, probs, labels)
    if scores.multi_label:
        return float(sigmoid_losses(scores, once)[1].sum())
    return float(RowStats.of(scores, squares=True).brier(once))


def ece(*, logits: ArrayLike = None, probs: ArrayLike = None, labels: ArrayLike, n_bins: int = 10) -> float:
    """Expected calibration error, `sum_b n_b / N * |accuracy_b - confidence_b|` (Naeini et al., 2015).

    For sigmoids, every (row, label) pair is one forecast that the label is present.

    >>> round(ece(probs=[[0.9, 0.1], [0.8, 0.2]], labels=[0, 0]), 4)
    0.15
    """
    scores, once = _checked(logits, probs, labels)
    if scores.multi_label:
        return float(_width_gaps(scores, n_bins).mean(0).abs().sum())
    return float(RowStats.of(scores).ece(once, n_bins))


def sce(*, logits: ArrayLike = None, probs: ArrayLike = None, labels: ArrayLike, n_bins: int = 10) -> float:
    """Static calibration error: the ECE of each class's own probability, averaged (Nixon et al., 2019).

    >>> round(sce(probs=[[0.9, 0.1], [0.8, 0.2]], labels=[0, 0]), 4)
    0.15
    """
    return float(_width_gaps(checked_scores(logits, probs, labels), n_bins).abs().sum(1).mean())


def tace(
    *,
    logits: ArrayLike = None,
    probs: ArrayLike = None,
    labels: ArrayLike,
    n_bins: int = 10,
    threshold: float = TACE_THRESHOLD,
    weighting: Literal["count", "uniform"] = "count",
) -> float:
    """Thresholded adaptive calibration error (Nixon et al., 2019).

    Each class's probabilities above `threshold` are cut into `n_bins` ranges of equal count; the remainder
    joins the last, and tied values stay together. A range weighs `count / (N * K)`, as in the tables of
    Islam et al. (2021), or `1 / (K * n_bins)` with `weighting="uniform"`.

    >>> round(tace(probs=[[0.9, 0.1], [0.8, 0.2]], labels=[0, 0], n_bins=2), 4)
    0.15
    """
    check_tace_options(threshold, weighting)
    scores = checked_scores(logits, probs, labels)
    errors = (block.range_error(n_bins, threshold, weighting) for block in _blocks(scores, threshold))
    return float(joined(errors, scores.classes).mean())


def uce(*, logits: ArrayLike = None, probs: ArrayLike = None, labels: ArrayLike, n_bins: int = 10) -> float:
    """Uncertainty calibration error: ECE between `entropy / log K` and the error rate (Laves et al., 2019).

    >>> round(uce(probs=[[0.5, 0.5], [0.5, 0.5]], labels=[0, 1]), 4)
    0.5
    """
    scores, once = _checked(logits, probs, labels)
    if scores.multi_label:
        raise InputError("uce needs a softmax, but these labels mean sigmoid outputs. Use ece or sce.")
    return float(RowStats.of(scores, entropy=True).uce(once, n_bins))


def average_precision(*, logits: ArrayLike = None, probs: ArrayLike = None, labels: ArrayLike) -> Tensor:
    """Each class's `sum_t (R_t - R_{t-1}) * P_t` over distinct thresholds, and NaN without positives.

    Rows are ranked by the scores as given.

    >>> round(float(average_precision(logits=[[-1.0], [0.0], [1.0]], labels=[1, 0, 1])), 4)
    0.8333
    """
    return average_precisions(*_checked(logits, probs, labels))[:, 0].cpu()


def mean_average_precision(*, logits: ArrayLike = None, probs: ArrayLike = None, labels: ArrayLike) -> float:
    """The mean of `average_precision` over the classes that have a positive."""
    precisions = average_precision(logits=logits, probs=probs, labels=labels)
    if precisions.isnan().all():
        raise InputError(
            "labels has no positives, so average precision is undefined. Pass rows that have some."
        )
    return float(precisions.nanmean())


def _decision_score(name: str, scores: Scores, threshold: float, average: Average) -> Tensor | float:
    tally = Tally.of(scores, Weights(scores.rows), threshold)
    if average is None:
        return tally.score(name)[:, 0].cpu()
    check_choice("average", average, ["micro", "macro"])
    return float((tally.pooled() if average == "micro" else tally).score(name).mean())


def precision(
    *,
    logits: ArrayLike = None,
    probs: ArrayLike = None,
    labels: ArrayLike,
    threshold: float = 0.5,
    average: Average = None,
) -> Tensor | float:
    """`TP / (TP + FP)` per class, or its "micro" or "macro" average. A ratio over nothing is 0.

    A softmax predicts its top class, and a sigmoid every label with `p >= threshold`.

    >>> precision(probs=[[0.9, 0.1], [0.8, 0.2]], labels=[0, 1]).tolist()
    [0.5, 0.0]
    """
    return _decision_score("precision", checked_scores(logits, probs, labels), threshold, average)


def recall(
    *,
    logits: ArrayLike = None,
    probs: ArrayLike = None,
    labels: ArrayLike,
    threshold: float = 0.5,
    average: Average = None,
) -> Tensor | float:
    """`TP / (TP + FN)`, with the options of `precision`."""
    return _decision_score("recall", checked_scores(logits, probs, labels), threshold, average)


def f1(
    *,
    logits: ArrayLike = None,
    probs: ArrayLike = None,
    labels: ArrayLike,
    threshold: float = 0.5,
    average: Average = None,
) -> Tensor | float:
    """The harmonic mean of precision and recall, with the options of `precision`."""
    return _decision_score("f1", checked_scores(logits, probs, labels), threshold, average)
