"""The NLL of dense logits, with its derivatives, for a softmax and for sigmoids alike."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._core.kernels import sigmoid_nll

RULED_OUT = -1e4
"""A finite logit whose probability is 0."""


@dataclass(frozen=True)
class Targets:
    """Class ids (rows,), or multi-hot floats (rows, classes) with 0 wherever the logits are `RULED_OUT`."""

    labels: Tensor

    def losses(self, logits: Tensor) -> Tensor:
        if self.labels.ndim == 1:
            return F.cross_entropy(logits, self.labels, reduction="none")
        return sigmoid_nll(logits, self.labels, by_row=True)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(1) if self.labels.ndim == 1 else logits.sigmoid()

    def residuals(self, probs: Tensor) -> Tensor:
        """The gradient of the NLL."""
        if self.labels.ndim == 2:
            return probs - self.labels
        return probs.scatter_add(1, self.labels[:, None], probs.new_full((len(probs), 1), -1))

    def curvature(self, probs: Tensor, directions: Tensor) -> Tensor:
        """The Hessian of the summed NLL along some directions (terms, rows, classes): (terms, terms)."""
        if self.labels.ndim == 2:
            spread = directions * torch.addcmul(probs, probs, probs, value=-1).sqrt_()
        else:
            spread = (directions - (directions * probs).sum(2, keepdim=True)).mul_(probs.sqrt())
        # Row by row, since one product of matrices this flat is several times slower.
        return (
            torch.bmm(spread.transpose(0, 1), spread.permute(1, 2, 0)).sum(0)
            if len(spread) > 1
            else spread.square_().sum()[None, None]
        )
