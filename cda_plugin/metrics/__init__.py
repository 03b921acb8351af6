"""Calibration and ranking metrics. The caller says `logits=` or `probs=`; nothing is guessed."""

from pathlib import Path

from .._core.errors import check_choice
from .bootstrap import Comparison, compare, intervals
from .bounds import Interval
from .curves import PrecisionRecall, Reliability, class_confidence, precision_recall_curve, reliability
from .functions import (
    accuracy,
    aurc,
    auroc,
    average_precision,
    brier,
    debiased_ece,
    ece,
    error_auroc,
    f1,
    mean_average_precision,
    nll,
    precision,
    recall,
    sce,
    smooth_ece,
    tace,
    uce,
)
from .perfect import if_calibrated
from .summaries import summary

__all__ = [
    "Comparison", "Interval", "PrecisionRecall", "Reliability", "accuracy", "aurc", "auroc", "average_precision",
    "brier", "class_confidence", "compare", "debiased_ece", "ece", "error_auroc", "f1", "if_calibrated", "intervals",
    "mean_average_precision", "nll", "path", "precision", "precision_recall_curve", "recall", "reliability", "sce",
    "smooth_ece", "summary", "tace", "uce",
]  # fmt: skip

EVALUATE_MODULES = (
    "ece", "smooth_ece", "debiased_ece", "sce", "tace", "brier", "uce", "mean_average_precision", "auroc", "aurc",
    "summary",
)  # fmt: skip


def path(name: str) -> str:
    """Where `evaluate.load` finds the module for a metric."""
    check_choice("metric", name, EVALUATE_MODULES)
    return str(Path(__file__).parents[1] / "integrations" / "evaluate_modules" / name)
