"""Read a class prior off the calibration labels."""

import math

import numpy as np
import torch
from torch import Tensor

from .._core.scores import Scores
from ..task.amounts import log_counts
from .evidence import posterior_mean
from .rates import seen_rates

# The odds, in nats, by which "these classes were left out" must beat "these classes are rare".
_BEYOND_LUCK = math.log(100)
_POWERS, _STRENGTHS = np.linspace(-1.5, 1.5, 25), np.array([0.25, 1, 4, 16, 64, 256, 1e7])


def calibration_prior(scores: Scores, class_counts: Tensor | None, as_seen: bool) -> tuple[Tensor, Tensor | None]:
    """The class shares that a fit is aimed at, and which classes the rows leave out, if any.

    Classes that are absent beyond luck were not observed: they get the shares that the others' trend gives
    them. `as_seen` keeps the labels' own shares, noise included, as free biases do.
    """
    if scores.multi_label:
        return seen_rates(scores, class_counts)
    seen, trend = scores.label_counts.cpu().double(), None if class_counts is None else log_counts(class_counts)
    present, unobserved = seen > 0, None
    if has_one_outcome(scores):  # no bias can be fitted, so the model stays meant for its training rows
        return (torch.zeros_like(seen) if trend is None else trend).softmax(0), ~present
    shares, evidence = _smoothed(seen, trend, torch.ones_like(seen, dtype=torch.bool))
    if not present.all():
        # A class that was left out is not taken to be commoner than any that was seen.
        within = None if trend is None else trend.clamp(max=trend[present].max())
        extended, without = _smoothed(seen, within, present)
        if without - _cost_of_naming(present, trend) > evidence + _BEYOND_LUCK:
            shares, unobserved = extended, ~present
    if as_seen:
        shares = torch.where(present, seen, 0.5 if unobserved is None else shares * seen.sum() / shares[present].sum())
    return shares / shares.sum(), unobserved


def unused_classes(scores: Scores, unobserved: Tensor | None, class_counts: Tensor | None) -> Tensor:
    """Those of a softmax that training left out too, such as 0 where ids count from 1. No trend speaks for them."""
    if scores.multi_label or unobserved is None or class_counts is None:
        return torch.tensor(False)
    return unobserved & (class_counts.cpu() == 0)


def has_one_outcome(scores: Scores) -> bool:
    """Whether all rows are of one class, or all tags absent or all present. Such rows say nothing of a bias."""
    if scores.multi_label:
        return int(scores.label_counts.sum()) in (0, int(scores.labelled_rows.sum()))
    return int(scores.label_counts.count_nonzero()) == 1


def _cost_of_naming(present: Tensor, trend: Tensor | None) -> float:
    """The nats that it takes to say which classes were left out: the rarest few, the commonest few, or any."""
    classes, absent = len(present), int((~present).sum())
    if trend is not None and trend.max() > trend.min():
        ours, theirs = trend[present], trend[~present]
        if theirs.max() <= ours.min() or theirs.min() >= ours.max():
            return math.log(2 * classes)
    return math.lgamma(classes + 2) - math.lgamma(absent + 1) - math.lgamma(classes - absent + 1)


def _smoothed(label_counts: Tensor, trend: Tensor | None, observed: Tensor) -> tuple[Tensor, float]:
    """The class shares behind the labels, without their sampling noise, and the log evidence of the labels.

    The `observed` classes' labels are Dirichlet-multinomial around `class_counts ** power`. The result averages
    over the power and the concentration. Nine tenths of the prior belief lie on exactly balanced, or like the
    training set.
    """
    seen, counted = label_counts.numpy(), observed.numpy()
    powers = np.zeros(1) if trend is None else _POWERS
    means = np.exp(powers[:, None] * (np.zeros_like(seen) if trend is None else (trend - trend.mean()).numpy()))
    means /= means[:, counted].sum(1, keepdims=True)
    rows, strengths = seen.sum(), counted.sum() * _STRENGTHS[:, None, None]
    pseudo = strengths * means
    log_evidence = _log_rising(pseudo, seen).sum(2) - _log_rising(strengths, rows)[:, 0]
    belief = np.full_like(log_evidence, 1 / log_evidence.size)
    usual = (powers == 0) | (powers == 1)
    belief[-1, usual] += 9 / usual.sum()
    shares = np.where(counted, (pseudo + seen) / (strengths + rows), means)
    mean, evidence = posterior_mean(shares.reshape(-1, len(seen)), log_evidence.ravel(), belief.ravel())
    return torch.from_numpy(mean), evidence


def _log_rising(start: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The log of `start * (start + 1) * ...`, over so many `steps`."""
    return (torch.from_numpy(start + steps).lgamma_() - torch.from_numpy(start).lgamma()).numpy()
