"""Read a class prior off the calibration labels."""

import math

import torch
from torch import Tensor

from .._core.scores import Scores
from ..task.amounts import log_counts

# The odds, in nats, by which "these classes were left out" must beat "these classes are rare".
_BEYOND_LUCK = math.log(100)


def prior_logits(prior: Tensor, multi_label: bool) -> Tensor:
    """What a prior adds to the logits."""
    return prior.logit() if multi_label else prior.log()


def calibration_prior(scores: Scores, class_counts: Tensor | None, as_seen: bool) -> tuple[Tensor, Tensor | None]:
    """The class shares that a fit is aimed at, and which classes the rows leave out, if any.

    Classes that are absent beyond luck were not observed: they get the shares that the others' trend gives
    them. `as_seen` keeps the labels' own shares, noise included, as free biases do.
    """
    seen = scores.label_counts.cpu().double()
    if scores.multi_label:
        rows = scores.labelled_rows.cpu().clamp(min=1)
        return seen.clamp(min=0.5).minimum(rows - 0.5) / rows, None
    trend = None if class_counts is None else log_counts(class_counts)
    shares, evidence = _smoothed(seen, trend, torch.ones_like(seen, dtype=torch.bool))
    present, unobserved = seen > 0, None
    if 1 < present.sum() < len(seen):
        # A class that was left out is not taken to be commoner than any that was seen.
        within = None if trend is None else trend.clamp(max=trend[present].max())
        extended, without = _smoothed(seen, within, present)
        if without - _cost_of_naming(present, trend) > evidence + _BEYOND_LUCK:
            shares, unobserved = extended, ~present
    if as_seen:
        shares = torch.where(present, seen, 0.5 if unobserved is None else shares * seen.sum() / shares[present].sum())
    return shares / shares.sum(), unobserved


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
    powers = torch.zeros(1) if trend is None else torch.linspace(-1.5, 1.5, 25)
    log_means = powers[:, None] * (torch.zeros_like(label_counts) if trend is None else trend)
    means = (log_means - log_means[:, observed].logsumexp(1, keepdim=True)).exp()
    rows = label_counts.sum()
    strengths = observed.sum() * torch.tensor([0.25, 1, 4, 16, 64, 256, 1e7], dtype=torch.float64)
    pseudo = strengths[:, None, None] * means
    log_evidence = ((pseudo + label_counts).lgamma() - pseudo.lgamma()).sum(2)
    log_evidence += (strengths.lgamma() - (strengths + rows).lgamma())[:, None]
    belief = torch.full_like(log_evidence, 1 / log_evidence.numel())
    usual = (powers == 0) | (powers == 1)
    belief[-1, usual] += 9 / int(usual.sum())
    joint = (log_evidence + belief.log()).flatten()
    shares = torch.where(observed, (pseudo + label_counts) / (strengths[:, None, None] + rows), means)
    return joint.softmax(0) @ shares.flatten(0, 1), float(joint.logsumexp(0))
