"""Label smoothing for class ids, with the gradient written out.

Autograd would take several more passes over the logits, and be slower than torch's own label smoothing.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ..kernels import LOG2_E


def _powers(logits: Tensor, top: Tensor) -> Tensor:
    return torch.add(top[:, None] * -LOG2_E, logits, alpha=LOG2_E).exp2_()


class SmoothedIds(torch.autograd.Function):
    """`-own * log p[id] - sum_c spread_c * log p_c` for each row, over the classes that are not masked."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, ids: Tensor, own: Tensor, spread: Tensor) -> Tensor:
        top = logits.amax(1)
        total = _powers(logits, top).sum(1)
        # The products are in place because autocast leaves those in full precision.
        own_part = logits.gather(1, ids[:, None])[:, 0].mul_(own)
        weighted, mass, present = own_part.clone().addmv_(logits, spread), own + spread.sum(), None
        # Only on the CPU can we look for masks without waiting for the device.
        if not logits.is_cpu or torch.compiler.is_compiling() or not math.isfinite(weighted.sum()):
            present = logits.clone().gt_(-torch.inf)
            weighted = own_part.addmv_(logits.nan_to_num(torch.nan, neginf=0), spread)
            mass = own.clone().addmv_(present, spread)
        ctx.save_for_backward(logits, ids, own, spread, present, top, total, mass)
        return total.log().add_(top).mul_(mass).sub_(weighted)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        logits, ids, own, spread, present, top, total, mass = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative needs probabilities that autograd can follow
            gradient = logits.softmax(1) * (upstream * mass)[:, None]
        else:  # computing the powers again costs less than the memory to keep them
            gradient = _powers(logits, top).mul_((upstream * mass / total)[:, None])
        gradient.addcmul_(-upstream[:, None], spread if present is None else spread * present)
        return gradient.scatter_add_(1, ids[:, None], (-upstream * own)[:, None]), None, None, None
