"""One pass over the logits: the NLL of a map, with its gradient and curvature class by class."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..scores import Scores
from .map import row_means


@dataclass(frozen=True)
class Expansion:
    """The summed NLL near one map. The last axes are (scale, bias)."""

    loss: float
    gradient: np.ndarray  # (K, 2)
    curvature: np.ndarray  # (K, 2, 2); terms between classes are left out


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The NLL of `centre(logits) * scale + bias`, which is convex in the per-class scale and bias."""

    scores: Scores
    center: bool

    @cached_property
    def _row_means(self) -> Tensor:
        means = row_means if self.scores.has_masks else lambda chunk: chunk.mean(1, keepdim=True)
        return torch.cat([means(chunk) for _, chunk in self.scores.chunks()])

    def chunks(self) -> Iterator[tuple[slice, Tensor, Tensor | None]]:
        """Rows, their centred logits with masked entries set to 0, and the mask."""
        for rows, chunk in self.scores.chunks():
            logits = chunk - self._row_means[rows] if self.center else chunk
            mask = logits.isinf() if self.scores.has_masks else None
            yield rows, logits if mask is None else logits.masked_fill(mask, 0), mask

    def expand(self, terms: np.ndarray) -> Expansion:
        """Expand around `terms`, which holds a scale and a bias for each class."""
        scores = self.scores
        scale, bias = torch.from_numpy(terms.T.copy()).to(scores.device, scores.dtype)
        residuals = _sigmoid_residuals if scores.multi_label else _softmax_residuals
        sums = torch.zeros(5, scores.classes, dtype=torch.float64, device=scores.device)
        losses = []
        for rows, logits, mask in self.chunks():
            mapped = torch.addcmul(bias, logits, scale)
            if mask is not None:
                mapped.masked_fill_(mask, -1e30)
            loss, residual, variance = residuals(mapped, scores.labels[rows])
            losses.append(loss)
            bias_parts = residual.sum(0), variance.sum(0)
            scale_parts = (
                residual.mul_(logits).sum(0),
                variance.mul_(logits).sum(0),
                variance.mul_(logits).sum(0),
            )
            sums += torch.stack(bias_parts + scale_parts)
        by_class = sums.cpu().numpy().T
        curvature = by_class[:, [[4, 3], [3, 1]]]
        if not scores.multi_label:
            # What one class gains the others lose; for classes that are alike this factor is exact.
            curvature *= scores.classes / (scores.classes - 1)
        return Expansion(float(torch.cat(losses).sum(dtype=torch.float64)), by_class[:, [2, 0]], curvature)


def _softmax_residuals(mapped: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    probs = mapped.softmax(1)
    labels = labels[:, None]
    # From the largest probability, since the label's own may underflow.
    loss = mapped.amax(1) - probs.amax(1).log_() - mapped.gather(1, labels)[:, 0]
    variance = torch.addcmul(probs, probs, probs, value=-1, out=mapped)
    return loss, probs.scatter_(1, labels, probs.gather(1, labels) - 1), variance


def _sigmoid_residuals(mapped: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    labels = labels.to(mapped.dtype)
    loss = F.binary_cross_entropy_with_logits(mapped, labels, reduction="none").sum(1)
    probs = mapped.sigmoid_()
    return loss, probs - labels, torch.addcmul(probs, probs, probs, value=-1)
