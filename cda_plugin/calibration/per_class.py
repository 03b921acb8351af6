"""The per-class map: a scale and a bias per class, shrunk towards trends that the classes share."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..task.amounts import log_counts
from .evidence import choose_widths
from .likelihood import Likelihood
from .solver import FIXED, Solver, Widths
from .temperature import search_temperature, warn_of
from .trends import SCALE, basis_of, class_trends

# Nats per row left to gain when the widths are judged again. The last is far below the sampling noise.
_TOLERANCES = (1e-3, 1e-4, 1e-4, 1e-6)
# A needless term costs about one nat over all rows, which is 1% of a summed NLL of 100. Below that sum
# temperature scaling gets the benefit of the doubt, and above it the richer map does.
_EVEN_ODDS_AT_NLL = 100
_DECISIVE_NATS = 10
# The evidence judges each class with the others held fixed. Under a softmax, rival classes have by then
# absorbed part of its departure from the trends, so its own widths come out too narrow.
_RIVALRY = 1.5
_ROWS_FOR_TRENDS = 1000
_SKEWED_NATS, _BALANCED_NATS = 0.5, 2


def fit_per_class(likelihood: Likelihood, class_counts: Tensor | None, prior: Tensor) -> np.ndarray:
    """Each class's scale and bias, for data whose class shares are `prior`."""
    scores = likelihood.scores
    offset, unseen = _label_noise(likelihood, prior)

    sizes = np.zeros(1) if class_counts is None or scores.multi_label else log_counts(class_counts).numpy()
    rarity = np.exp(sizes.mean() - sizes)

    def started_at(scale: float) -> tuple[Solver, Widths, np.ndarray]:
        trends = class_trends(likelihood, scale, class_counts, prior)
        units = Widths(np.array([trend.width for trend in trends], dtype=float), np.array([scale, 1.0]), leeway=rarity)
        start = _with_missing_prior(likelihood, np.stack([np.full(scores.classes, scale), offset], 1), prior)
        solver = _trends_fitted(likelihood, start, basis_of(trends), Widths(units.shared / 2, units.own * FIXED))
        return solver, units, np.array([trend.group for trend in trends])

    temperature, problem = search_temperature(scores, wary=True)
    solver, units, groups = started_at(1 / temperature)
    if scale := _much_sharper_scale(solver, units):
        solver, units, groups = started_at(scale)
    else:
        warn_of(problem)
    for tolerance in _TOLERANCES[1:]:
        # With the class counts given, a bias is as noisy as the model is confident: the variance of an
        # intercept in a case-control study. It is never noise-free, since the trends do not fit exactly.
        doubt = solver.expansion.curvature[:, 1, 1].sum() * (1 - 1 / scores.classes) / scores.rows
        bias_noise = max(0.1, 1 - doubt * (1 - unseen))
        odds = max(solver.expansion.loss, 1e-9) / _EVEN_ODDS_AT_NLL
        widths = choose_widths(solver, units, groups, bias_noise, odds)
        solver.minimise(widths if scores.multi_label else replace(widths, own=widths.own * _RIVALRY), tolerance)
    terms = solver.terms()
    terms[:, 1] -= offset
    return terms


def _with_missing_prior(likelihood: Likelihood, start: np.ndarray, prior: Tensor) -> np.ndarray:
    """`start`, with half or all of the log prior added if the model lacks it, as a balanced model does.

    Few rows can show that long before they can measure a trend. A move to the uniform prior would otherwise
    balance the model twice.
    """
    shift = prior.log().numpy()
    if likelihood.scores.multi_label or likelihood.scores.rows >= _ROWS_FOR_TRENDS or np.ptp(shift) < _SKEWED_NATS:
        return start
    starts = {share: start + np.outer(shift - shift.mean(), [0, share]) for share in (0, 0.5, 1)}
    return starts[min(starts, key=lambda share: likelihood.expand(starts[share]).loss + share * _BALANCED_NATS)]


def _trends_fitted(likelihood: Likelihood, start: np.ndarray, basis: np.ndarray, widths: Widths) -> Solver:
    """Trends are few, so a sample of many rows brings them most of the way."""
    sample, point = likelihood.scores.sample(), None
    if sample is not None and sample.rows >= _ROWS_FOR_TRENDS:
        point = _trends_fitted(replace(likelihood, scores=sample), start, basis, widths).point
    solver = Solver(likelihood, start, basis, point)
    solver.minimise(widths, _TOLERANCES[0])
    return solver


def _much_sharper_scale(solver: Solver, units: Widths) -> float | None:
    """A better start, where a large bias made temperature scaling flatten the logits.

    Every width is relative to the starting scale, so a start that is far too low would hold the fit back.
    """
    # All but the own scales and the trends of the scale; the common scale is the first trend.
    free = ~solver.basis[:, SCALE].any(0) | (np.arange(len(units.shared)) == 0)
    loose = Widths(units.shared * np.where(free, 1e3, 0.5), units.own * FIXED)
    step, promised = solver.proposal(loose)
    if solver.point[0] + step[0] < 1 or promised / 2 < _DECISIVE_NATS:
        return None
    pilot = Solver(solver.likelihood, solver.terms(), solver.basis)
    scale = float(pilot.minimise(loose, _TOLERANCES[0])[:, SCALE].mean())
    # With next to no loss left the rows are separable, and say nothing of the scale.
    return scale if pilot.expansion.loss > _DECISIVE_NATS and scale > units.own[SCALE] else None


def _label_noise(likelihood: Likelihood, prior: Tensor) -> tuple[np.ndarray, float]:
    """A bias that explains why the labels' counts differ from `prior`, and the prior's unseen share.

    Fitting with it in place keeps the luck of the draw out of the map. It fades as more classes go unseen,
    since it would otherwise tell each row its own label.
    """
    scores = likelihood.scores
    if scores.multi_label:
        return np.zeros(scores.classes), 1.0
    seen = scores.label_counts.double().cpu()
    observed = torch.ones_like(seen, dtype=torch.bool) if likelihood.unobserved is None else ~likelihood.unobserved
    prior = prior / prior[observed].sum()
    unseen = float(prior[observed & (seen == 0)].sum())
    return ((1 - unseen) * seen / (scores.rows * prior) + unseen).where(observed, 1).log().numpy(), unseen
