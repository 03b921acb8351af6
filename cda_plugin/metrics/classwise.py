"""Calibration errors that bin every class's probability: SCE, TACE, and the ECE of sigmoid outputs.

Nearly all probabilities are tiny, so only those above a floor are gathered, as keys `2 * class + p`. Once
sorted, every bin of every class is a run of neighbouring keys. The rest follow from each class's total.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from .._core.errors import InputError, check_choice
from .._core.kernels import LOG2_E, flat_positions_above
from .._core.scores import Scores
from .binning import TINY, Weights, inner_edges

TACE_THRESHOLD = 1e-3


@dataclass(frozen=True)
class ClassBlock:
    """The probabilities of some neighbouring classes."""

    columns: slice
    probs: Tensor
    weights: Weights
    keys: Tensor
    rows: Tensor | None
    hit_keys: Tensor
    hit_rows: Tensor

    @cached_property
    def bases(self) -> Tensor:
        return torch.arange(0, 2 * self.probs.shape[1], 2, dtype=torch.float64, device=self.probs.device)[:, None]

    @cached_property
    def _sorted_probs(self) -> Tensor:
        return self.keys.sub((self.keys / 2).floor_(), alpha=2)

    def width_gaps(self, n_bins: int) -> Tensor:
        """Probability minus hits in each class's equal-width bins: (classes, bins, resamples)."""
        edges = inner_edges(n_bins, self.probs.dtype, self.probs.device).double()
        upper = self._gaps(self.bases + F.pad(edges, (0, 1), value=1.5))
        hits = self.weights.by_cell((self.hit_keys / 2).long(), len(upper), rows=self.hit_rows)
        first = self.weights.total(self.probs) - hits - upper.sum(1)
        return torch.cat([first[:, None], upper], 1)

    def range_error(self, n_bins: int, threshold: float, weighting: str) -> Tensor:
        """The summed error of each class's equal-count ranges above `threshold`: (classes, resamples)."""
        floor = self.bases + torch.tensor(threshold, dtype=self.probs.dtype).item()
        first = torch.searchsorted(self.keys, floor, right=True)
        last, steps = torch.searchsorted(self.keys, self.bases + 1.5), torch.arange(n_bins, device=first.device)
        starts = first + (last - first) // n_bins * steps
        if self.weights.base is not None:
            running = F.pad(self.weights.base[self.rows].cumsum(0), (1, 0))
            wanted = running[first] + (running[last] - running[first]) / n_bins * steps
            starts = torch.searchsorted(running, wanted - 1e-9).clamp(first, last)
        # An edge is the key before a range's first, so tied probabilities stay in one range.
        before = F.pad(self.keys, (1, 0))[starts]
        edges = torch.cat([torch.maximum(before, floor), self.bases + 1.5], 1)
        gaps = self._gaps(edges).abs()
        if weighting == "count":
            return gaps.sum(1)
        return (gaps / self._runs(edges, None).clamp(min=TINY)).sum(1) / n_bins

    def _gaps(self, edges: Tensor) -> Tensor:
        cells = torch.searchsorted(edges.flatten(), self.hit_keys)
        hits = self.weights.by_cell(cells, edges.numel() + 1, rows=self.hit_rows)
        return self._runs(edges, self._sorted_probs) - self._between(hits, edges)

    def _runs(self, edges: Tensor, values: Tensor | None) -> Tensor:
        starts = F.pad(torch.searchsorted(self.keys, edges.flatten(), right=True), (1, 1))
        starts[-1] = len(self.keys)
        return self._between(self.weights.by_run(starts, self.rows, values), edges)

    @staticmethod
    def _between(sums: Tensor, edges: Tensor) -> Tensor:
        """From sums before, between and after all edges, keep those between two edges of one class."""
        return sums[1:].unflatten(0, edges.shape)[:, :-1]


def check_tace_options(threshold: float, weighting: str) -> None:
    check_choice("weighting", weighting, ["count", "uniform"])
    if not 0 <= threshold < 1:
        raise InputError(f"threshold is {threshold}. Pass a probability from 0 up to, but not including, 1.")


def class_blocks(scores: Scores, confidence: Tensor | None, floor: float, weights: Weights) -> Iterator[ClassBlock]:
    """Blocks whose keys hold every probability above `floor`. A softmax reuses its rows' `confidence`."""
    softmax = scores.are_logits and not scores.multi_label
    top = scores.top[:, None] if softmax else None
    for columns, probs in scores.column_blocks():
        if top is not None and confidence is not None:
            probs = (probs - top).mul_(LOG2_E).exp2_().mul_(confidence[:, None])
        else:
            probs = probs.sigmoid() if scores.are_logits else probs.contiguous()
        width = probs.shape[1]
        positions = flat_positions_above(probs.contiguous(), floor * (1 - 1e-6))
        rows = positions.int() // width if probs.numel() < 2**31 else positions // width
        keys = positions.sub(rows, alpha=width).mul_(2).double().add_(probs.flatten().index_select(0, positions))
        keys, order = weights.sort_(keys)
        hit_rows, hit_columns = scores.positives_in(columns)
        hit_keys = probs[hit_rows, hit_columns].double().add_(hit_columns, alpha=2)
        sorted_rows = None if order is None else rows[order].long()
        yield ClassBlock(columns, probs, weights, keys, sorted_rows, hit_keys, hit_rows)
