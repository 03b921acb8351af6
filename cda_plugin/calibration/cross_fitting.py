"""Calibrate each row with a map that was fitted without it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.errors import InputError, collected_warnings
from .._core.kernels import first_rows
from .._core.tensors import ArrayLike, working_dtype
from ..task import Predictions
from ..task.arrays import given_predictions
from ..task.priors import Prior
from .fit import FitOptions, fit_with_weights
from .folds import even_folds
from .repeats import grouped


def cross_fitted(predictions: Predictions, options: FitOptions, weights: list[float] | None = None) -> Tensor:
    """With the `weights` of the fit on all rows it is six times faster, and fit for rules but not for scores."""
    predictions, options = grouped(predictions), options.for_task(predictions.task)
    logits, folds = predictions.logits, folds_of(predictions)
    if not folds.any():
        raise InputError(
            "There is one labelled row, or only repeats of one, so none is left to fit on without it. Add rows."
        )
    calibrated = torch.empty(logits.shape, dtype=working_dtype(logits), device=logits.device)
    with collected_warnings():  # the fit on all rows gives those that matter
        for fold in range(int(folds.max()) + 1):
            others = predictions.take((folds != fold).nonzero()[:, 0].cpu())
            calibrated[folds == fold] = fit_with_weights(others, options, weights)[0](logits[folds == fold])
    return calibrated


def folds_of(predictions: Predictions) -> Tensor:
    """Each row's fold, which it shares with any that it repeats. Rows without a label are in the first."""
    if predictions.groups is not None and predictions.distinct is not None:
        return folds_of(predictions.take(predictions.distinct))[first_rows(predictions.groups)[1]]
    scores = predictions.scores
    labels = scores.labels[:, 0] if scores.classes == 1 else scores.labels
    folds = torch.zeros(len(scores.values), dtype=torch.long, device=scores.device)
    folds[... if scores.kept is None else scores.kept] = even_folds(labels)
    return folds


def cross_fit(
    logits: ArrayLike,
    labels: ArrayLike,
    class_counts: ArrayLike = None,
    method: str = "auto",
    target_prior: Prior = None,
    multi_label: bool = False,
    *,
    class_names: Sequence[str] | None = None,
    **options: Any,
) -> Tensor:
    """Calibrated logits for every row, each from a fit on the four fifths of the rows that it is not among.

    They stand in for new rows: score a method on them, or fit a decision rule, and then fit the calibration
    itself on all rows. The arguments are those of `fit_calibration`.

    >>> cross_fit([[2.0, 0.0]] * 10, [0] * 5 + [1] * 5, method="bcts").softmax(1)[0].round(decimals=2).tolist()
    [0.5, 0.5]
    """
    predictions = given_predictions(logits, labels, multi_label, class_names, class_counts)
    return cross_fitted(predictions, FitOptions(class_counts, method, target_prior, **options))
