"""Precision, recall and F1 of hard decisions, and the losses of sigmoid outputs."""

from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from .._core.errors import InputError
from .._core.kernels import sigmoid_nll
from .._core.scores import Scores
from .._core.tensors import ArrayLike
from ..task.arrays import in_order
from .binning import TINY, Weights


@dataclass(frozen=True)
class Tally:
    """Counts per class and resample. A ratio over nothing is 0."""

    right: Tensor
    predicted: Tensor
    actual: Tensor

    @classmethod
    def of(cls, scores: Scores, weights: Weights, threshold: ArrayLike = 0.5) -> "Tally":
        if not scores.multi_label:
            return cls(
                weights.by_cell(scores.labels, scores.classes, scores.predicted == scores.labels),
                weights.by_cell(scores.predicted, scores.classes),
                weights.by_cell(scores.labels, scores.classes),
            )
        cuts = _checked_thresholds(threshold, scores)
        cuts = (cuts.clamp(max=1).logit() if scores.are_logits else cuts).to(scores.dtype).expand(scores.values.shape)

        def count(rows: slice, chunk: Tensor) -> Tensor:
            chosen = (chunk >= cuts[rows if scores.kept is None else scores.kept[rows]]).float()
            chosen, actual = (
                chosen * (scores.labels[rows] >= 0) if scores.has_gaps else chosen,
                scores.present(rows).float(),
            )
            return torch.stack([weights.of_rows(rows).total(part) for part in (chosen * actual, chosen, actual)])

        right, chosen, actual = reduce(torch.add, (count(*chunk) for chunk in scores.chunks(weights.fewest_rows)))
        if (tags := weights.tags) is None:
            return cls(right, chosen, actual)
        return cls(tags.present * right, tags.total(chosen, right), tags.present * actual)

    def pooled(self, members: Tensor | slice = slice(None)) -> "Tally":
        return Tally(self.right[members].sum(0), self.predicted[members].sum(0), self.actual[members].sum(0))

    def score(self, name: str) -> Tensor:
        attempts = {"precision": self.predicted, "recall": self.actual, "f1": (self.predicted + self.actual) / 2}
        return self.right / attempts[name].clamp(min=TINY)


def _checked_thresholds(threshold: ArrayLike, scores: Scores) -> Tensor:
    """One for all labels, or a fitted rule's, which may also be 0 or out of reach."""
    cuts = in_order(threshold, scores.names, "threshold").to(scores.device).double()
    if cuts.shape not in ((), (scores.classes,), scores.values.shape) or not (
        (cuts >= 0).all() if cuts.ndim else 0 < cuts < 1
    ):
        raise InputError(f"threshold is {threshold!s:.60}. Pass a probability between 0 and 1, or one for each label.")
    return cuts


def sigmoid_losses(scores: Scores, weights: Weights) -> Tensor:
    """Each label's summed NLL and squared error: (2, classes, resamples)."""

    def total(rows: slice, chunk: Tensor) -> Tensor:
        labels = scores.present(rows).to(chunk.dtype)
        if scores.are_logits:
            losses, probs = sigmoid_nll(chunk, labels), chunk.sigmoid()
        else:
            own = torch.where(labels.bool(), chunk, 1 - chunk)
            losses, probs = -own.clamp_(min=torch.finfo(own.dtype).tiny).log_(), chunk
        return torch.stack([summed(part, rows) for part in (losses, (probs - labels).square_())])

    def summed(values: Tensor, rows: slice) -> Tensor:
        plain, tags = weights.of_rows(rows).total, weights.tags
        if tags is None:
            return plain(values)
        present = scores.present(rows)  # apart, since a loss can be infinite
        return tags.absent * plain(values.where(~present, 0)) + tags.present * plain(values.where(present, 0))

    return reduce(torch.add, (total(*chunk) for chunk in scores.chunks(weights.fewest_rows)))
