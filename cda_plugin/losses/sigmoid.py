"""The multi-label losses."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from typing_extensions import Unpack

from .._core.errors import InputError
from .._core.masks import MASKED_IN_A_LOSS
from .._core.tensors import ArrayLike
from ..task.amounts import checked_counts
from .base import CallOptions, Loss, Options, beside, check_target, checked_logits, labelled, reduced
from .softmax import smoothing_vector


def _entries(logits: Tensor, target: Tensor, options: Options) -> tuple[Tensor, Tensor]:
    """The target in the logits' shape, with 0 where it is unlabelled, and where it is not."""
    check_target(target, logits, tuple(logits.shape), *([(len(logits),)] if logits.shape[1] == 1 else []))
    target = target.reshape(logits.shape).to(logits.dtype)
    counted = labelled(target, options)
    return torch.where(counted, target, 0), counted


def bce_terms(
    logits: Tensor, target: Tensor, smoothing: Tensor | None, pos_weight: Tensor | None, options: Options
) -> tuple[Tensor, Tensor]:
    """Each label's loss, and which of them count: two of (batch, K)."""
    target, counted = _entries(logits, target, options)
    if smoothing is not None:
        target = target + beside(smoothing, logits) * (0.5 - target)
    masked = (logits <= MASKED_IN_A_LOSS) & (target < 0.5)
    weight, pos_weight = (
        None if each is None else beside(each, logits) for each in (options.get("weight"), pos_weight)
    )
    terms = F.binary_cross_entropy_with_logits(
        logits.masked_fill(masked, 0), target, weight, reduction="none", pos_weight=pos_weight
    )
    return torch.where(counted & ~masked, terms, 0), counted


def multi_label_bce_loss(
    logits: Any,
    target: Tensor,
    smoothing: Tensor | None = None,
    *,
    pos_weight: Tensor | None = None,
    **options: Unpack[CallOptions],
) -> Tensor:
    """Binary cross-entropy, summed over classes and averaged over the batch.

    Each label is its own two-class problem, so its smoothed target is `y * (1 - smoothing) + smoothing / 2`.

    Args:
        logits: (batch, K), or a model's output.
        target: Multi-hot or soft, (batch, K). Entries equal to `ignore_index` add nothing.

    >>> logits, target = torch.tensor([[2.0, 0, -1], [0, 0, 0]]), torch.tensor([[1, 1, 0], [0, 0, 0]])
    >>> round(multi_label_bce_loss(logits, target).item(), 5)
    1.60639
    """
    logits = checked_logits(logits)
    terms, counted = bce_terms(logits, target, smoothing, pos_weight, options)
    size = counted.sum().to(terms.dtype) / logits.shape[1]
    return reduced(terms.sum(1), size, target, options)


def asymmetric_loss(
    logits: Any,
    target: Tensor,
    gamma_neg: float = 4,
    gamma_pos: float = 0,
    clip: float = 0.05,
    **options: Unpack[CallOptions],
) -> Tensor:
    """`-(1 - p)^gamma_pos * log p` for a present label and `-q^gamma_neg * log(1 - q)` for an absent one, with
    `q = max(p - clip, 0)`; summed over classes and averaged over the batch (Ridnik et al., 2021).

    Easy negatives count for little, so it ranks well, and its probabilities are far too high until calibrated.

    >>> round(asymmetric_loss(torch.zeros(1, 2), torch.tensor([[1, 0]])).item(), 4)
    0.7177
    """
    logits, weight = checked_logits(logits).clamp(min=MASKED_IN_A_LOSS), options.get("weight")
    present, counted = _entries(logits, target, options)
    log_clip = logits.new_full((), math.log(clip) if clip else MASKED_IN_A_LOSS)
    log_rest = torch.logaddexp(F.logsigmoid(-logits), log_clip).clamp(max=0)
    positive = (gamma_pos * F.logsigmoid(-logits)).exp() * F.logsigmoid(logits)
    negative = (logits.sigmoid() - clip).clamp(min=1e-12) ** gamma_neg * log_rest
    terms = torch.where(counted, -present * positive - (1 - present) * negative, 0)
    terms = terms if weight is None else terms * beside(weight, logits)
    return reduced(terms.sum(1), counted.sum().to(terms.dtype) / logits.shape[1], target, options)


class MultiLabelBCELoss(Loss):
    """`multi_label_bce_loss`, with the smoothing `alpha + gamma * f` if `class_counts` are given."""

    def __init__(
        self,
        class_counts: ArrayLike = None,
        alpha: float = 0.0,
        gamma: float = 0.0,
        *,
        pos_weight: ArrayLike = None,
        **options: Unpack[Options],
    ) -> None:
        if class_counts is None and (alpha or gamma):
            raise InputError("Smoothing needs class_counts, but it is None. Pass the counts.")
        smoothing = None if class_counts is None else smoothing_vector(class_counts, alpha, gamma)
        pos_weight = None if pos_weight is None else checked_counts(pos_weight, None, "pos_weight")
        super().__init__(multi_label_bce_loss, options, smoothing=smoothing, pos_weight=pos_weight)


class AsymmetricLoss(Loss):
    """`asymmetric_loss`, with the paper's settings by default."""

    def __init__(
        self, gamma_neg: float = 4, gamma_pos: float = 0, clip: float = 0.05, **options: Unpack[Options]
    ) -> None:
        if not (gamma_neg >= 0 and gamma_pos >= 0 and 0 <= clip < 1):
            raise InputError(f"The settings are {gamma_neg, gamma_pos, clip}. Pass gammas from 0, and a clip below 1.")
        super().__init__(asymmetric_loss, options, gamma_neg=gamma_neg, gamma_pos=gamma_pos, clip=clip)
