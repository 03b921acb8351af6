"""Single-label losses: class-distribution-aware label smoothing, and those that rebalance a long tail."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from typing_extensions import Unpack

from .._core.errors import InputError
from .._core.tensors import ArrayLike, without_autocast
from ..task.amounts import checked_counts, frequency, log_counts
from .base import CallOptions, Loss, Options, beside, check_target, checked_logits, labelled, reduced, unmasked


def smoothing_vector(class_counts: ArrayLike, alpha: float, gamma: float) -> Tensor:
    """`alpha + gamma * f`, with `f` the counts over the largest (Islam et al., 2021, equation 2)."""
    if not (0 <= alpha <= 1 and 0 <= alpha + gamma <= 1):
        raise InputError(f"alpha is {alpha} and gamma is {gamma}. Keep alpha and alpha + gamma from 0 to 1.")
    return alpha + gamma * frequency(checked_counts(class_counts))


def cross_entropy_rows(
    logits: Tensor, target: Tensor, smoothing: Tensor | None, options: Options
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's loss, which rows count, and what torch divides their sum by."""
    check_target(target, logits, (len(logits),), (len(logits), 1), tuple(logits.shape))
    target = target.squeeze(-1) if target.ndim == 2 else target
    if logits.shape[1] == 1:
        raise InputError("logits has one column, which is a sigmoid. Use MultiLabelBCELoss.")
    if target.ndim == 1 and target.is_floating_point():
        raise InputError(f"target has dtype {target.dtype}. Pass integer class ids, or a soft row for each.")
    weight = options.get("weight")
    weights = logits.new_ones(logits.shape[1]) if weight is None else beside(weight, logits)
    shares = torch.zeros_like(weights) if smoothing is None else beside(smoothing, logits) * weights
    own, spread = weights - shares, shares / len(shares)
    log_probs, counted = logits.log_softmax(1), labelled(target, options)
    if target.ndim == 2:
        losses = -(unmasked(log_probs) * (torch.where(counted, target, 0) * own + spread)).sum(1)
        counted = size = counted.any(1)
    else:
        ids = target.long() * counted
        losses = F.nll_loss(log_probs, ids, own, reduction="none")
        if smoothing is not None:
            with without_autocast(logits.device):
                losses = losses - unmasked(log_probs) @ spread
        size = counted if weight is None else weights[ids] * counted
    return torch.where(counted, losses, 0), counted, size.sum().to(losses.dtype)


def label_smoothing_loss(
    logits: Any, target: Tensor, smoothing: Tensor | None, **options: Unpack[CallOptions]
) -> Tensor:
    """Cross-entropy against `y * (1 - smoothing) + smoothing / K` (Islam et al., 2021, section 2.3).

    As the paper writes it, that target sums to slightly more or less than 1. A constant `smoothing` gives
    `F.cross_entropy(label_smoothing=...)`, and None gives plain cross-entropy.

    Args:
        logits: (batch, K), or a model's output.
        target: Class ids (batch,) or soft targets (batch, K).
        smoothing: (K,), from `smoothing_vector`.

    >>> smoothing = smoothing_vector([100, 10, 1], alpha=0.1, gamma=0.01)
    >>> round(label_smoothing_loss(torch.tensor([[2.0, 0, -1]]), torch.tensor([0]), smoothing).item(), 5)
    0.33621
    """
    losses, _, size = cross_entropy_rows(checked_logits(logits), target, smoothing, options)
    return reduced(losses, size, target, options)


def balanced_softmax_loss(logits: Any, target: Tensor, log_prior: Tensor, **options: Any) -> Tensor:
    """Cross-entropy of `logits + log_prior` (Ren et al., 2020), with `label_smoothing_loss`'s options.

    >>> log_prior = torch.tensor([3.0, 1.0]).log()
    >>> round(balanced_softmax_loss(torch.zeros(1, 2), torch.tensor([1]), log_prior).item(), 4)
    1.3863
    """
    logits = checked_logits(logits)
    return label_smoothing_loss(logits + beside(log_prior, logits), target, None, **options)


