"""Fit a calibration to held-out logits."""

import math
from typing import Literal

import torch

from ..checks import checked_scores
from ..counts import checked_counts
from ..errors import InputError, check_choice, listed
from ..scores import MASKED, Scores
from ..tensors import ArrayLike
from .likelihood import Likelihood
from .map import Calibration
from .methods import METHODS, Problem, calibration_prior, usable_methods
from .priors import Prior, checked_prior

# A class whose fitted scale is not positive gets this share of the largest, so its temperature is finite.
_SMALLEST_SCALE = 1e-4


def fit_calibration(
    logits: ArrayLike,
    labels: ArrayLike,
    class_counts: ArrayLike = None,
    method: str = "auto",
    target_prior: Prior = None,
    multi_label: bool = False,
    *,
    gamma: float | Literal["fit"] = 0.1,
    center: bool = True,
) -> Calibration:
    """Fit `z -> centre(z) / temperature + bias` to logits that the model was not trained on.

    Args:
        logits: Shape (rows, classes), on any device. A single column is a sigmoid.
        labels: Class ids, or multi-hot rows with `multi_label=True`. Rows labelled -100 are left out.
        class_counts: Training examples per class, if known.
        method: "auto", "ts", "cda-ts", "logit-adjust", "bcts" or "vector".
        target_prior: The class shares in deployment: None (as in these rows), "uniform", or a vector.
        gamma: For "cda-ts", the weight of class frequency in the temperature, or "fit".
        center: False gives the paper's literal formula, which depends on the logits' offset.

    >>> calibration = fit_calibration([[2.0, 0.0]] * 4, [0, 0, 0, 1], method="ts")
    >>> round(float(calibration.temperature[0]), 4)
    1.8205
    """
    scores = checked_scores(logits, None, labels, multi_label)
    check_options(scores.classes, scores.multi_label, class_counts, method, target_prior, gamma)
    _check_labels_possible(scores)
    counts = None if class_counts is None else checked_counts(class_counts, scores.classes)
    likelihood = Likelihood(scores, center and not scores.multi_label)
    prior = calibration_prior(method, likelihood, counts)
    with torch.autocast(scores.device.type, enabled=False):
        scale, bias = torch.from_numpy(METHODS[method](Problem(likelihood, counts, prior, gamma))).T
    calibration = Calibration(
        1 / scale.clamp(min=_SMALLEST_SCALE * scale.abs().max()).to(scores.device),
        bias,
        method=method,
        center=likelihood.center,
        multi_label=scores.multi_label,
        prior=prior,
        class_counts=counts,
        label_counts=scores.label_counts,
    )
    return calibration if target_prior is None else calibration.with_prior(target_prior)


def check_options(
    classes: int, multi_label: bool, class_counts: ArrayLike, method: str, target_prior: Prior, gamma: object
) -> None:
    """Everything about a fit that can be refused before any logits exist."""
    check_choice("method", method, METHODS)
    if method not in (usable := usable_methods(multi_label, has_counts=True)):
        raise InputError(f"Method {method!r} needs a softmax. For a multi-label model use {listed(usable)}.")
    if class_counts is not None:
        checked_counts(class_counts, classes)
    elif method not in usable_methods(multi_label, has_counts=False):
        raise InputError(
            f"Method {method!r} needs class_counts, the training examples per class, but it is None. "
            "Pass them (--class-counts), or use method 'auto'."
        )
    if target_prior is not None:
        checked_prior(target_prior, classes, multi_label)
    if gamma != "fit" and not (isinstance(gamma, int | float) and math.isfinite(gamma)):
        raise InputError(f"gamma is {gamma!r}. Pass a finite number, or 'fit'.")


def _check_labels_possible(scores: Scores) -> None:
    if scores.multi_label:
        chunks = scores.chunks() if scores.has_masks else ()
        impossible = any(((chunk <= MASKED) & scores.labels[rows].bool()).any() for rows, chunk in chunks)
    else:
        impossible = bool((scores.at(scores.labels) <= MASKED).any())
    if impossible:
        raise InputError(
            "logits holds -inf for a row's own label, which no calibration can repair. "
            "Mask only wrong classes, or label that row -100."
        )
