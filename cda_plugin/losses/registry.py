"""One entry for each loss that a recipe can name. `cda train` and the contract tests read it."""

from collections.abc import Callable
from dataclasses import dataclass

from .base import Loss
from .sigmoid import AsymmetricLoss, MultiLabelBCELoss
from .softmax import BalancedSoftmaxLoss, CDALabelSmoothingLoss, ClassBalancedLoss, LDAMLoss


@dataclass(frozen=True)
class LossEntry:
    """`build(class_counts, **options)` makes the loss. It takes `alpha` and `gamma` if it `smooths`."""

    build: Callable[..., Loss]
    multi_label: bool = False
    smooths: bool = False
    balances: bool = False
    """Whether it trains logits for equally common classes."""


LOSSES = {
    "ce": LossEntry(lambda counts, **options: CDALabelSmoothingLoss(counts, 0, 0, **options)),
    "ls": LossEntry(lambda counts, gamma=0, **options: CDALabelSmoothingLoss(counts, gamma=0, **options), smooths=True),
    "cda-ls": LossEntry(CDALabelSmoothingLoss, smooths=True),
    "balanced-softmax": LossEntry(BalancedSoftmaxLoss, balances=True),
    "class-balanced": LossEntry(ClassBalancedLoss, balances=True),
    "ldam": LossEntry(LDAMLoss),
    "asymmetric": LossEntry(lambda _, **options: AsymmetricLoss(**options), multi_label=True),
    "bce": LossEntry(MultiLabelBCELoss, multi_label=True, smooths=True),
}
