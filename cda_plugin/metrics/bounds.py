"""From a metric's value and its spread to the ends of an interval, for each kind of metric."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from .._core.errors import InputError

_BIAS_UNSEEN = 2.4
"""Where noise swamps the signal, a resample shows only `sqrt(2) - 1` of the bias that noise causes."""


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def z_score(level: float) -> float:
    if not 0 < level < 1:
        raise InputError(f"level is {level}. Pass a share between 0 and 1, such as 0.95.")
    return NormalDist().inv_cdf((1 + level) / 2)


def wilson(share: Any, rows: Any, z: float = 1.96) -> tuple[Any, Any]:
    """The score interval of a share of some rows (Wilson, 1927), for numbers or tensors."""
    middle, margin = share + z**2 / (2 * rows), z * (share * (1 - share) / rows + z**2 / (4 * rows**2)) ** 0.5
    return (middle - margin) / (1 + z**2 / rows), (middle + margin) / (1 + z**2 / rows)


def repetition(groups: Tensor | None) -> float:
    """How many rows are as telling as one, where those of a group repeat one another (Kish, 1965)."""
    return 1.0 if groups is None else float(groups.bincount().square().sum()) / len(groups)


@dataclass(frozen=True)
class Estimate:
    """One metric on some rows.

    Attributes:
        resampled: Its value on each resample, or NaN.
        support: The rows that it rests on, which bound what can be known where resamples all agree.
        if_calibrated: For a gap, its value on each set of labels drawn from the probabilities themselves.
        unseen_variance: For a share, what its resamples leave out.
    """

    kind: str
    value: float
    resampled: np.ndarray
    support: float
    if_calibrated: np.ndarray | None = None
    unseen_variance: float = 0

    def interval(self, z: float) -> Interval:
        value, low, high = self._without_bias(z)
        low, high = _widened(low, high, self._bias)
        if self.kind == "lasting gap":  # a few rows in each bin hide most of its bias from resampling
            low -= math.sqrt(self._moments()[1])
        return Interval(value, max(low, 0), high if self.kind in ("loss", "count") else max(min(high, 1), value))

    def minus(self, other: "Estimate", z: float) -> Interval:
        """The two intervals combined through their resamples' correlation (Zou and Donner, 2008)."""
        ours, theirs, change = self._without_bias(z), other._without_bias(z), self.value - other.value
        both = np.isfinite(self.resampled + other.resampled)
        first, second, agreement = self.resampled[both], other.resampled[both], 0.0
        # Luck inflates two gaps by different amounts, which no correlation cancels.
        if self.kind != "gap" and both.sum() > 2 and min(first.std(), second.std()) > 1e-12:
            # A few rows can agree by luck.
            agreement = np.corrcoef(first, second)[0, 1] * max(0, 1 - 2 / min(self.support, other.support))

        def reach(one: float, another: float) -> float:
            return math.sqrt(max(one**2 + another**2 - 2 * agreement * one * another, 0))

        down = reach(ours.value - ours.low, theirs.high - theirs.value)
        up = reach(ours.high - ours.value, theirs.value - theirs.low)
        return Interval(change, *_widened(change - down, change + up, self._bias - other._bias))

    def _without_bias(self, z: float) -> Interval:
        ends = {"loss": self._of_loss, "gap": self._of_gap}.get(self.kind, self._of_share)
        low, high = ends(z) if self.kind != "count" and math.isfinite(self.value) else (self.value, self.value)
        return Interval(self.value, float(np.clip(low, 0, self.value)), float(max(high, self.value)))

    @property
    def _bias(self) -> float:
        """That of a mean over classes with few rows, as far as it is more than the resamples' own noise."""
        bias, variance = self._moments() if self.kind in ("share", "lasting gap") else (0, 0)
        return math.copysign(max(abs(bias) - math.sqrt(variance / len(self.resampled)), 0), bias)

    def _moments(self) -> tuple[float, float]:
        """The bias and the variance that resampling shows."""
        seen = self.resampled[np.isfinite(self.resampled)]
        return (seen.mean() - self.value, seen.var(ddof=1)) if len(seen) > 1 else (0, 0)

    def _of_share(self, z: float) -> tuple[float, float]:
        """Wilson's, for the number of rows that has this spread."""
        variance, share = self._moments()[1] + self.unseen_variance, min(max(self.value, 0), 1)
        telling = variance > 1e-14 and 1e-9 < share < 1 - 1e-9
        return wilson(share, share * (1 - share) / variance / (1 + 3 / self.support) if telling else self.support, z)

    def _of_loss(self, z: float) -> tuple[float, float]:
        """A gamma distribution's, with one more costly row at the upper end (Fay and Feuer, 1997)."""
        variance = self._moments()[1]
        row = max(variance / max(self.value, 1e-30), 1 / self.support)
        return _gamma_quantile(self.value, variance, -z), _gamma_quantile(self.value + row, variance + row**2, z)

    def _of_gap(self, z: float) -> tuple[float, float]:
        """Luck inflates a gap by at most what it gives a perfect model, and by less as the gap stands out from that."""
        assert self.if_calibrated is not None
        (bias, variance), perfect = self._moments(), self.if_calibrated[np.isfinite(self.if_calibrated)]
        floor, noise = (perfect.mean(), perfect.var(ddof=1)) if len(perfect) > 1 else (self.value, 0)
        noise *= 1 + 5 / max(len(perfect), 1)  # since it is known from few draws
        beyond = max(self.value - floor - z * math.sqrt(noise), 0) / max(self.value, 1e-30)
        inflation = min(floor, floor * (1 - beyond) + _BIAS_UNSEEN * max(bias, 0))
        low = self.value - inflation - z * math.sqrt(noise + beyond * (variance - noise))
        unseen = z**2 / (self.support + z**2)
        return low, min(max(self.value, floor) + math.hypot(z * math.sqrt(max(variance, noise)), unseen), 1)


def _widened(low: float, high: float, bias: float) -> tuple[float, float]:
    return low - _BIAS_UNSEEN * max(bias, 0), high - _BIAS_UNSEEN * min(bias, 0)


def _gamma_quantile(mean: float, variance: float, z: float) -> float:
    """By the cube root, which is nearly normal (Wilson and Hilferty, 1931)."""
    spread = variance / max(9 * mean**2, 1e-60)
    return mean * max(1 - spread + z * math.sqrt(spread), 0) ** 3
