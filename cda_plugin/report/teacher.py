"""A teacher beside its student."""

from dataclasses import replace
from typing import Any

from .._core.errors import collected_warnings
from ..calibration import Calibration
from ..calibration.cross_fitting import cross_fitted
from ..calibration.fit import FitOptions, fit
from ..models.classifier import Classifier
from ..models.predict import Timed
from .mixes import named_prior
from .results import Report
from .scoring import Scoring, summary_of


def with_teacher(
    report: Report, student: Timed, teacher: Timed, calibration: Calibration, options: FitOptions, scoring: Scoring
) -> Report:
    """The teacher is calibrated on the student's rows, and aimed at the same prior."""
    rows, options = teacher.predictions, replace(options, target_prior=calibration.prior)
    with collected_warnings():
        if rows.calibration is None:
            logits = cross_fitted(rows.scored, options)
        else:
            logits = fit(rows.calibration, options)(rows.scored.logits)
    theirs = summary_of(scoring.answers(rows, logits, named_prior(calibration)))
    return replace(
        report, models={"teacher": _entry(teacher, theirs), "student": _entry(student, report.views[1].summary)}
    )


def _entry(timed: Timed, summary: dict[str, float]) -> dict[str, Any]:
    model: Classifier = timed.classifier
    parameters = sum(weight.numel() for weight in model.model.parameters())
    return {
        "name": model.name,
        "parameters": parameters,
        "images_per_second": timed.images_per_second,
        "summary": summary,
    }
