"""One weight for each candidate, from its scores on rows that it has not seen."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .targets import Targets

RIDGE = 16
"""A candidate whose scores spread by one nat is held towards 0 as firmly as by this many rows."""
STANDARD_ERRORS = 1
"""The gain, in its own standard errors, at or below which the matrix is left out."""


class Fold(NamedTuple):
    """The per-class map's logits on some rows, and each candidate's scores: (candidates, rows, classes)."""

    start: Tensor
    scores: Tensor
    targets: Targets

    def logits(self, weights: np.ndarray) -> Tensor:
        return self.start + torch.tensordot(torch.from_numpy(weights).to(self.start), self.scores, 1)


def stacking_weights(folds: list[Fold]) -> np.ndarray:
    """The weights that minimise the NLL, shrunk towards 0 as far as their gain could be luck.

    The last candidate is the per-class map itself, and may be turned down. No other is ever subtracted.
    """
    weights = np.zeros(len(folds[0].scores))
    before, gradients, curvature = _expand(folds, weights)
    ridge = np.diag(RIDGE * np.diag(curvature) / len(before) + 1e-6)
    losses = before
    for _ in range(20):
        gradient = gradients.sum(1) + ridge @ weights
        step = _within_bounds(curvature + ridge, (curvature + ridge) @ weights - gradient) - weights
        value = losses.sum() + weights @ ridge @ weights / 2
        while -gradient @ step > 0.05 + 1e-4 * (before.sum() - value):
            trial = _expand(folds, weights + step)
            if trial[0].sum() + (weights + step) @ ridge @ (weights + step) / 2 < value:
                weights, (losses, gradients, curvature) = weights + step, trial
                break
            step /= 2
        else:
            break
    used, gains = np.ix_(weights != 0, weights != 0), before - losses
    # The weights were fitted on these rows too. Takeuchi's criterion says how much that flatters them.
    optimism = np.trace(np.linalg.solve((curvature + ridge)[used], (gradients @ gradients.T)[used]))
    gain = gains.sum() - max(optimism, np.count_nonzero(weights))
    # Rows that are all right show no spread, so the variance that theory gives a likelihood ratio is its floor.
    variance = max(len(gains) * gains.var(), 2 * gain)
    return weights * max(0, 1 - (STANDARD_ERRORS**2 * variance / gain**2) ** 2) if gain > 0 else 0 * weights


def _expand(folds: list[Fold], weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's loss and gradient, and the Hessian of their sum."""
    losses, gradients, curvatures = [], [], []
    for fold in folds:
        probs = fold.targets.probabilities(logits := fold.logits(weights))
        losses.append(fold.targets.losses(logits))
        gradients.append((fold.scores * fold.targets.residuals(probs)).sum(2))
        curvatures.append(fold.targets.curvature(probs, fold.scores))
    joined = torch.cat(losses), torch.cat(gradients, 1), torch.stack(curvatures).sum(0)
    loss, gradient, curvature = (part.cpu().double().numpy() for part in joined)
    return loss, gradient, curvature


def _within_bounds(curvature: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """The minimum of a quadratic, dropping the most negative weight but the last until none is left."""
    free = np.ones(len(pull), dtype=bool)
    while True:
        weights = np.zeros(len(pull))
        weights[free] = np.linalg.solve(curvature[np.ix_(free, free)], pull[free])
        if (weights[:-1] >= 0).all():
            return weights
        free[(weights * np.sqrt(np.diag(curvature)))[:-1].argmin()] = False
