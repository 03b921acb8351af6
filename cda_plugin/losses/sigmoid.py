"""The multi-label loss."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._core.errors import InputError
from .._core.scores import IGNORE_INDEX, MASKED
from .._core.tensors import ArrayLike
from ..task.amounts import checked_counts
from .base import ItemCount, Loss, Reduction, beside, check_target, checked_logits, labelled, reduced
from .softmax import smoothing_vector


def bce_terms(
    logits: Tensor,
    target: Tensor,
    smoothing: Tensor | None,
    weight: Tensor | None,
    pos_weight: Tensor | None,
    ignore_index: int,
) -> tuple[Tensor, Tensor]:
    """Each label's loss, and which of them count: two of (batch, K)."""
    check_target(target, logits, tuple(logits.shape), *([(len(logits),)] if logits.shape[1] == 1 else []))
    target = target.reshape(logits.shape).to(logits.dtype)
    counted = labelled(target, ignore_index)
    target = torch.where(counted, target, 0)
    if smoothing is not None:
        target = target + beside(smoothing, logits) * (0.5 - target)
    masked = (logits <= MASKED) & (target < 0.5)
    terms = F.binary_cross_entropy_with_logits(
        logits.masked_fill(masked, 0),
        target,
        None if weight is None else beside(weight, logits),
        reduction="none",
        pos_weight=None if pos_weight is None else beside(pos_weight, logits),
    )
    return torch.where(counted & ~masked, terms, 0), counted


def multi_label_bce_loss(
    logits: Any,
    target: Tensor,
    smoothing: Tensor | None = None,
    *,
    pos_weight: Tensor | None = None,
    weight: Tensor | None = None,
    ignore_index: int = IGNORE_INDEX,
    reduction: Reduction = "mean",
    num_items_in_batch: ItemCount = None,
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
    vectors = [vector for vector in (smoothing, pos_weight, weight) if vector is not None]
    logits = checked_logits(logits, len(vectors[0]) if vectors else None)
    terms, counted = bce_terms(logits, target, smoothing, weight, pos_weight, ignore_index)
    size = counted.sum().to(terms.dtype) / logits.shape[1]
    return reduced(terms.sum(1), size, target, reduction, num_items_in_batch)


class MultiLabelBCELoss(Loss):
    """`multi_label_bce_loss`, with the smoothing `alpha + gamma * f` if `class_counts` are given."""

    smoothing: Tensor | None
    pos_weight: Tensor | None

    def __init__(
        self,
        class_counts: ArrayLike = None,
        alpha: float = 0.0,
        gamma: float = 0.0,
        *,
        pos_weight: ArrayLike = None,
        weight: ArrayLike = None,
        ignore_index: int = IGNORE_INDEX,
        reduction: Reduction = "mean",
    ) -> None:
        if class_counts is None and (alpha or gamma):
            raise InputError(
                f"alpha is {alpha} and gamma is {gamma}, but class_counts is None. Pass the counts."
            )
        smoothing = None if class_counts is None else smoothing_vector(class_counts, alpha, gamma)
        classes = None if smoothing is None else len(smoothing)
        super().__init__(classes, weight, ignore_index, reduction)
        self.keep("smoothing", smoothing)
        self.keep(
            "pos_weight", None if pos_weight is None else checked_counts(pos_weight, classes, "pos_weight")
        )

    def forward(self, logits: Any, target: Tensor, num_items_in_batch: ItemCount = None) -> Tensor:
        options: dict[str, Any] = self.options | {
            "pos_weight": self.pos_weight,
            "num_items_in_batch": num_items_in_batch,
        }
        return multi_label_bce_loss(logits, target, self.smoothing, **options)
