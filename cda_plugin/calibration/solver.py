"""The solver behind every method with per-class terms.

A map is `start + basis @ shared + own`: a few terms shared by all classes, and two of each class's own,
each under a zero-mean Gaussian prior. Classes interact weakly, so the curvature is nearly an arrow matrix,
which inverts in O(K). L-BFGS starts from that inverse and learns the rest in a few passes.
"""

from dataclasses import InitVar, dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from .._core.scores import Scores
from .likelihood import Expansion

# Nats per row that another step would gain: about the rounding error of float32.
CONVERGED = 1e-8
FIXED = 1e-9
"""A prior width that holds a term at zero."""


class Objective(Protocol):
    @property
    def scores(self) -> Scores: ...

    def expand(self, terms: np.ndarray) -> Expansion: ...


@dataclass(frozen=True)
class Widths:
    """Standard deviations of the priors."""

    shared: np.ndarray  # (terms,)
    own: np.ndarray  # (2,), for scale and bias
    pivot: float = 0.0
    """The logit that a class's own scale leaves in place."""
    leeway: np.ndarray | float = 1.0
    """Each class's factor on the width of its own scale."""

    @cached_property
    def own_precision(self) -> np.ndarray:
        by_scale = np.multiply.outer((self.own[0] * self.leeway) ** -2, [[1, 0], [0, 0]])
        return (by_scale + np.outer([self.pivot, 1], [self.pivot, 1]) / self.own[1] ** 2).reshape(-1, 2, 2)

    def precision_times(self, point: np.ndarray) -> np.ndarray:
        """Of one point, or of one in each row."""
        shared, own = point[..., : len(self.shared)], point[..., len(self.shared) :]
        pulled = times(self.own_precision, own.reshape(*own.shape[:-1], -1, 2))
        return np.concatenate([shared / self.shared**2, pulled.reshape(own.shape)], -1)


@dataclass(frozen=True)
class Arrow:
    """The curvature of the posterior, with each class's own terms eliminated."""

    own_covariance: np.ndarray  # (K, 2, 2)
    coupling: np.ndarray  # (2K, terms): how own terms give way when shared ones move
    shared_curvature: np.ndarray  # (terms, terms), without the shared terms' prior

    @classmethod
    def of(cls, curvature: np.ndarray, basis: np.ndarray, widths: Widths) -> "Arrow":
        covariance = _inverse_2x2(curvature + widths.own_precision)
        pulled = curvature @ basis
        coupling = (covariance @ pulled).reshape(-1, basis.shape[2])
        remaining = basis.reshape(coupling.shape) - coupling
        return cls(covariance, coupling, pulled.reshape(coupling.shape).T @ remaining)

    def solve(self, vector: np.ndarray, shared_widths: np.ndarray) -> np.ndarray:
        shared, own = vector[: len(shared_widths)], vector[len(shared_widths) :]
        whitened = self.shared_curvature * np.outer(shared_widths, shared_widths) + np.eye(len(shared))
        shared = shared_widths * np.linalg.solve(whitened, shared_widths * (shared - own @ self.coupling))
        own = times(self.own_covariance, own.reshape(-1, 2)).ravel() - self.coupling @ shared
        return np.concatenate([shared, own])


def times(blocks: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each class's 2x2 block times its vector."""
    return np.einsum("...ij,...j->...i", blocks, vectors)


def _inverse_2x2(blocks: np.ndarray) -> np.ndarray:
    product = blocks[:, 0, 0] * blocks[:, 1, 1]
    # float32 sums can leave a nearly singular block slightly indefinite.
    determinant = np.maximum(product - blocks[:, 0, 1] ** 2, 1e-9 * product)
    return blocks[:, ::-1, ::-1] * np.array([[1, -1], [-1, 1]]) / determinant[:, None, None]


@dataclass
class Solver:
    """Minimises NLL plus the priors. The widths may change between calls without losing progress."""

    likelihood: Objective
    start: np.ndarray  # (K, 2)
    basis: np.ndarray  # (K, 2, terms)
    first_point: InitVar[np.ndarray | None] = None
    point: np.ndarray = field(init=False)  # the shared terms, then the own ones
    expansion: Expansion = field(init=False)
    _history: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)

    def __post_init__(self, first_point: np.ndarray | None) -> None:
        self.point = np.zeros(self.basis.shape[2] + self.start.size) if first_point is None else first_point
        self.expansion = self.likelihood.expand(self.terms())

    def split(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count = self.basis.shape[2]
        return point[:count], point[count:].reshape(-1, 2)

    def terms(self, point: np.ndarray | None = None) -> np.ndarray:
        """Each class's scale and bias."""
        shared, own = self.split(self.point if point is None else point)
        return self.start + self.basis @ shared + own

    def proposal(self, widths: Widths) -> tuple[np.ndarray, float]:
        """The next step, and the slope of the objective along it: twice what the step should gain."""
        gradient = self._pulled_back(self.expansion.gradient) + widths.precision_times(self.point)
        step = -self._inverse_curvature_times(gradient, widths)
        return step, float(-gradient @ step)

    def minimise(self, widths: Widths, tolerance: float = CONVERGED) -> np.ndarray:
        """Step until less than `tolerance` nats a row are left to gain, and return the terms."""
        enough = tolerance * self.likelihood.scores.rows
        while self._advance(*self.proposal(widths), widths, enough):
            pass
        return self.terms()

    def _pulled_back(self, gradient: np.ndarray) -> np.ndarray:
        flat = gradient.ravel()
        return np.concatenate([flat @ self.basis.reshape(len(flat), -1), flat])

    def _inverse_curvature_times(self, vector: np.ndarray, widths: Widths) -> np.ndarray:
        pairs, weights = [], []
        if self._history:
            steps, changes = np.array(self._history[-8:]).swapaxes(0, 1)
            changes = changes + widths.precision_times(steps)
            pairs = [each for each in zip(steps, changes, (steps * changes).sum(1), strict=True) if each[2] > 0]
        for step, change, bend in reversed(pairs):
            weights.append(step @ vector / bend)
            vector = vector - weights[-1] * change
        vector = Arrow.of(self.expansion.curvature, self.basis, widths).solve(vector, widths.shared)
        for (step, change, bend), weight in zip(pairs, reversed(weights), strict=True):
            vector = vector + (weight - change @ vector / bend) * step
        return vector

    def _advance(self, step: np.ndarray, promised: float, widths: Widths, enough: float) -> bool:
        """Take the step, shortened until the objective falls. False once there is nothing left to gain."""
        while promised / 2 > enough:
            point = self.point + step
            expansion = self.likelihood.expand(self.terms(point))
            gained = self.expansion.loss - expansion.loss - step @ widths.precision_times(self.point + point) / 2
            if gained > 1e-4 * promised:
                # Sigmoids do not interact, so their arrow is exact, and what this step showed would only go stale.
                if not self.likelihood.scores.multi_label:
                    self._history.append((step, self._pulled_back(expansion.gradient - self.expansion.gradient)))
                self.point, self.expansion = point, expansion
                return True
            # The minimum of the parabola through what was promised and what was found.
            shorten = max(0.1, promised / (2 * (promised - gained))) if np.isfinite(gained) else 0.1
            step, promised = step * shorten, promised * shorten
        return False
