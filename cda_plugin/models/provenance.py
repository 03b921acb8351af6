"""Decide whether saved logits are a classifier's raw ones."""

from dataclasses import replace

import torch

from .._core.errors import InputError
from ..calibration import Calibration
from ..metrics import nll
from ..task import HeldOut, Predictions
from .classifier import Classifier


def attributed(
    saved: HeldOut[Predictions], classifier: Classifier, earlier: Calibration | None
) -> HeldOut[Predictions]:
    """The same rows, marked as this classifier's. `earlier` is the calibration that it was exported with."""
    stated = saved.scored.fingerprint
    if stated not in (None, classifier.fingerprint):
        raise InputError(
            f"{saved.name} was made by other weights than those of {classifier.name}. "
            "Pass the model that made it, or run this one on the images with --dataset."
        )
    if stated is None and earlier is not None and not _was_fitted_on(earlier, saved.parts[0]):
        raise InputError(
            f"{classifier.name} is calibrated already, and {saved.name} does not say whether its logits are from "
            "before or after that. Pass the uncalibrated model with its own logits, or use --dataset."
        )
    return saved.map(lambda rows: replace(rows, fingerprint=classifier.fingerprint))


def _was_fitted_on(calibration: Calibration, rows: Predictions) -> bool:
    if calibration.fitted_rows is not None:
        return bool(rows.among(calibration.fitted_rows).any())
    # Format version 1 records no rows, only their labels' counts. Applied twice, a calibration does harm.
    counts, labelled = calibration.label_counts, {"labels": rows.labels, "multi_label": rows.task.multi_label}
    if counts is None or not torch.equal(counts, rows.scores.label_counts.float()):
        return False
    as_fitted = (
        calibration
        if calibration.prior_source == "calibration"
        else calibration.with_prior(counts.clamp(min=0.5) / (len(rows.labels) + 1))
    )
    return nll(logits=as_fitted(rows.logits), **labelled) <= nll(logits=rows.logits, **labelled)  # type: ignore[arg-type]
