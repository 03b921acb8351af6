"""The data behind figures: reliability diagrams, precision-recall curves, and confidence by class."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..checks import checked_scores
from ..errors import InputError
from ..kernels import argsort
from ..tensors import ArrayLike
from .binning import Weights, bin_edges, bin_of
from .rowwise import RowStats


@dataclass(frozen=True)
class Reliability:
    """Per bin: how many forecasts fell in it, their mean, and how often they came true (NaN if empty)."""

    edges: Tensor
    count: Tensor
    confidence: Tensor
    accuracy: Tensor


@dataclass(frozen=True)
class PrecisionRecall:
    """One point for each distinct score, from the highest threshold to the lowest."""

    precision: Tensor
    recall: Tensor
    thresholds: Tensor


def reliability(
    *, logits: ArrayLike = None, probs: ArrayLike = None, labels: ArrayLike, n_bins: int = 10
) -> Reliability:
    """The bins behind `ece`.

    >>> reliability(probs=[[0.9, 0.1], [0.8, 0.2]], labels=[0, 1], n_bins=2).count.tolist()
    [0, 2]
    """
    scores = checked_scores(logits, probs, labels)

    def binned(forecast: Tensor, outcome: Tensor) -> Tensor:
        bins, once = bin_of(forecast, n_bins), Weights(len(forecast))
        return torch.cat([once.by_cell(bins, n_bins, values) for values in (None, forecast, outcome)], 1)

    if scores.multi_label:
        chunks = ((chunk.sigmoid() if scores.are_logits else chunk, rows) for rows, chunk in scores.chunks())
        sums = torch.stack(
            [binned(chunk.flatten(), scores.labels[rows].flatten()) for chunk, rows in chunks]
        ).sum(0)
    else:
        stats = RowStats.of(scores)
        sums = binned(stats.confidence, stats.correct)
    count, forecasts, outcomes = sums.cpu().T
    return Reliability(bin_edges(n_bins, count), count.long(), forecasts / count, outcomes / count)


def class_confidence(*, logits: ArrayLike = None, probs: ArrayLike = None, labels: ArrayLike) -> Tensor:
    """The mean confidence of the rows predicted as each class, to set beside that class's precision."""
    scores = checked_scores(logits, probs, labels, multi_label=False)
    once, confidence = Weights(scores.rows), RowStats.of(scores).confidence
    sums, counts = (once.by_cell(scores.predicted, scores.classes, values) for values in (confidence, None))
    return (sums / counts)[:, 0].cpu()


def precision_recall_curve(
    *, logits: ArrayLike = None, probs: ArrayLike = None, labels: ArrayLike, class_id: int | None = None
) -> PrecisionRecall:
    """The curve of one class, or by default of all classes pooled. Thresholds are scores as given.

    >>> precision_recall_curve(probs=[[0.9], [0.6], [0.3]], labels=[1, 0, 1]).recall.tolist()
    [0.5, 0.5, 1.0]
    """
    scores = checked_scores(logits, probs, labels)
    if class_id is not None and not 0 <= class_id < scores.classes:
        raise InputError(f"class_id is {class_id}. Pass one from 0 to {scores.classes - 1}.")
    columns = slice(None) if class_id is None else slice(class_id, class_id + 1)
    values = torch.cat([chunk[:, columns] for _, chunk in scores.chunks()]).flatten()
    if scores.multi_label:
        hits = scores.labels[:, columns].bool()
    else:
        hits = scores.labels[:, None] == torch.arange(scores.classes, device=scores.device)[columns]
    order = argsort(-values)
    thresholds, ties = values[order].unique_consecutive(return_counts=True)
    retrieved = ties.cumsum(0)
    found = hits.flatten()[order].cumsum(0)[retrieved - 1].double()
    return PrecisionRecall(
        (found / retrieved).cpu(), (found / found[-1].clamp(min=1)).cpu(), thresholds.cpu()
    )
