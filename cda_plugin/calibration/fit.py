"""Fit a calibration to held-out logits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from .._core.errors import InputError, check_choice, listed, warn
from .._core.masks import MASKED
from .._core.scores import Scores
from .._core.tensors import ArrayLike, without_autocast, without_bookkeeping, working_dtype
from ..task import Predictions, Task
from ..task.amounts import checked_counts, keyed_amounts
from ..task.arrays import given_predictions
from ..task.priors import NO_SHARE, Prior, check_prior_name, checked_prior
from .likelihood import Likelihood
from .map import Calibration
from .methods import METHODS, Problem, ts, usable_methods
from .mixing import with_mixing
from .priors import calibration_prior
from .rates import ENOUGH_POSITIVES, with_fitted_rates
from .repeats import grouped
from .screening import Screened

# A class whose fitted scale is not positive gets this share of the largest, so its temperature is finite.
_SMALLEST_SCALE = 1e-4


@dataclass(frozen=True, eq=False)
class FitOptions:
    """The arguments of `fit_calibration` that are not rows. What is wrong for any task is refused at once."""

    class_counts: ArrayLike = None
    method: str = "auto"
    target_prior: Prior = None
    gamma: float | Literal["fit"] = 0.1
    center: bool = True

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        if self.class_counts is None and METHODS[self.method].needs_counts:
            raise InputError(
                f"Method {self.method!r} needs class_counts, the training examples per class, but it is None. "
                "Pass them (--class-counts), or use method 'auto'."
            )
        if self.class_counts is not None:
            keyed_amounts(self.class_counts, "class_counts")
        check_prior_name(self.target_prior)
        if self.gamma != "fit" and not (isinstance(self.gamma, int | float) and math.isfinite(self.gamma)):
            raise InputError(f"gamma is {self.gamma!r}. Pass a finite number, or 'fit'.")

    def for_task(self, task: Task) -> "FitOptions":
        """The same with counts in the task's order, or an error. It needs no logits, so it can come first."""
        if self.method not in (usable := usable_methods(bool(task.multi_label), has_counts=True)):
            raise InputError(f"Method {self.method!r} needs a softmax. For a multi-label model use {listed(usable)}.")
        if self.target_prior is not None:
            checked_prior(self.target_prior, task)
        return (
            self if self.class_counts is None else replace(self, class_counts=checked_counts(self.class_counts, task))
        )


def fit(predictions: Predictions, options: FitOptions) -> Calibration:
    """The one fit behind the function, the wrapper, the callback and the commands."""
    return fit_with_weights(predictions, options)[0]


def fit_with_weights(
    predictions: Predictions, options: FitOptions, weights: list[float] | None = None
) -> tuple[Calibration, list[float]]:
    """Also the few weights of the matrix's candidates, which a fit on part of the same rows can take over."""
    options = options.for_task(predictions.task)
    if predictions.balanced:
        return _fit_balanced(predictions, options, weights)
    _check_labels_possible(predictions.scores)
    method, counts = METHODS[options.method], options.class_counts
    distinct = grouped(predictions).distinct if method.mixes else None
    scores = (predictions if distinct is None else predictions.take(distinct)).scores
    rows = Screened.of(scores, predictions.task, counts, method)
    calibration = _per_class_map(predictions, rows, options)
    if method.mixes and rows.can_mix:
        with without_autocast(scores.device):
            calibration, weights = with_mixing(calibration, rows.scores, weights)
    if distinct is not None:
        warn(
            f"{predictions.scores.rows - scores.rows:,} of the {predictions.scores.rows:,} calibration rows look like "
            "copies, augmented views or frames of another. One row of each such group was fitted on."
        )
        assert calibration.prior is not None
        change = calibration_prior(predictions.scores, counts, method.follows_labels)[0] / rows.prior
        # More frames without a class are no more evidence that it is rare.
        mix = change.where(scores.label_counts.cpu() > 0, 1) * calibration.prior.cpu()
        calibration = calibration.with_prior(mix.clamp(max=1 - 1e-6), source="calibration")
    if method.has_bias and rows.unused.any():
        assert calibration.prior is not None
        calibration = calibration.with_prior(calibration.prior.cpu().masked_fill(rows.unused, 0), source="calibration")
    aimed = calibration if options.target_prior is None else calibration.with_prior(options.target_prior)
    return aimed, weights or []


