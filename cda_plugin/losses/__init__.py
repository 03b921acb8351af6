"""Training losses: each a pure function, and a thin module that also serves as `compute_loss_func`."""

from .distillation import CDADistillationLoss, distillation_loss
from .sigmoid import MultiLabelBCELoss, multi_label_bce_loss
from .softmax import (
    BalancedSoftmaxLoss,
    CDALabelSmoothingLoss,
    balanced_softmax_loss,
    label_smoothing_loss,
    smoothing_vector,
)

__all__ = [
    "BalancedSoftmaxLoss",
    "CDADistillationLoss",
    "CDALabelSmoothingLoss",
    "MultiLabelBCELoss",
    "balanced_softmax_loss",
    "distillation_loss",
    "label_smoothing_loss",
    "multi_label_bce_loss",
    "smoothing_vector",
]
