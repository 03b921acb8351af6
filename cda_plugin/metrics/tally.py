"""Precision, recall and F1 of hard decisions, and the losses of sigmoid outputs."""

import math
from dataclasses import dataclass
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from .._core.errors import InputError
from .._core.scores import Scores
from .binning import Weights


@dataclass(frozen=True)
class Tally:
    """Counts per class and resample. A ratio over nothing is 0."""

    right: Tensor
    predicted: Tensor
    actual: Tensor

    @classmethod
    def of(cls, scores: Scores, weights: Weights, threshold: float = 0.5) -> "Tally":
        if not scores.multi_label:
            return cls(
                weights.by_cell(scores.labels, scores.classes, scores.predicted == scores.labels),
                weights.by_cell(scores.predicted, scores.classes),
                weights.by_cell(scores.labels, scores.classes),
            )
        if not 0 < threshold < 1:
            raise InputError(f"threshold is {threshold}. Pass a probability between 0 and 1.")
        cut = math.log(threshold / (1 - threshold)) if scores.are_logits else threshold

        def count(rows: slice, chunk: Tensor) -> Tensor:
            chosen, actual = (chunk >= cut).float(), scores.present(rows).float()
            return torch.stack([weights.of_rows(rows).total(part) for part in (chosen * actual, chosen, actual)])

        return cls(*reduce(torch.add, (count(rows, chunk) for rows, chunk in scores.chunks())))

    def pooled(self, members: Tensor | slice = slice(None)) -> "Tally":
        return Tally(self.right[members].sum(0), self.predicted[members].sum(0), self.actual[members].sum(0))

    def score(self, name: str) -> Tensor:
        attempts = {"precision": self.predicted, "recall": self.actual, "f1": (self.predicted + self.actual) / 2}
        return self.right / attempts[name].clamp(min=0.5)


def sigmoid_losses(scores: Scores, weights: Weights) -> Tensor:
    """Each label's summed NLL and squared error: (2, classes, resamples)."""

    def total(rows: slice, chunk: Tensor) -> Tensor:
        labels = scores.present(rows).to(chunk.dtype)
        if scores.are_logits:
            losses, probs = F.softplus(chunk * (1 - 2 * labels)), chunk.sigmoid()
        else:
            own = torch.where(labels.bool(), chunk, 1 - chunk)
            losses, probs = -own.clamp_(min=torch.finfo(own.dtype).tiny).log_(), chunk
        return torch.stack([weights.of_rows(rows).total(part) for part in (losses, (probs - labels).square_())])

    return reduce(torch.add, (total(rows, chunk) for rows, chunk in scores.chunks()))
