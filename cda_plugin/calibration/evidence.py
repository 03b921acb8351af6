"""How wide the priors should be, by marginal likelihood under a Gaussian approximation of the NLL.

Each width is its posterior mean over a log grid, which moves smoothly with the data, where the single best
width would chase the noise of a small calibration set. One more hypothesis competes with the whole grid:
that every width is zero, so that the map stays where it started.
"""

from itertools import product

import numpy as np

from .likelihood import Expansion
from .solver import FIXED, Arrow, Solver, Widths, times

# Each class's own scale (relative to the common one), its own bias (nats), and the scale's pivot (as a
# share of the way from zero to the logits that decide predictions), and the power of a class's rarity
# that widens its own scale.
_OWN_GRID = np.array(list(product(0.01 * 2.0 ** np.arange(7), 0.03 * 2.0 ** np.arange(8), [0, 0.5, 1], [0, 0.25, 0.5])))
_HALF_CAUCHY_SCALES = np.array([0.1, 0.5])
# Taken off the evidence of the most telling class, so that one mislabelled row cannot free every class.
_DISCOUNTED_NATS = 30
_SHARED_LEVELS = np.array([0.03, 0.1, 0.3, 1.0])


def posterior_mean(values: np.ndarray, log_evidence: np.ndarray, belief: np.ndarray) -> tuple[np.ndarray, float]:
    """The posterior mean of `values`, and the log of their evidence averaged over the prior `belief`."""
    peak = log_evidence.max()
    weights = np.exp(log_evidence - peak) * belief / belief.sum()
    return weights @ values / weights.sum(), float(peak + np.log(weights.sum()))


def choose_widths(
    solver: Solver, units: Widths, groups: np.ndarray, bias_noise: float = 1, prior_odds: float = 1
) -> Widths:
    """Widths for the solver's terms, judged from where it stands.

    Args:
        units: What a width of 1 means for each term. Its `leeway` is each class's rarity.
        groups: Shared terms with the same number share a width. Those marked -1 are on or off.
        bias_noise: The variance of a bias's gradient, relative to its curvature.
        prior_odds: The odds that any term is needed, before the data are seen.
    """
    shared, own = solver.split(solver.point)
    curvature = solver.expansion.curvature
    own_pull = times(curvature, own) - _tempered_gradient(solver.expansion)

    grid = _OWN_GRID * [*units.own, curvature[:, 0, 1].sum() / (curvature[:, 1, 1].sum() + 1e-9), 1]
    ratios = _OWN_GRID[:, :2] / _HALF_CAUCHY_SCALES
    parts = np.array_split(grid, min(len(grid), 1 + len(grid) * len(own) // 50_000))  # each fits the cache
    evidence = np.concatenate([_own_evidence(own_pull, curvature, part, units.leeway, bias_noise) for part in parts])
    (*own_widths, pivot, power), own_odds = posterior_mean(grid, evidence, (ratios / (1 + ratios**2)).prod(1))
    # The NLL overstates a bias's noise, and a wider prior shrinks it by the right amount.
    widths = Widths(units.shared, np.array(own_widths) / [1, np.sqrt(bias_noise)], pivot, units.leeway**power)

    levels = np.array(list(product(_SHARED_LEVELS, repeat=groups.max() + 1)))
    grid = units.shared * np.where(groups < 0, 1, np.vstack([0 * levels[0], levels])[:, groups])
    pull = (own_pull + times(curvature, solver.basis @ shared)).ravel()
    evidence = _shared_evidence(pull, Arrow.of(curvature, solver.basis, widths), solver.basis, grid)
    shared_widths, shared_odds = posterior_mean(grid[1:], evidence[1:] - evidence[0], np.ones(len(levels)))

    log_odds = own_odds + shared_odds + np.log(prior_odds)
    belief = (1 + np.tanh(log_odds / 2)) / 2
    return Widths(np.maximum(belief * shared_widths, FIXED), max(belief, FIXED) * widths.own, pivot, widths.leeway)


def _tempered_gradient(expansion: Expansion) -> np.ndarray:
    """The gradient, scaled so that a class's surplus of rows counts as its Poisson deviance does.

    The Gaussian approximation would take one row that had a chance of 1 in 200 for 100 nats of evidence.
    """
    surplus = np.maximum(-expansion.gradient[:, 1] / (expansion.curvature[:, 1, 1] + 1e-9), 1e-3)
    deviance = 2 * ((1 + surplus) * np.log1p(surplus) - surplus)
    return expansion.gradient * (np.sqrt(deviance) / surplus)[:, None]


def _own_evidence(
    pull: np.ndarray, curvature: np.ndarray, grid: np.ndarray, rarity: np.ndarray | float, bias_noise: float
) -> np.ndarray:
    """Log evidence for each row of the grid, against no own terms, from each class's pull on its two."""
    bias_info = curvature[:, 1, 1] + 1e-9
    # Around this logit a class's scale and bias are measured independently.
    centre = curvature[:, 0, 1] / bias_info
    scale_info = np.maximum(curvature[:, 0, 0] - centre**2 * bias_info, 1e-4 * curvature[:, 0, 0] + 1e-12)
    bias_info = bias_info / bias_noise
    scale_z = (pull[:, 0] - centre * pull[:, 1]) / np.sqrt(scale_info)
    bias_z = pull[:, 1] / (bias_noise * np.sqrt(bias_info))
    # The covariance of the two z-scores, for each row of the grid and each class.
    scale_var, bias_var = grid.T[:2, :, None] ** 2
    scale_var = scale_var * np.exp(2 * grid[:, 3:] * np.log(rarity))
    lever = centre - grid[:, 2:3]
    first = 1 + scale_var * scale_info
    second = 1 + (bias_var + scale_var * lever**2) * bias_info
    both = scale_var * lever * np.sqrt(scale_info * bias_info)
    determinant = first * second - both**2
    distance = (second * scale_z**2 - 2 * both * scale_z * bias_z + first * bias_z**2) / determinant
    by_class = (scale_z**2 + bias_z**2 - distance - np.log(determinant)) / 2
    return by_class.sum(1) - by_class.max(1).clip(0, _DISCOUNTED_NATS)


def _shared_evidence(pull: np.ndarray, arrow: Arrow, basis: np.ndarray, grid: np.ndarray) -> np.ndarray:
    whitened_pull = grid * (pull @ (basis.reshape(len(pull), -1) - arrow.coupling))
    precision = arrow.shared_curvature * grid[:, :, None] * grid[:, None, :] + np.eye(grid.shape[1])
    mean = np.linalg.solve(precision, whitened_pull[:, :, None])[:, :, 0]
    return ((mean * whitened_pull).sum(1) - np.linalg.slogdet(precision)[1]) / 2
