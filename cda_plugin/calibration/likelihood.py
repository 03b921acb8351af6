"""One pass over the logits: the NLL of a map, with its gradient and curvature class by class."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from .._core.kernels import LOG2_E, column_sums, row_log_products, rows_of, wrong_signs
from .._core.masks import MASKED
from .._core.scores import Scores

Chunk = tuple[slice, Tensor, Tensor | None, list[Tensor]]
_SURELY_WRONG = 20  # nats; beyond them the loss is linear, and up to them four odds multiply within float32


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
    unobserved: Tensor | None = None
    """Classes that the rows leave out. Their absence says nothing, so the softmax runs over the others."""

    @cached_property
    def _workspace(self) -> Tensor:
        """Reused by every chunk of every pass, since fresh memory costs more than the arithmetic."""
        scores = self.scores
        rows = min(scores.rows, scores.row_slices()[0].stop)
        return torch.empty(3, rows, scores.classes, dtype=scores.dtype, device=scores.device)

    def chunks(self) -> Iterable[Chunk]:
        """Rows, their centred logits with masked entries set to 0, the mask, and two spare arrays."""
        return self._only_chunk or self._read_chunks()

    @cached_property
    def _only_chunk(self) -> list[Chunk]:
        """Rows that fit one chunk are centred once for all passes."""
        return list(self._read_chunks()) if len(self.scores.row_slices()) == 1 else []

    def _read_chunks(self) -> Iterator[Chunk]:
        for rows, logits in self.scores.chunks():
            centred, *spare = self._workspace[:, : len(logits)]
            mask = logits <= MASKED if self.scores.has_masks else None
            if self.center:
                logits = torch.sub(logits, self.scores.means[rows, None], out=centred)
            yield rows, logits if mask is None else logits.masked_fill(mask, 0), mask, spare

    def mean_logits(self) -> np.ndarray:
        """Each class's, over the rows where it is not masked."""
        sums = torch.zeros(2, self.scores.classes, dtype=torch.float64, device=self.scores.device)
        for _, logits, mask, _ in self.chunks():
            sums[0] += column_sums(logits)
            sums[1] += len(logits) if mask is None else (~mask).sum(0)
        return (sums[0] / sums[1].clamp(min=1)).cpu().numpy()

    def expand(self, terms: np.ndarray) -> Expansion:
        """Expand around `terms`, which holds a scale and a bias for each class."""
        scores = self.scores
        scale, bias = torch.from_numpy(terms.T.copy()).to(scores.device, scores.dtype)
        to_residuals_ = _to_sigmoid_residuals_ if scores.multi_label else _to_softmax_residuals_
        if self.unobserved is not None:
            bias = bias.masked_fill(self.unobserved.to(bias.device), -1e30)
        sums = torch.zeros(5, scores.classes, dtype=torch.float64, device=scores.device)
        loss = sums.new_zeros(())
        for rows, logits, mask, (mapped, variance) in self.chunks():
            torch.addcmul(bias, logits, scale, out=mapped)
            if mask is not None:
                mapped.masked_fill_(mask, -1e30)
            loss += to_residuals_(mapped, variance, rows_of(scores.labels, rows)).sum(dtype=torch.float64)
            parts = [column_sums(mapped), column_sums(variance)]
            parts += [column_sums(part.mul_(logits)) for part in (mapped, variance, variance)]
            sums += torch.stack(parts)
        by_class = sums.cpu().numpy().T
        curvature = by_class[:, [[4, 3], [3, 1]]]
        if not scores.multi_label:
            # What one class gains the others lose; for classes that are alike this factor is exact.
            curvature *= scores.classes / (scores.classes - 1)
        return Expansion(float(loss), by_class[:, [2, 0]], curvature)


def _to_softmax_residuals_(mapped: Tensor, variance: Tensor, labels: Tensor) -> Tensor:
    """Turn `mapped` into `p - y`, fill `variance` with `p * (1 - p)`, and return each row's loss."""
    labels = labels.unsqueeze(1)
    own = mapped.sub_(mapped.amax(1, keepdim=True)).gather(1, labels)
    total = mapped.mul_(LOG2_E).exp2_().sum(1, keepdim=True)
    probs = mapped.mul_(total.reciprocal())
    torch.addcmul(probs, probs, probs, value=-1, out=variance)
    probs.scatter_add_(1, labels, torch.full_like(own, -1))
    return total.log_().sub_(own)


def _to_sigmoid_residuals_(mapped: Tensor, variance: Tensor, labels: Tensor) -> Tensor:
    """The same for sigmoids. All three follow from the odds of the wrong outcome, so one exponential serves."""
    signs = wrong_signs(labels, mapped.dtype)
    capped = torch.clamp(mapped.mul_(signs), max=_SURELY_WRONG, out=variance)
    excess = mapped.sub_(capped).sum(1)
    odds = torch.mul(capped, LOG2_E, out=mapped).exp2_()
    total = torch.add(odds, 1, out=variance)
    loss = row_log_products(total, 4).add_(excess)
    torch.div(odds.div_(total), total, out=variance)
    mapped.mul_(signs)
    return loss
