"""Label smoothing for class ids, with the gradient written out.

Autograd would take several more passes over the logits, and be slower than torch's own label smoothing.
"""

import math
from typing import Any

import torch
from torch import Tensor

_LOG2_E = 1 / math.log(2)  # exp2 is the faster exponential


class SmoothedIds(torch.autograd.Function):
    """`-own * log p[id] - sum_c spread_c * log p_c` for each row, over the classes that are not masked."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, ids: Tensor, own: Tensor, spread: Tensor) -> Tensor:
        gaps = torch.add(logits.amax(1, keepdim=True).mul_(-_LOG2_E), logits, alpha=_LOG2_E)
        own_gaps = gaps.gather(1, ids[:, None])[:, 0].mul_(own)
        # Only on the CPU can we look for masks without waiting for the device.
        unmasked = (
            logits.is_cpu
            and not torch.compiler.is_compiling()
            and logits.numel()
            and logits.amin() > -torch.inf
        )
        present = None if unmasked else gaps.clone().gt_(-torch.inf)
        # The products are in place because autocast leaves those in full precision.
        if present is None:
            mass, weighted_gaps = own + spread.sum(), own_gaps.addmv_(gaps, spread)
            powers = gaps.exp2_()
        else:
            mass = own.clone().addmv_(present, spread)
            weighted_gaps = own_gaps.addmv_(gaps.nan_to_num_(torch.nan, neginf=0), spread)
            powers = gaps.exp2_().mul_(present)
        total = powers.sum(1)
        ctx.save_for_backward(logits, ids, own, spread, present, powers, total, mass)
        return total.log().mul_(mass).sub_(weighted_gaps, alpha=1 / _LOG2_E)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        logits, ids, own, spread, present, powers, total, mass = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative needs probabilities that autograd can follow
            powers, total = logits.softmax(1), 1
        gradient = powers * (upstream * mass / total)[:, None]
        gradient.addcmul_(-upstream[:, None], spread if present is None else spread * present)
        return gradient.scatter_add_(1, ids[:, None], (-upstream * own)[:, None]), None, None, None
