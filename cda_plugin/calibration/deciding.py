"""Fit a calibration's decision rules, on logits that stand in for new rows."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .._core.errors import collected_warnings
from ..decisions import Rule, fit_acceptance, fit_shortlist, fit_tag_thresholds
from ..decisions.rules import check_level
from ..task import Predictions
from .cross_fitting import folds_of
from .map import Calibration


@dataclass(frozen=True)
class Levels:
    """What the rules must reach. Without a `precision`, accepted answers reach 0.95 and tags aim at micro-F1."""

    coverage: float = 0.9
    precision: float | None = None
    confidence: float = 0.9

    def __post_init__(self) -> None:
        check_level("coverage", self.coverage)
        check_level("confidence", self.confidence, above=0.5)
        if self.precision is not None:
            check_level("precision", self.precision)


def fit_rules(calibration: Calibration, unseen: Tensor, rows: Predictions, levels: Levels) -> list[Rule]:
    """Every rule that serves the task. `unseen` holds the rows' cross-fitted logits. A repeat is no new evidence."""
    unseen, labels = (each if rows.distinct is None else each[rows.distinct] for each in (unseen, rows.labels))
    moved_to = None if calibration.prior_source == "calibration" else calibration.prior
    given: dict[str, Any] = {"logits": unseen, "labels": labels, "target_prior": moved_to}
    if calibration.multi_label:
        return [fit_tag_thresholds(**given, precision=levels.precision)] if (labels == 1).any() else []
    return [
        fit_shortlist(logits=unseen, labels=labels, coverage=levels.coverage, target_prior=calibration.prior),
        fit_acceptance(**given, precision=levels.precision or 0.95, confidence=levels.confidence),
    ]


def rules_without_each_row(
    calibration: Calibration, unseen: Tensor, rows: Predictions, levels: Levels
) -> dict[str, Rule]:
    """Rules with a row of thresholds for each of these rows, from the other folds, so that they can be scored here."""
    folds = folds_of(rows).cpu()
    with collected_warnings():
        fits = [
            {rule.name: rule for rule in fit_rules(calibration, unseen[others], rows.take(others), levels)}
            for others in (folds != fold for fold in folds.unique())
        ]
    return {
        name: replace(rule, thresholds=torch.stack([each[name].thresholds for each in fits])[folds])
        for name, rule in calibration.rules.items()
        if all(name in each for each in fits)
    }
