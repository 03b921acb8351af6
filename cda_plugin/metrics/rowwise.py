"""Metrics of a softmax that need only a few numbers from each row."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from .._core.kernels import LOG2_E, rows_of
from .._core.scores import Scores
from .binning import Weights, bin_of

_SHORTCUT_ABOVE, _MAY_TIE_BELOW = 1 << 16, 0.55


@dataclass(frozen=True)
class RowStats:
    """Per-row results of one softmax. Only those asked for are there."""

    scores: Scores
    confidence: Tensor
    squares: Tensor | None
    entropy: Tensor | None

    @classmethod
    def of(cls, scores: Scores, squares: bool = False, entropy: bool = False) -> "RowStats":
        def sums(rows: slice, chunk: Tensor) -> tuple[Tensor, ...]:
            # A row's probabilities are `powers / total`, and their logs, in bits, `logs - log2(total)`.
            if scores.are_logits:
                logs = (chunk - rows_of(scores.top, rows).unsqueeze(1)).mul_(LOG2_E)
                powers = logs.exp2() if entropy else logs.exp2_()
                total = powers.sum(1)
            else:
                powers, logs, total = chunk, chunk.log2() if entropy else chunk, chunk.new_ones(len(chunk))
            norm = torch.linalg.vector_norm(powers, dim=1) if squares else total
            return total, norm, logs.mul_(powers).nansum(1) if entropy else total

        total, norm, product = scores.per_row(sums)
        return cls(
            scores,
            total.reciprocal() if scores.are_logits else scores.top,
            (norm / total).square() if squares else None,
            total.log() - product / (total * LOG2_E) if entropy else None,
        )

    @cached_property
    def correct(self) -> Tensor:
        """Finding each row's top class costs more than the softmax, so it is found only where a tie could matter."""
        scores = self.scores
        if scores.is_narrow or scores.values.numel() < _SHORTCUT_ABOVE:
            return scores.predicted == scores.labels
        correct = scores.at(scores.labels) == scores.top
        doubtful = (correct & (self.confidence < _MAY_TIE_BELOW)).nonzero()[:, 0]
        for rows in doubtful.split(scores.row_slices()[0].stop) if len(doubtful) else ():
            correct[rows] = scores.subset(rows).predicted == scores.labels[rows]
        return correct

    def log_likelihood(self) -> Tensor:
        scores = self.scores
        own = scores.at(scores.labels)
        if scores.are_logits:
            return own - scores.top + self.confidence.log()
        return own.clamp(min=torch.finfo(own.dtype).tiny).log()

    def nll(self, weights: Weights) -> Tensor:
        return weights.mean(-self.log_likelihood())

    def brier(self, weights: Weights) -> Tensor:
        assert self.squares is not None
        return weights.mean((self.squares - 2 * self.log_likelihood().exp() + 1).clamp(min=0))

    def ece(self, weights: Weights, n_bins: int) -> Tensor:
        return _binned_gap(self.confidence, self.correct, weights, n_bins)

    def uce(self, weights: Weights, n_bins: int) -> Tensor:
        assert self.entropy is not None
        return _binned_gap(self.entropy / math.log(self.scores.classes), ~self.correct, weights, n_bins)

    def ece_by_group(self, group_of_class: Tensor, groups: int, weights: Weights, n_bins: int) -> Tensor:
        """The ECE of the rows *predicted* to lie in each group, and NaN where there are none."""
        group = group_of_class[self.scores.predicted]
        cells = group * n_bins + bin_of(self.confidence, n_bins)
        gaps = weights.by_cell(cells, groups * n_bins, self.confidence - self.correct.to(self.confidence))
        return gaps.abs().unflatten(0, (groups, n_bins)).sum(1) / weights.by_cell(group, groups)


def _binned_gap(forecast: Tensor, outcome: Tensor, weights: Weights, n_bins: int) -> Tensor:
    gaps = weights.by_cell(bin_of(forecast, n_bins), n_bins, forecast.add(outcome, alpha=-1))
    return torch.linalg.vector_norm(gaps, 1, 0).div_(weights.rows)
