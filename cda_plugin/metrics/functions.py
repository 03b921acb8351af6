"""One function for each metric. Each takes the keywords of `Rows`. Bins are (low, high]."""

import math
from typing import Any, Literal, TypeAlias

from torch import Tensor
from typing_extensions import Unpack

from .._core.errors import InputError, check_choice
from .._core.tensors import ArrayLike, without_bookkeeping
from .classwise import TACE_THRESHOLD
from .ranking import ranking_scores
from .registry import METRICS
from .summaries import Rows, weighed_rows
from .sums import Options, Sums
from .tally import Tally

Average: TypeAlias = Literal["micro", "macro"] | None


def _value(name: str, rows: Rows, **options: Any) -> float:
    with without_bookkeeping(*rows.values()):
        (scores, weights), metric = weighed_rows(rows), METRICS[name]
        if (formula := metric.formula(scores)) is None:
            raise InputError(f"{name} needs a softmax, but these labels mean sigmoid outputs. Use ece, sce or auroc.")
        value = formula(Sums(scores, weights, Options(**options), metric.needs), slice(None)).item()
    if math.isnan(value):
        raise InputError(f"{name} is undefined here, since it has no two kinds of row to tell apart. Pass more rows.")
    return value


def accuracy(**rows: Unpack[Rows]) -> float:
    """The share of rows whose top class is the label; for sigmoids, of decisions at 0.5 that are right.

    >>> accuracy(logits=[[2.0, 0.0], [1.0, 0.0]], labels=[0, 1])
    0.5
    """
    return _value("accuracy", rows)


def nll(**rows: Unpack[Rows]) -> float:
    """The mean of `-log p(label)`, in nats; for sigmoids, binary cross-entropy summed over labels.

    >>> round(nll(probs=[[0.5, 0.5]], labels=[0]), 4)
    0.6931
    """
    return _value("nll", rows)


def brier(**rows: Unpack[Rows]) -> float:
    """The mean over rows of `sum_c (p_c - y_c)^2` (Brier, 1950).

    >>> round(brier(probs=[[0.8, 0.2]], labels=[0]), 4)
    0.08
    """
    return _value("brier", rows)


def ece(*, n_bins: int = 10, **rows: Unpack[Rows]) -> float:
    """Expected calibration error, `sum_b n_b / N * |accuracy_b - confidence_b|` (Naeini et al., 2015).

    For sigmoids, every (row, label) pair is one forecast that the label is present.

    >>> round(ece(probs=[[0.9, 0.1], [0.8, 0.2]], labels=[0, 0]), 4)
    0.15
    """
    return _value("ece", rows, n_bins=n_bins)


def smooth_ece(**rows: Unpack[Rows]) -> float:
    """ECE with a Gaussian kernel in place of bins, at the bandwidth that equals it (Błasiok and Nakkiran, 2024).

    >>> round(smooth_ece(probs=[[0.9, 0.1], [0.8, 0.2]], labels=[0, 0]), 4)
    0.15
    """
    return _value("smooth_ece", rows)


def debiased_ece(*, n_bins: int = 10, **rows: Unpack[Rows]) -> float:
    """The root of `sum_b n_b / N * (gap_b^2 - a_b * (1 - a_b) / (n_b - 1))`, for accuracies `a` (Kumar et al., 2019).

    It takes out the squared gap that luck alone gives each of `ece`'s bins. A bin of one row counts as 0.

    >>> debiased_ece(probs=[[0.6, 0.4]] * 4, labels=[0, 0, 1, 1])
    0.0
    """
    return _value("debiased_ece", rows, n_bins=n_bins)


def sce(*, n_bins: int = 10, **rows: Unpack[Rows]) -> float:
    """Static calibration error: the ECE of each class's own probability, averaged (Nixon et al., 2019).

    >>> round(sce(probs=[[0.9, 0.1], [0.8, 0.2]], labels=[0, 0]), 4)
    0.15
    """
    return _value("sce", rows, n_bins=n_bins)


