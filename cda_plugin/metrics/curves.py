"""The data behind figures: reliability diagrams, precision-recall curves, and confidence by class."""

from dataclasses import dataclass

import torch
from torch import Tensor
from typing_extensions import Unpack

from .._core.checks import checked_scores
from .._core.errors import InputError
from .._core.kernels import argsort
from .binning import Weights, bin_edges, bin_of, check_bins
from .rowwise import RowStats
from .summaries import Rows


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


def reliability(*, n_bins: int = 10, **rows: Unpack[Rows]) -> Reliability:
    """The bins behind `ece`.

    >>> reliability(probs=[[0.9, 0.1], [0.8, 0.2]], labels=[0, 1], n_bins=2).count.tolist()
    [0, 2]
    """
    scores = checked_scores(**rows)
    check_bins(n_bins)

    def binned(forecast: Tensor, outcome: Tensor) -> Tensor:
        if scores.has_gaps:
            forecast, outcome = forecast[outcome >= 0], outcome[outcome >= 0]
        bins, once = bin_of(forecast, n_bins), Weights(len(forecast))
        return torch.cat([once.by_cell(bins, n_bins, values) for values in (None, forecast, outcome)], 1)

    if scores.multi_label:
        chunks = ((chunk.sigmoid() if scores.are_logits else chunk, part) for part, chunk in scores.chunks())
        sums = torch.stack([binned(chunk.flatten(), scores.labels[part].flatten()) for chunk, part in chunks]).sum(0)
    else:
        stats = RowStats.of(scores)
        sums = binned(stats.confidence, stats.correct)
    count, forecasts, outcomes = sums.cpu().T
    return Reliability(bin_edges(n_bins, count), count.long(), forecasts / count, outcomes / count)


def class_confidence(**rows: Unpack[Rows]) -> Tensor:
    """The mean confidence of the rows predicted as each class, to set beside that class's precision."""
    scores = checked_scores(**rows | {"multi_label": False})
    once, confidence = Weights(scores.rows), RowStats.of(scores).confidence
    sums, counts = (once.by_cell(scores.predicted, scores.classes, values) for values in (confidence, None))
    return (sums / counts)[:, 0].cpu()


def precision_recall_curve(*, class_id: int | None = None, **rows: Unpack[Rows]) -> PrecisionRecall:
    """The curve of one class, or by default of all classes pooled. Thresholds are scores as given.

    >>> precision_recall_curve(probs=[[0.9], [0.6], [0.3]], labels=[1, 0, 1]).recall.tolist()
    [0.5, 0.5, 1.0]
    """
    scores = checked_scores(**rows)
    if class_id is not None and not 0 <= class_id < scores.classes:
        raise InputError(f"class_id is {class_id}. Pass one from 0 to {scores.classes - 1}.")
    columns = slice(None) if class_id is None else slice(class_id, class_id + 1)
    values = torch.cat([chunk[:, columns] for _, chunk in scores.chunks()]).flatten()
    if scores.multi_label:
        hits = scores.labels[:, columns].flatten()
        values, hits = values[hits >= 0], hits[hits >= 0]
    else:
        hits = scores.labels[:, None] == torch.arange(scores.classes, device=scores.device)[columns]
    order = argsort(-values)
    thresholds, ties = values[order].unique_consecutive(return_counts=True)
    retrieved = ties.cumsum(0)
    found = hits.flatten()[order].cumsum(0)[retrieved - 1].double()
    return PrecisionRecall((found / retrieved).cpu(), (found / found[-1].clamp(min=1)).cpu(), thresholds.cpu())
