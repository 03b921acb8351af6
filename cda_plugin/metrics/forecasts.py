"""Calibration errors of yes-or-no forecasts: a softmax's top class, or every entry of sigmoid outputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from .._core.scores import Scores
from .binning import TINY, Weights, bin_of
from .rowwise import RowStats

_GRID = 1024
_DECAY = (-np.square(np.pi * np.arange(_GRID + 1)) / 2).astype(np.float32)
"""The log of a unit Gaussian's spectrum."""
_FIRST_BANDWIDTH, _LEAST_BANDWIDTH, _MOST_STEPS = 0.03, 1e-4, 12


@dataclass(frozen=True)
class Forecasts:
    stats: RowStats | Scores
    weights: Weights

    def _blocks(self) -> Iterator[tuple[Tensor, Tensor, Weights, Tensor]]:
        """Forecasts, their outcomes, their weights and their rows in those."""
        if isinstance(stats := self.stats, RowStats):
            rows = torch.arange(stats.scores.rows, device=stats.scores.device)
            yield stats.confidence, stats.correct.to(stats.confidence), self.weights, rows
            return
        for part, probs in stats.probability_chunks():
            labels = stats.labels[part]
            rows = torch.arange(len(probs), device=probs.device)[:, None].add(part.start).expand_as(probs)
            weights, rows = self.weights.of_entries(rows, slice(None), labels > 0)
            entries = probs.flatten(), labels.to(probs).flatten(), rows
            forecast, outcome, rows = (each[entries[1] >= 0] if stats.has_gaps else each for each in entries)
            yield forecast, outcome, weights, rows

    def binned(self, n_bins: int) -> Tensor:
        """Each bin's weight, its sums of forecasts and of outcomes, and of squared weights: (4, bins, resamples)."""

        def sums(forecast: Tensor, outcome: Tensor, weights: Weights, rows: Tensor) -> Tensor:
            bins, base = bin_of(forecast, n_bins), weights.base
            found = [weights.by_cell(bins, n_bins, values, rows) for values in (None, forecast, outcome)]
            return torch.stack([*found, found[0] if base is None else weights.by_cell(bins, n_bins, base[rows], rows)])

        return reduce(torch.add, (sums(*block) for block in self._blocks()))

    def debiased_error(self, n_bins: int) -> Tensor:
        weight, forecast, outcome, squares = self.binned(n_bins)
        forecast, outcome, rows = forecast / weight, outcome / weight, weight.square() / squares.clamp(min=TINY)
        errors = (forecast - outcome).square() - outcome * (1 - outcome) / (rows - 1)
        return ((weight * errors).where(rows > 1.001, 0).sum(0) / weight.sum(0)).clamp(min=0).sqrt()

    def smooth_error(self) -> Tensor:
        def spread(forecast: Tensor, outcome: Tensor, weights: Weights, rows: Tensor) -> Tensor:
            """Each residual, shared between the two nearest points of the grid. The last row is the total weight."""
            place, residual = forecast * _GRID, forecast - outcome
            cell = place.long().clamp(max=_GRID - 1)
            whole, upper, weight = (
                weights.by_cell(cell, _GRID + 1, values, rows) for values in (residual, residual * (place - cell), None)
            )
            return torch.cat([whole - upper + upper.roll(1, 0), weight.sum(0, keepdim=True)])

        sums = reduce(torch.add, (spread(*block) for block in self._blocks()))
        return torch.from_numpy(_at_own_bandwidth((sums[:-1] / sums[-1]).T.cpu().numpy())).to(sums.device)


def _at_own_bandwidth(residuals: np.ndarray) -> np.ndarray:
    """The mean size of the smoothed residuals, at the bandwidth that equals it. Each row is a resample."""
    # Mirrored at 0 and 1, the kernel is an ordinary circular one.
    mirrored = np.concatenate([residuals, residuals[:, -2:0:-1]], 1)
    mirrored[:, [0, _GRID]] *= 2
    spectrum = np.fft.rfft(mirrored).real.astype(np.float32)

    def error_at(log_width: np.ndarray) -> np.ndarray:
        kernel = np.exp(np.maximum(_DECAY * np.exp(2 * log_width)[:, None], -40))
        return np.abs(np.fft.irfft(spectrum * kernel)).sum(1) / 2

    # Secant steps between logarithms. The error never grows with the bandwidth, which bounds each step.
    log_width = np.full(len(residuals), np.log(_FIRST_BANDWIDTH), np.float32)
    step, last_excess = np.zeros_like(log_width), np.zeros_like(log_width)
    for _ in range(_MOST_STEPS):
        error = error_at(log_width)
        excess = np.log(np.maximum(error, _LEAST_BANDWIDTH)) - log_width
        if not (abs(excess) > 1e-3).any():
            break
        fall = np.divide(last_excess - excess, step, out=np.ones_like(step), where=abs(step) > 1e-6)
        step, last_excess = excess / np.maximum(fall, 1), excess
        log_width = log_width + step
    return error.astype(np.float64)
