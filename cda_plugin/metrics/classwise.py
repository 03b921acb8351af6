"""Calibration errors that bin every class's probability: SCE, TACE, and the ECE of sigmoid outputs.

Nearly all probabilities are tiny, so only those above a floor are gathered, as keys `2 * class + p`. Once
sorted, every bin of every class is a run of neighbouring keys. The rest follow from each class's total.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .._core.errors import InputError, check_choice
from .._core.kernels import LOG2_E, flat_positions_above
from .._core.scores import Scores
from .binning import TINY, Weights, inner_edges
from .tag_weights import TagWeights

TACE_THRESHOLD = 1e-3


class Binning(NamedTuple):
    """How many bins of equal width, and of equal count above `threshold`, each class gets. None is for no such bins."""

    widths: int | None
    ranges: int | None
    threshold: float
    weighting: str

    @property
    def floor(self) -> float:
        return min(1 / (self.widths or 1), self.threshold if self.ranges else 1)


@dataclass(frozen=True)
class ClassBlock:
    """The binned probabilities of some neighbouring classes. It knows no labels, so it serves any."""

    columns: slice
    probs: Tensor
    binning: Binning
    weights: Weights
    keys: Tensor
    rows: Tensor | None

    def errors_of(self, scores: Scores, weights: Weights) -> Tensor:
        return self.errors(*scores.positives_in(self.columns), weights.tags_at(self.columns))

    def errors(self, hit_rows: Tensor, hit_columns: Tensor, tags: TagWeights | None) -> Tensor:
        """For these positives, probability minus hits in each equal-width bin, and then the ranges' summed error."""
        hit_probs, found = self.probs[hit_rows, hit_columns], []
        hit_keys = hit_probs.double().add(hit_columns, alpha=2)

        def of_hits(edges: Tensor, values: Tensor | None = None) -> Tensor:
            cells = torch.searchsorted(edges.flatten(), hit_keys)
            return _between(self.weights.by_cell(cells, edges.numel() + 1, values, hit_rows), edges)

        def gaps(edges: Tensor, sums: Tensor) -> Tensor:
            plain = sums - of_hits(edges)
            return plain if tags is None else tags.total(plain, of_hits(edges, hit_probs - 1))

        if self.binning.widths:
            found.append(gaps(*self._widths))
        if self.binning.ranges:
            errors, edges = gaps(*self._ranges).abs(), self._ranges[0]
            if self.binning.weighting == "uniform":
                sizes = self._runs(edges, None)
                sizes = sizes if tags is None else tags.total(sizes, of_hits(edges))
                errors /= sizes.clamp(min=TINY) * self.binning.ranges
            found.append(errors.sum(1, keepdim=True))
        return torch.cat(found, 1)

    @cached_property
    def _bases(self) -> Tensor:
        return torch.arange(0, 2 * self.probs.shape[1], 2, dtype=torch.float64, device=self.probs.device)[:, None]

    @cached_property
    def _sorted_probs(self) -> Tensor:
        return self.keys.sub((self.keys / 2).floor_(), alpha=2)

    @cached_property
    def _widths(self) -> tuple[Tensor, Tensor]:
        """The edges of the equal-width bins, and the probability in each: (classes, bins, resamples)."""
        inner = inner_edges(self.binning.widths, self.probs.dtype, self.probs.device).double()
        edges = self._bases + F.pad(F.pad(inner, (1, 0), value=-0.25), (0, 1), value=1.5)
        upper = self._runs(edges[:, 1:], self._sorted_probs)
        return edges, torch.cat([(self.weights.total(self.probs) - upper.sum(1))[:, None], upper], 1)

    @cached_property
    def _ranges(self) -> tuple[Tensor, Tensor]:
        """The same for the equal-count ranges."""
        n_bins, bases = self.binning.ranges or 1, self._bases
        floor = bases + torch.tensor(self.binning.threshold, dtype=self.probs.dtype).item()
        first = torch.searchsorted(self.keys, floor, right=True)
        last, steps = torch.searchsorted(self.keys, bases + 1.5), torch.arange(n_bins, device=first.device)
        starts = first + (last - first) // n_bins * steps
        if self.weights.base is not None:
            running = F.pad(self.weights.base[self.rows].cumsum(0), (1, 0))
            wanted = running[first] + (running[last] - running[first]) / n_bins * steps
            starts = torch.searchsorted(running, wanted - 1e-9).clamp(first, last)
        # An edge is the key before a range's first, so tied probabilities stay in one range.
        edges = torch.cat([torch.maximum(F.pad(self.keys, (1, 0))[starts], floor), bases + 1.5], 1)
        return edges, self._runs(edges, self._sorted_probs)

    def _runs(self, edges: Tensor, values: Tensor | None) -> Tensor:
        starts = F.pad(torch.searchsorted(self.keys, edges.flatten().contiguous(), right=True), (1, 1))
        starts[-1] = len(self.keys)
        return _between(self.weights.by_run(starts, self.rows, values), edges)


def _between(sums: Tensor, edges: Tensor) -> Tensor:
    """From sums before, between and after all edges, keep those between two edges of one class."""
    return sums[1:].unflatten(0, edges.shape)[:, :-1]


def check_tace_options(threshold: float, weighting: str) -> None:
    check_choice("weighting", weighting, ["count", "uniform"])
    if not 0 <= threshold < 1:
        raise InputError(f"threshold is {threshold}. Pass a probability from 0 up to, but not including, 1.")


def class_blocks(scores: Scores, confidence: Tensor | None, binning: Binning, weights: Weights) -> Iterator[ClassBlock]:
    """Blocks whose keys hold every probability above the floor. A softmax reuses its rows' `confidence`."""
    softmax = scores.are_logits and not scores.multi_label
    top = scores.top[:, None] if softmax else None
    for columns, probs in scores.column_blocks():
        if top is not None and confidence is not None:
            probs = (probs - top).mul_(LOG2_E).exp2_().mul_(confidence[:, None])
        else:
            probs = probs.sigmoid() if scores.are_logits else probs.contiguous()
        width = probs.shape[1]
        positions = flat_positions_above(probs.contiguous(), binning.floor * (1 - 1e-6))
        rows = positions.int() // width if probs.numel() < 2**31 else positions // width
        keys = positions.sub(rows, alpha=width).mul_(2).double().add_(probs.flatten().index_select(0, positions))
        keys, order = weights.sort_(keys)
        yield ClassBlock(columns, probs, binning, weights, keys, None if order is None else rows[order].long())
