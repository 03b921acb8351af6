"""Logits that rule a class out. They say nothing of the other classes."""

import torch
from torch import Tensor

from .products import are_plain

MASKED = -1e8
"""A logit at or below this, such as -inf or -1e9, is a mask in any row."""
MILD_MASK, ORDINARY = -900.0, 100.0
"""So is one such as -999, -1e4 or float16's lowest, in a row whose largest logit is of ordinary size."""
MASKED_IN_A_LOSS = -65_000.0
"""What a loss leaves out of its sums. It takes in float16's lowest value, which the Trainer passes as float32."""


def is_mask(logits: Tensor) -> Tensor:
    ordinary = logits.amax(-1, keepdim=True).abs() < ORDINARY
    return logits <= torch.where(ordinary, MILD_MASK, MASKED)


def masks_in(logits: Tensor) -> Tensor | None:
    """`is_mask`, or None where a look at the values is allowed and shows none. That saves most passes."""
    return None if are_plain(logits) and logits.numel() and float(logits.amin()) > MILD_MASK else is_mask(logits)


def row_means(logits: Tensor, masks: Tensor | None) -> Tensor:
    """The mean of each row without its masks."""
    if masks is None:
        return logits.mean(-1, keepdim=True)
    return logits.masked_fill(masks, 0).sum(-1, keepdim=True) / (~masks).sum(-1, True, dtype=torch.int32)


def centred(logits: Tensor, masks: Tensor | None) -> Tensor:
    """Softmax ignores a constant added to a row, but division by a temperature vector does not."""
    return logits - row_means(logits, masks)
