"""The default method: a scale and a bias per class, shrunk towards trends that the classes share."""

import numpy as np
from torch import Tensor

from .evidence import choose_widths
from .likelihood import Likelihood
from .solver import FIXED, Solver, Widths
from .temperature import fit_temperature
from .trends import basis_of, class_trends

# Nats per row left to gain when the widths are judged again. The last is far below the sampling noise.
_TOLERANCES = (1e-3, 1e-4, 1e-4, 1e-6)
# A needless term costs about one nat over all rows, which is 1% of a summed NLL of 100. Below that sum
# temperature scaling gets the benefit of the doubt, and above it the richer map does.
_EVEN_ODDS_AT_NLL = 100


def fit_auto(likelihood: Likelihood, class_counts: Tensor | None, prior: Tensor) -> np.ndarray:
    """Each class's scale and bias, for data whose class shares are `prior`."""
    scores = likelihood.scores
    scale = 1 / fit_temperature(scores)
    offset, unseen = _label_noise(likelihood, prior)
    trends = class_trends(likelihood, scale, class_counts, prior)
    units = Widths(np.array([trend.width for trend in trends], dtype=float), np.array([scale, 1.0]))
    groups = np.array([trend.group for trend in trends])

    solver = Solver(likelihood, np.stack([np.full(scores.classes, scale), offset], 1), basis_of(trends))
    solver.minimise(Widths(units.shared / 2, units.own * FIXED), _TOLERANCES[0])
    for tolerance in _TOLERANCES[1:]:
        # With the class counts given, a bias is as noisy as the model is confident: the variance of an
        # intercept in a case-control study. It is never noise-free, since the trends do not fit exactly.
        doubt = solver.expansion.curvature[:, 1, 1].sum() * (1 - 1 / scores.classes) / scores.rows
        bias_noise = max(0.1, 1 - doubt * (1 - unseen))
        odds = max(solver.expansion.loss, 1e-9) / _EVEN_ODDS_AT_NLL
        solver.minimise(choose_widths(solver, units, groups, bias_noise, odds), tolerance)
    terms = solver.terms()
    terms[:, 1] -= offset
    return terms


def _label_noise(likelihood: Likelihood, prior: Tensor) -> tuple[np.ndarray, float]:
    """A bias that explains why the labels' counts differ from `prior`, and the prior's unseen share.

    Fitting with it in place keeps the luck of the draw out of the map. It fades as more classes go unseen,
    since it would otherwise tell each row its own label.
    """
    scores = likelihood.scores
    if scores.multi_label:
        return np.zeros(scores.classes), 1.0
    seen = scores.label_counts.double().cpu()
    unseen = float(prior[seen == 0].sum())
    return ((1 - unseen) * seen / (scores.rows * prior) + unseen).log().numpy(), unseen
