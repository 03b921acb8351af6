"""Average precision. Only the ranks of the positives matter, so nothing else is accumulated."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .._core.kernels import argsort, joined, transposed
from .._core.scores import Scores
from .binning import Weights

_CHUNKS_IN_A_BLOCK = 14  # enough for the sort, which is most of the work, to use every core


def average_precisions(scores: Scores, weights: Weights) -> Tensor:
    """Each class's AP, by the scores as given, and NaN without positives: (classes, resamples)."""
    blocks = scores.column_blocks(_CHUNKS_IN_A_BLOCK)
    return joined(
        (_of_block(block, *scores.positives_in(columns), weights) for columns, block in blocks), scores.classes
    )


def _of_block(block: Tensor, hit_rows: Tensor, hit_columns: Tensor, weights: Weights) -> Tensor:
    rows, classes = block.shape
    ranked, order = weights.sort_(transposed(block))
    # Where each positive's run of ties begins, counting through the sorted classes end to end.
    places = hit_columns * rows + _count_below(ranked, hit_columns, block[hit_rows, hit_columns])
    by_place = argsort(places)
    places, hit_rows, hit_columns = places[by_place], hit_rows[by_place], hit_columns[by_place]
    class_ends = (hit_columns + 1) * rows

    marks = torch.cat([places, torch.arange(classes + 1, device=places.device) * rows]).unique()
    seen = _running(weights.by_run(marks, None if order is None else order.flatten()))
    retrieved = seen[torch.searchsorted(marks, class_ends)] - seen[torch.searchsorted(marks, places)]
    own = weights.by_run(torch.arange(len(places) + 1, device=places.device), hit_rows)
    found = _running(own)
    relevant = found[torch.searchsorted(places, class_ends)] - found[torch.searchsorted(places, places)]

    totals = own.new_zeros(2, classes, own.shape[1])
    totals.index_add_(1, hit_columns, torch.stack([own * relevant / retrieved.clamp(min=1), own]))
    return totals[0] / totals[1]


def _running(sums: Tensor) -> Tensor:
    return F.pad(sums.cumsum(0), (0, 0, 1, 0))


def _count_below(ranked: Tensor, columns: Tensor, values: Tensor) -> Tensor:
    """How many scores of its own class lie below each value. `columns` and each row of `ranked` ascend."""
    slots = torch.arange(len(columns), device=columns.device) - torch.searchsorted(columns, columns)
    queries = ranked.new_zeros(len(ranked), int(slots.max()) + 1 if len(slots) else 0)
    queries[columns, slots] = values
    return torch.searchsorted(ranked, queries)[columns, slots]