def class_balanced_loss(logits: Any, target: Tensor, class_weights: Tensor, **options: Unpack[CallOptions]) -> Tensor:
    """Each row's cross-entropy times its class's weight, averaged over the rows (Cui et al., 2019).

    >>> round(class_balanced_loss(torch.zeros(1, 2), torch.tensor([1]), torch.tensor([0.5, 1.5])).item(), 4)
    1.0397
    """
    logits, weight = checked_logits(logits), options.get("weight")
    weights = beside(class_weights, logits) * (1 if weight is None else beside(weight, logits))
    losses, counted, _ = cross_entropy_rows(logits, target, None, {**options, "weight": weights})  # type: ignore[typeddict-item]
    return reduced(losses, counted.sum().to(losses.dtype), target, options)


def ldam_loss(
    logits: Any, target: Tensor, margins: Tensor, scale: float = 30, **options: Unpack[CallOptions]
) -> Tensor:
    """Cross-entropy of `scale * (logits - margins * y)`, for one-hot or soft `y` (Cao et al., 2019).

    >>> round(ldam_loss(torch.zeros(1, 2), torch.tensor([1]), torch.tensor([0.1, 0.5]), scale=2).item(), 4)
    1.3133
    """
    logits = checked_logits(logits)
    check_target(target, logits, (len(logits),), (len(logits), 1), tuple(logits.shape))
    classes = torch.arange(logits.shape[1], device=logits.device)
    own = (
        torch.where(labelled(target, options), target, 0)
        if target.shape == logits.shape
        else target.view(-1, 1) == classes
    )
    return label_smoothing_loss(scale * (logits - beside(margins, logits) * own), target, None, **options)


class CDALabelSmoothingLoss(Loss):
    """`label_smoothing_loss` with `alpha + gamma * f`. Its target sums to slightly more or less than 1."""

    def __init__(
        self, class_counts: ArrayLike, alpha: float = 0.1, gamma: float = 0.01, **options: Unpack[Options]
    ) -> None:
        super().__init__(label_smoothing_loss, options, smoothing=smoothing_vector(class_counts, alpha, gamma))


class BalancedSoftmaxLoss(Loss):
    """`balanced_softmax_loss` with the training counts as the prior. It trains logits for balanced data."""

    def __init__(self, class_counts: ArrayLike, **options: Unpack[Options]) -> None:
        log_prior = log_counts(checked_counts(class_counts)).log_softmax(0)
        super().__init__(balanced_softmax_loss, options, log_prior=log_prior)


class ClassBalancedLoss(Loss):
    """`class_balanced_loss` with weights `(1 - beta) / (1 - beta^n)` for `n` images, scaled to a mean of 1."""

    def __init__(self, class_counts: ArrayLike, beta: float = 0.9999, **options: Unpack[Options]) -> None:
        if not 0 <= beta < 1:
            raise InputError(f"beta is {beta}. Pass a value from 0 up to, but not including, 1.")
        counts = checked_counts(class_counts)
        weights = torch.where(counts > 0, (1 - beta) / (1 - beta**counts), 0)
        super().__init__(class_balanced_loss, options, class_weights=weights / weights[counts > 0].mean())


class LDAMLoss(Loss):
    """`ldam_loss` with margins that go as `n^(-1/4)`, up to `max_margin`. The paper's `scale` suits cosine logits."""

    def __init__(
        self, class_counts: ArrayLike, max_margin: float = 0.5, scale: float = 30, **options: Unpack[Options]
    ) -> None:
        if not (max_margin >= 0 and scale > 0):
            raise InputError(f"max_margin is {max_margin} and scale is {scale}. Pass positive values.")
        counts = checked_counts(class_counts)
        margins = max_margin * (counts[counts > 0].min() / counts).clamp(max=1) ** 0.25
        super().__init__(ldam_loss, options, margins=margins, scale=scale)