def tace(
    *,
    n_bins: int = 10,
    threshold: float = TACE_THRESHOLD,
    weighting: Literal["count", "uniform"] = "count",
    **rows: Unpack[Rows],
) -> float:
    """Thresholded adaptive calibration error (Nixon et al., 2019).

    Each class's probabilities above `threshold` are cut into `n_bins` ranges of equal count; the remainder
    joins the last, and tied values stay together. A range weighs `count / (N * K)`, as in the tables of
    Islam et al. (2021), or `1 / (K * n_bins)` with `weighting="uniform"`.

    >>> round(tace(probs=[[0.9, 0.1], [0.8, 0.2]], labels=[0, 0], n_bins=2), 4)
    0.15
    """
    return _value("tace", rows, n_bins=n_bins, tace_threshold=threshold, tace_weighting=weighting)


def uce(*, n_bins: int = 10, **rows: Unpack[Rows]) -> float:
    """Uncertainty calibration error: ECE between `entropy / log K` and the error rate (Laves et al., 2019).

    >>> round(uce(probs=[[0.5, 0.5], [0.5, 0.5]], labels=[0, 1]), 4)
    0.5
    """
    return _value("uce", rows, n_bins=n_bins)


def auroc(**rows: Unpack[Rows]) -> float:
    """The area under each class's ROC curve against the rest, averaged over the classes that have both kinds of row.

    >>> auroc(probs=[[0.1], [0.4], [0.35], [0.8]], labels=[0, 0, 1, 1])
    0.75
    """
    return _value("auroc", rows)


def error_auroc(**rows: Unpack[Rows]) -> float:
    """The chance that a right answer is more confident than a wrong one. A tie counts half.

    >>> error_auroc(probs=[[0.9, 0.1], [0.6, 0.4]], labels=[0, 1])
    1.0
    """
    return _value("error_auroc", rows)


def aurc(**rows: Unpack[Rows]) -> float:
    """The area under the risk-coverage curve: the mean, over rows, of the error rate of all at least as confident.

    >>> aurc(probs=[[0.9, 0.1], [0.6, 0.4]], labels=[0, 1])
    0.25
    """
    return _value("aurc", rows)


def average_precision(**rows: Unpack[Rows]) -> Tensor:
    """Each class's `sum_t (R_t - R_{t-1}) * P_t` over distinct thresholds, and NaN without positives.

    Rows are ranked by the scores as given.

    >>> round(float(average_precision(logits=[[-1.0], [0.0], [1.0]], labels=[1, 0, 1])), 4)
    0.8333
    """
    return ranking_scores(*weighed_rows(rows))[:, 0, 0].cpu()


def mean_average_precision(**rows: Unpack[Rows]) -> float:
    """The mean of `average_precision` over the classes that have a positive."""
    precisions = average_precision(**rows)
    if precisions.isnan().all():
        raise InputError("labels has no positives, so average precision is undefined. Pass rows that have some.")
    return float(precisions.nanmean())


def _decision_score(name: str, rows: Rows, threshold: ArrayLike, average: Average) -> Tensor | float:
    tally = Tally.of(*weighed_rows(rows), threshold)
    if average is None:
        return tally.score(name)[:, 0].cpu()
    check_choice("average", average, ["micro", "macro"])
    return float((tally.pooled() if average == "micro" else tally).score(name).mean())


def precision(*, threshold: ArrayLike = 0.5, average: Average = None, **rows: Unpack[Rows]) -> Tensor | float:
    """`TP / (TP + FP)` per class, or its "micro" or "macro" average. A ratio over nothing is 0.

    A softmax predicts its top class, and a sigmoid every label with `p >= threshold`, which may be one per label.

    >>> precision(probs=[[0.9, 0.1], [0.8, 0.2]], labels=[0, 1]).tolist()
    [0.5, 0.0]
    """
    return _decision_score("precision", rows, threshold, average)


def recall(*, threshold: ArrayLike = 0.5, average: Average = None, **rows: Unpack[Rows]) -> Tensor | float:
    """`TP / (TP + FN)`, with the options of `precision`."""
    return _decision_score("recall", rows, threshold, average)


def f1(*, threshold: ArrayLike = 0.5, average: Average = None, **rows: Unpack[Rows]) -> Tensor | float:
    """The harmonic mean of precision and recall, with the options of `precision`."""
    return _decision_score("f1", rows, threshold, average)
