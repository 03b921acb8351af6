"""How well confidence tells right answers from wrong ones."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .._core.kernels import argsort
from .binning import TINY, Weights, level_starts


@dataclass(frozen=True)
class ByConfidence:
    """The weight of the rows, and of the wrong ones, at each distinct confidence from the highest down."""

    confidence: Tensor
    rows: Tensor
    wrong: Tensor

    @classmethod
    def of(cls, confidence: Tensor, correct: Tensor, weights: Weights) -> "ByConfidence":
        order = argsort(-confidence)
        levels, ties = confidence.index_select(0, order).unique_consecutive(return_counts=True)
        starts = F.pad(ties.cumsum(0), (1, 0))
        if weights.most_levels:
            kept = level_starts(torch.zeros_like(ties), weights.most_levels)
            levels, starts = levels[kept[:-1]], starts[kept]
        wrong = (~correct).index_select(0, order)
        return cls(levels, weights.by_run(starts, order), weights.by_run(starts, order, wrong))

    def risks(self) -> Tensor:
        return self.wrong.cumsum(0) / self.rows.cumsum(0).clamp(min=TINY)

    def aurc(self) -> Tensor:
        return (self.rows * self.risks()).sum(0) / self.rows.sum(0)

    def error_auroc(self) -> Tensor:
        right = self.rows - self.wrong
        pairs = right.sum(0) * self.wrong.sum(0)
        return (self.wrong * (right.cumsum(0) - right / 2)).sum(0) / pairs.where(pairs > 0, torch.nan)
