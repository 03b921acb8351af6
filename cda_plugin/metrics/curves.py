"""The data behind figures: reliability diagrams, precision-recall curves, and confidence by class."""

from dataclasses import dataclass

import torch
from torch import Tensor
from typing_extensions import Unpack

from .._core.errors import InputError
from .._core.kernels import flat_positions_above
from .binning import TINY, Weights, check_bins, inner_edges
from .forecasts import Forecasts
from .rowwise import RowStats
from .summaries import Rows, weighed_rows


@dataclass(frozen=True)
class Reliability:
    """Per bin: how many forecasts fell in it, their mean, and how often they came true (NaN if empty).

    With a target prior, `count` is the number of equal rows that would be as precise.
    """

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
    scores, weights = weighed_rows(rows)
    check_bins(n_bins)
    forecasts = Forecasts(scores if scores.multi_label else RowStats.of(scores), weights)
    weight, forecast, outcome, squares = forecasts.binned(n_bins)[:, :, 0].cpu()
    count = (weight.square() / squares.clamp(min=TINY)).round().long()
    edges = torch.cat([weight.new_zeros(1), inner_edges(n_bins, weight.dtype, weight.device), weight.new_ones(1)])
    return Reliability(edges, count, forecast / weight, outcome / weight)


def class_confidence(**rows: Unpack[Rows]) -> Tensor:
    """The mean confidence of the rows predicted as each class, to set beside that class's precision."""
    scores, weights = weighed_rows(rows | {"multi_label": False})
    confidence = RowStats.of(scores).confidence
    sums, counts = (weights.by_cell(scores.predicted, scores.classes, values) for values in (confidence, None))
    return (sums / counts)[:, 0].cpu()


def precision_recall_curve(*, class_id: int | None = None, **rows: Unpack[Rows]) -> PrecisionRecall:
    """The curve of one class, or by default of all classes pooled. Thresholds are scores as given.

    >>> precision_recall_curve(probs=[[0.9], [0.6], [0.3]], labels=[1, 0, 1]).recall.tolist()
    [0.5, 0.5, 1.0]
    """
    scores, weights = weighed_rows(rows)
    if class_id is not None and not 0 <= class_id < scores.classes:
        raise InputError(f"class_id is {class_id}. Pass one from 0 to {scores.classes - 1}.")
    columns = slice(None) if class_id is None else slice(class_id, class_id + 1)
    values = torch.cat([chunk[:, columns] for _, chunk in scores.chunks()])
    if scores.multi_label:
        labels = scores.labels[:, columns]
    else:
        labels = scores.labels[:, None] == torch.arange(scores.classes, device=scores.device)[columns]
    hits, width = flat_positions_above(labels, 0), values.shape[1]
    if tags := weights.tags_at(columns):
        weights, width = Weights(labels.numel(), tags.of_entries(labels > 0)), 1
    # Negated, the highest scores come first. An unlabelled entry lies beyond them all, and is cut off.
    keys = (values.neg_().masked_fill_(labels < 0, torch.nan) if scores.has_gaps else values.neg_()).flatten()
    hit_keys, (ranked, order) = keys[hits], weights.sort_(keys)
    levels, ties = ranked[: int((labels >= 0).count_nonzero())].unique_consecutive(return_counts=True)
    retrieved = weights.before(ties.cumsum(0), None if order is None else order // width)[:, 0]
    found = weights.by_cell(torch.searchsorted(levels, hit_keys), len(levels), rows=hits // width)[:, 0].cumsum(0)
    return PrecisionRecall((found / retrieved).cpu(), (found / found[-1].clamp(min=TINY)).cpu(), -levels.cpu())