def _fit_balanced(
    predictions: Predictions, options: FitOptions, weights: list[float] | None
) -> tuple[Calibration, list[float]]:
    """A fit that few rows guide leaves the bias alone, and a move to another prior would then balance the model twice.

    So it starts from the logits that the model would give for the rows' own class mix.
    """
    logits, prior = predictions.logits, calibration_prior(predictions.scores, options.class_counts, as_seen=False)[0]
    shift = (prior.log() - prior.log().mean()).to(logits.device, working_dtype(logits))
    found, weights = fit_with_weights(replace(predictions, logits=logits + shift, balanced=False), options, weights)
    return found.replace(bias=found.bias + found.linear(shift[None].to(found.bias))[0]), weights


def _per_class_map(predictions: Predictions, rows: Screened, options: FitOptions) -> Calibration:
    method, scores, prior = METHODS[options.method], rows.scores, rows.prior
    likelihood = Likelihood(scores, options.center and not scores.multi_label, rows.unobserved)
    fit_terms = ts if rows.one_outcome and method.has_bias else method.fit
    with without_autocast(scores.device), without_bookkeeping(scores.values):
        scale, bias = fit_terms(Problem(likelihood, options.class_counts, prior, options.gamma)).T
        positive = scale.clip(min=_SMALLEST_SCALE * abs(scale).max())
        if (positive != scale).any():  # the bias makes up for it, so that each class keeps its mean logit
            bias = bias + (scale - positive) * likelihood.mean_logits()
    if rows.one_outcome and not scores.multi_label:  # the temperature flattens the training prior with the rest
        prior = (float(scale.mean()) * prior.log()).softmax(0).clamp(min=NO_SHARE)
    calibration = Calibration(
        1 / positive,
        bias,
        method=method.name,
        center=likelihood.center,
        task=predictions.task,
        prior=prior,
        class_counts=options.class_counts,
        label_counts=predictions.scores.label_counts,
        fitted_rows=predictions.row_ids,
        fingerprint=predictions.fingerprint,
    ).to(predictions.logits.device)
    if not scores.multi_label:
        return calibration
    # Only a map that pools several tags' biases knows more of a rate than that tag's own rows do.
    enough = ENOUGH_POSITIVES if method.has_bias and scores.classes > 1 else 0
    return with_fitted_rates(calibration, scores, math.inf if rows.one_outcome else enough)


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
    class_names: Sequence[str] | None = None,
) -> Calibration:
    """Fit a `Calibration` to logits that the model was not trained on.

    Args:
        logits: Shape (rows, classes), on any device. A single column is a sigmoid.
        labels: Class ids or names, or multi-hot rows with `multi_label=True`. -100 and -1 mean unlabelled.
        class_counts: Training examples per class, if known: in the logits' order, or by id or name.
        method: "auto", or another of the manual's methods, such as "ts" or "cda-ts".
        target_prior: The class shares in deployment: None (as in these rows), "uniform", or like the counts.
        gamma: For "cda-ts", the weight of class frequency in the temperature, or "fit".
        center: False gives the paper's literal formula, which depends on the logits' offset.
        class_names: The name of each column, or a config's `id2label`. A DataFrame of logits brings its own.

    >>> calibration = fit_calibration([[2.0, 0.0]] * 4, [0, 0, 0, 1], method="ts")
    >>> round(float(calibration.temperature[0]), 4)
    1.8205
    """
    options = FitOptions(class_counts, method, target_prior, gamma, center)
    return fit(given_predictions(logits, labels, multi_label, class_names, class_counts), options)


def _check_labels_possible(scores: Scores) -> None:
    if scores.multi_label:
        chunks = scores.chunks() if scores.has_masks else ()
        impossible = any(((chunk <= MASKED) & scores.present(rows)).any() for rows, chunk in chunks)
    else:
        impossible = bool((scores.at(scores.labels) <= MASKED).any())
    if impossible:
        raise InputError(
            "logits holds -inf for a row's own label, which no calibration can repair. "
            "Mask only wrong classes, or label that row -100."
        )
