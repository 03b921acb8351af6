"""Class-distribution-aware calibration for timm and Hugging Face image classifiers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._version import __version__ as __version__

if TYPE_CHECKING:
    from . import losses as losses
    from . import metrics as metrics
    from .calibration import Calibration as Calibration
    from .calibration import estimate_prior as estimate_prior
    from .calibration import fit_calibration as fit_calibration
    from .counts import count_classes as count_classes
    from .errors import CalibrationWarning as CalibrationWarning
    from .errors import InputError as InputError
    from .integrations.callback import CalibrationCallback as CalibrationCallback
    from .integrations.distillation_trainer import DistillationTrainer as DistillationTrainer
    from .integrations.trainer_metrics import TrainerMetrics as TrainerMetrics
    from .losses import BalancedSoftmaxLoss as BalancedSoftmaxLoss
    from .losses import CDADistillationLoss as CDADistillationLoss
    from .losses import CDALabelSmoothingLoss as CDALabelSmoothingLoss
    from .losses import MultiLabelBCELoss as MultiLabelBCELoss
    from .models.wrapper import CDATemperatureWrapper as CDATemperatureWrapper

# Names load on first use: `cda --help` needs no torch, and a metric needs no transformers.
_HOMES = {
    "BalancedSoftmaxLoss": "losses",
    "CDADistillationLoss": "losses",
    "CDALabelSmoothingLoss": "losses",
    "CDATemperatureWrapper": "models.wrapper",
    "Calibration": "calibration",
    "CalibrationCallback": "integrations.callback",
    "CalibrationWarning": "errors",
    "DistillationTrainer": "integrations.distillation_trainer",
    "InputError": "errors",
    "MultiLabelBCELoss": "losses",
    "TrainerMetrics": "integrations.trainer_metrics",
    "count_classes": "counts",
    "estimate_prior": "calibration",
    "fit_calibration": "calibration",
}
_SUBPACKAGES = ("losses", "metrics")
__all__ = [*_HOMES, *_SUBPACKAGES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
