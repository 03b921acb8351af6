"""Bootstrap intervals for the summary, and paired ones for a change."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._core.checks import checked_scores
from .._core.errors import InputError
from .._core.scores import Scores
from .._core.tensors import ArrayLike
from .binning import Weights
from .summaries import defined_values, summarise
from .sums import Options

MAX_RESAMPLES = 100_000
_VALUES_AT_A_TIME = 1 << 24


class Interval(NamedTuple):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    before: dict[str, Interval]
    after: dict[str, Interval]
    difference: dict[str, Interval]
    """Before minus after, on the same resamples. An interval that holds 0 is no evidence of a change."""


def intervals(
    *,
    logits: ArrayLike = None,
    probs: ArrayLike = None,
    labels: ArrayLike,
    multi_label: bool | None = None,
    resamples: int = 200,
    level: float = 0.95,
    seed: int = 0,
    **options: Any,
) -> dict[str, Interval]:
    """`summary`, with a bootstrap interval around each value. `options` are those of `summary`."""
    scores = checked_scores(logits, probs, labels, multi_label)
    return _bounded(_resample(scores, Options(**options), resamples, seed), level)


def compare(
    *,
    before_logits: ArrayLike,
    after_logits: ArrayLike,
    labels: ArrayLike,
    multi_label: bool | None = None,
    resamples: int = 200,
    level: float = 0.95,
    seed: int = 0,
    **options: Any,
) -> Comparison:
    """Intervals for two sets of logits on the same rows, and paired intervals for their difference."""
    before, after = (
        _resample(checked_scores(logits, None, labels, multi_label), Options(**options), resamples, seed)
        for logits in (before_logits, after_logits)
    )
    difference = {name: before[name] - after[name] for name in before if name in after}
    return Comparison(_bounded(before, level), _bounded(after, level), _intervals(difference, level))


def _resample(scores: Scores, options: Options, resamples: int, seed: int) -> dict[str, Tensor]:
    """Each metric on the rows as they are, then on each resample."""
    if not 2 <= resamples <= MAX_RESAMPLES:
        raise InputError(f"resamples is {resamples}. Pass a number from 2 to {MAX_RESAMPLES:,}.")
    generator, rows = np.random.default_rng(seed), scores.rows
    parts = [summarise(scores, options, Weights(rows))]
    step = max(1, min(_VALUES_AT_A_TIME // max(rows, scores.classes * options.n_bins), 256))
    for start in range(0, resamples, step):
        matrix = np.empty((rows, min(step, resamples - start)), dtype=np.float32)
        for column in matrix.T:
            column[:] = np.bincount(generator.integers(rows, size=rows), minlength=rows)
        parts.append(summarise(scores, options, Weights(rows, torch.from_numpy(matrix).to(scores.device))))
    return {name: torch.cat([part[name] for part in parts]).cpu() for name in defined_values(parts[0])}


def _intervals(draws: dict[str, Tensor], level: float) -> dict[str, Interval]:
    if not 0 < level < 1:
        raise InputError(f"level is {level}. Pass a share between 0 and 1, such as 0.95.")
    table = torch.stack(list(draws.values()))
    quantiles = table.new_tensor([(1 - level) / 2, 0.5, (1 + level) / 2])
    low, middle, high = table[:, 1:].nanquantile(quantiles, dim=1)
    # Resampling inflates every binned error, so the spread is kept and moved onto the measured value.
    values = table[:, 0]
    ends = torch.stack([values, values + (low - middle).nan_to_num(0), values + (high - middle).nan_to_num(0)], 1)
    return {name: Interval(*row) for name, row in zip(draws, ends.tolist(), strict=True)}


def _bounded(draws: dict[str, Tensor], level: float) -> dict[str, Interval]:
    return {name: ends._replace(low=max(ends.low, 0.0)) for name, ends in _intervals(draws, level).items()}
