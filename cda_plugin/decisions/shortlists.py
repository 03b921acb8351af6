"""Conformal sets whose coverage holds for rare classes too."""

import math
from typing import Literal

import torch
from torch import Tensor

from .._core.errors import InputError, check_choice, warn
from .._core.kernels import argsort
from .._core.tensors import ArrayLike
from ..task.arrays import softmax_scores, task_of
from ..task.priors import NO_SHARE, Prior, checked_prior
from .rules import NEVER, ROUNDING, Shortlist, check_level, classes_left_out


def fit_shortlist(
    *,
    logits: ArrayLike = None,
    probs: ArrayLike = None,
    labels: ArrayLike,
    coverage: float = 0.9,
    target_prior: Prior = None,
    over: Literal["classes", "rows"] = "classes",
) -> Shortlist:
    """A rule that lists few classes for each row, and the true one with probability `coverage`.

    Class `c` is listed where `p_c / prior_c >= q`. `q` is a quantile of that ratio for the rows' own labels, with
    each class's rows weighing the same in total.

    Args:
        logits, probs: Calibrated scores of rows that the calibration did not see, such as `cross_fit` gives.
        target_prior: The one that the calibration was aimed at. None means the class mix of these rows.
        over: "classes" covers on average over the classes that have rows. "rows" is the plain guarantee, which
            lets common classes make up for rare ones, and ranks by `p_c`.

    >>> probs = [[0.9, 0.1], [0.6, 0.4], [0.3, 0.7], [0.8, 0.2]]
    >>> shortlist = fit_shortlist(probs=probs, labels=[0, 0, 1, 1], coverage=0.5)
    >>> shortlist(probs=[[0.9, 0.1], [0.7, 0.3]]).tolist()
    [[True, False], [True, True]]
    """
    check_level("coverage", coverage)
    check_choice("over", over, ["classes", "rows"])
    scores = softmax_scores(logits, probs, labels, "A shortlist")
    counts, own = scores.label_counts.cpu().double(), scores.probability_of(scores.labels).cpu().double()
    prior = checked_prior(counts.clamp(min=0.5) if target_prior is None else target_prior, task_of(scores))
    listable = prior > 2 * NO_SHARE
    counts, used = counts * listable, listable[scores.labels.cpu()]
    own, classes = own[used], scores.labels.cpu()[used]
    if not len(own):
        raise InputError("target_prior gives no share to any class that has rows. Check its order.")
    miss, left_out = 1 - coverage, classes_left_out(counts, prior) if over == "classes" else {}
    if over == "rows":
        prior, quantile = torch.ones_like(prior), lower_quantile(own, miss)
        needed = f"{rows_needed(miss):,} rows" if len(own) < rows_needed(miss) else None
    else:
        with_rows = int((counts > 0).sum())
        weights = 1 / (with_rows * counts[classes])
        quantile = _weighted_quantile(own / prior[classes], weights, miss - float(weights.max()) - 1e-12)
        each = math.floor(1 / (with_rows * miss) + 1e-9) + 1
        needed = f"{each:,} rows of each class" if counts[classes].min() < each else None
    if needed:
        warn(f"Only shortlists of every class can promise {coverage:.4g} coverage from these rows. It takes {needed}.")
    thresholds = (quantile * (1 - ROUNDING) * prior).where(listable, NEVER).float()
    return Shortlist(thresholds, {"coverage": float(coverage), "over": over} | left_out, names=scores.names)


def lower_quantile(values: Tensor, miss: float) -> float:
    """What a new value of the same kind falls below with probability `miss` at most; 0 if there are too few."""
    rank = math.floor(miss * (len(values) + 1) + 1e-9)
    return float(values.kthvalue(min(rank, len(values))).values) if rank and len(values) else 0.0


def rows_needed(miss: float) -> int:
    return math.ceil(1 / miss - 1 - 1e-9)


def _weighted_quantile(values: Tensor, weights: Tensor, level: float) -> float:
    """The first value at which the running weight passes `level`."""
    order = argsort(values)
    return float(values[order[(weights[order].cumsum(0) <= level).sum()]]) if level > 0 else 0.0
