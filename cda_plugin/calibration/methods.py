"""The named methods: each is a set of constraints on the one map, and returns scales and biases."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch import Tensor

from .._core.errors import InputError
from ..task.amounts import frequency, log_counts
from .likelihood import Likelihood
from .per_class import fit_per_class
from .solver import FIXED, Solver, Widths
from .temperature import fit_temperature, logit_spread
from .trends import BIAS, SCALE, Trend, basis_of

# A prior this wide changes no fit that the data determine, and keeps an absent class finite.
_FREE = 10.0


@dataclass(frozen=True)
class Problem:
    likelihood: Likelihood
    class_counts: Tensor | None
    prior: Tensor
    """The class shares of the calibration data."""
    gamma: float | Literal["fit"]

    @property
    def known_counts(self) -> Tensor:
        assert self.class_counts is not None  # FitOptions has refused the methods that need them
        return self.class_counts


def _terms(problem: Problem, temperature: float | np.ndarray, bias: float | np.ndarray = 0.0) -> np.ndarray:
    terms = np.empty((problem.likelihood.scores.classes, 2))
    terms[:, SCALE], terms[:, BIAS] = 1 / temperature, bias
    return terms


def per_class(problem: Problem) -> np.ndarray:
    """A scale and a bias per class, shrunk by as much as the calibration data call for."""
    return fit_per_class(problem.likelihood, problem.class_counts, problem.prior)


def ts(problem: Problem) -> np.ndarray:
    """Temperature scaling: one temperature (Guo et al., 2017, "On calibration of modern neural networks")."""
    return _terms(problem, fit_temperature(problem.likelihood.scores))


def cda_ts(problem: Problem) -> np.ndarray:
    """The temperature `T + gamma * f` (Islam et al., 2021, equation 1)."""
    shares = frequency(problem.known_counts).numpy()
    temperature = fit_temperature(problem.likelihood.scores)
    if problem.gamma == "fit":
        return _terms(problem, _fit_gamma(problem, temperature, shares))
    if temperature + problem.gamma <= 0:
        raise InputError(f"gamma is {problem.gamma}, which makes T + gamma negative at T={temperature:.4g}. Raise it.")
    return _terms(problem, temperature + problem.gamma * shares)


def _fit_gamma(problem: Problem, temperature: float, shares: np.ndarray) -> np.ndarray:
    """Fit T and gamma together. The scale is not linear in them, so each round linearises it afresh."""
    mix = np.stack([1 - shares, shares])
    ends, reach, last_move = np.full(2, temperature), 1.0, np.zeros(2)  # T and T + gamma
    while True:
        temperatures = ends @ mix
        trends = [Trend(SCALE, -end * part / temperatures**2, 1) for end, part in zip(ends, mix, strict=True)]
        solver = Solver(problem.likelihood, _terms(problem, temperatures), basis_of(trends))
        solver.minimise(Widths(np.ones(2), np.full(2, FIXED)))
        move = solver.split(solver.point)[0]
        reach *= 0.5 if move @ last_move < 0 else 0.9
        moved = (ends * np.exp(move.clip(-reach, reach))).clip(temperature / 100, temperature * 100)
        if np.allclose(moved, ends, rtol=1e-4, atol=0):
            return moved @ mix
        ends, last_move = moved, move


def logit_adjust(problem: Problem) -> np.ndarray:
    """One temperature, with the training prior swapped for the calibration data's.

    Menon et al., 2021, "Long-tail learning via logit adjustment".
    """
    bias = problem.prior.log() - log_counts(problem.known_counts)
    bias -= bias.mean()
    return _terms(problem, fit_temperature(problem.likelihood.scores, bias), bias.numpy())


def bcts(problem: Problem) -> np.ndarray:
    """One temperature and a free bias per class.

    Alexandari et al., 2020, "Maximum likelihood with bias-corrected calibration is hard-to-beat at label
    shift adaptation".
    """
    return _fit_free(problem, own_scale=FIXED)


def vector(problem: Problem) -> np.ndarray:
    """Vector scaling: a free temperature and bias per class (Guo et al., 2017)."""
    return _fit_free(problem, own_scale=_FREE)


def _fit_free(problem: Problem, own_scale: float) -> np.ndarray:
    start = _terms(problem, fit_temperature(problem.likelihood.scores))
    unit = max(start[0, SCALE], 1 / logit_spread(problem.likelihood.scores))  # a large bias shrinks the start
    trends = [Trend(SCALE, np.full(len(start), unit), _FREE), Trend(BIAS, np.ones(len(start)), _FREE)]
    widths = Widths(np.full(2, _FREE), np.array([own_scale * unit, _FREE]))
    return Solver(problem.likelihood, start, basis_of(trends)).minimise(widths)


@dataclass(frozen=True)
class Method:
    """All that the commands, the report and the contract tests know of a method."""

    name: str
    fit: Callable[[Problem], np.ndarray]
    needs_counts: bool = False
    serves_sigmoids: bool = True
    has_bias: bool = True
    """Without one, the model's own class bias stays, and would read as a shift of the prior."""
    follows_labels: bool = False
    """Free biases aim at the labels' own shares, noise included."""
    mixes: bool = False
    """Whether a matrix is added where the rows support one."""
    shrinks_outliers: bool = False
    """The published methods minimise the NLL of the logits as they are."""


METHODS = {
    method.name: method
    for method in (
        Method("auto", per_class, mixes=True, shrinks_outliers=True),
        Method("per-class", per_class, shrinks_outliers=True),
        Method("ts", ts, has_bias=False),
        Method("cda-ts", cda_ts, needs_counts=True, has_bias=False),
        Method("logit-adjust", logit_adjust, needs_counts=True, serves_sigmoids=False),
        Method("bcts", bcts, follows_labels=True),
        Method("vector", vector, follows_labels=True),
    )
}


def usable_methods(multi_label: bool, has_counts: bool) -> list[str]:
    return [
        name
        for name, method in METHODS.items()
        if (has_counts or not method.needs_counts) and (method.serves_sigmoids or not multi_label)
    ]
