"""Training losses: each a pure function, and a thin module that also serves as `compute_loss_func`."""

from .distillation import CDADistillationLoss, distillation_loss
from .sigmoid import AsymmetricLoss, MultiLabelBCELoss, asymmetric_loss, multi_label_bce_loss
from .softmax import (
    BalancedSoftmaxLoss,
    CDALabelSmoothingLoss,
    ClassBalancedLoss,
    LDAMLoss,
    balanced_softmax_loss,
    class_balanced_loss,
    label_smoothing_loss,
    ldam_loss,
    smoothing_vector,
)

__all__ = [
    "AsymmetricLoss",
    "BalancedSoftmaxLoss",
    "CDADistillationLoss",
    "CDALabelSmoothingLoss",
    "ClassBalancedLoss",
    "LDAMLoss",
    "MultiLabelBCELoss",
    "asymmetric_loss",
    "balanced_softmax_loss",
    "class_balanced_loss",
    "distillation_loss",
    "label_smoothing_loss",
    "ldam_loss",
    "multi_label_bce_loss",
    "smoothing_vector",
]
