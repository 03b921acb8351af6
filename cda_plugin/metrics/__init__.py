"""Calibration and ranking metrics. The caller says `logits=` or `probs=`; nothing is guessed."""

from pathlib import Path

from .._core.errors import check_choice
from .bootstrap import Comparison, Interval, compare, intervals
from .curves import PrecisionRecall, Reliability, class_confidence, precision_recall_curve, reliability
from .functions import (
    accuracy,
    average_precision,
    brier,
    ece,
    f1,
    mean_average_precision,
    nll,
    precision,
    recall,
    sce,
    tace,
    uce,
)
from .summaries import summary

__all__ = [
    "Comparison", "Interval", "PrecisionRecall", "Reliability", "accuracy", "average_precision", "brier",
    "class_confidence", "compare", "ece", "f1", "intervals", "mean_average_precision", "nll", "path",
    "precision", "precision_recall_curve", "recall", "reliability", "sce", "summary", "tace", "uce",
]  # fmt: skip

EVALUATE_MODULES = ("ece", "sce", "tace", "brier", "uce", "mean_average_precision", "summary")


def path(name: str) -> str:
    """Where `evaluate.load` finds the module for a metric."""
    check_choice("metric", name, EVALUATE_MODULES)
    return str(Path(__file__).parents[1] / "integrations" / "evaluate_modules" / name)
