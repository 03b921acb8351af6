"""Intervals for the summary and for a change, from resampled rows and from labels that a perfect model would get."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.errors import InputError
from .._core.scores import Scores
from .._core.tensors import ArrayLike
from ..task.priors import Prior
from .binning import Weights
from .bounds import Estimate, Interval, repetition, z_score
from .perfect import on_drawn_labels
from .summaries import checked_rows, defined_values, evaluated, summarise, sums_and_entries
from .sums import Options, Sums
from .tag_weights import TagWeights

RESAMPLES, MAX_RESAMPLES = 200, 100_000
_VALUES_AT_A_TIME = 1 << 24
# The spread of a ranking metric shows as well on so many levels as on every row's own.
_LEVELS = 1024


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
    target_prior: Prior = None,
    resamples: int = RESAMPLES,
    level: float = 0.95,
    seed: int = 0,
    **options: Any,
) -> dict[str, Interval]:
    """`summary`, with an interval around each value. `options` are those of `summary`.

    >>> [round(end, 2) for end in intervals(probs=[[0.9, 0.1]] * 7, labels=[0] * 7)["accuracy"]]
    [1.0, 0.65, 1.0]
    """
    z, rows = (
        z_score(level),
        checked_rows(target_prior, logits=logits, probs=probs, labels=labels, multi_label=multi_label),
    )
    return {name: each.interval(z) for name, each in estimates(*rows, Options(**options), resamples, seed).items()}


def compare(
    *,
    before_logits: ArrayLike,
    after_logits: ArrayLike,
    labels: ArrayLike,
    multi_label: bool | None = None,
    target_prior: Prior = None,
    resamples: int = RESAMPLES,
    level: float = 0.95,
    seed: int = 0,
    **options: Any,
) -> Comparison:
    """Intervals for two sets of logits on the same rows, and paired intervals for their difference."""
    z = z_score(level)
    rows = [
        checked_rows(target_prior, logits=logits, labels=labels, multi_label=multi_label)
        for logits in (before_logits, after_logits)
    ]
    before, after = (estimates(*each, Options(**options), resamples, seed) for each in rows)
    difference = {name: before[name].minus(after[name], z) for name in before if name in after}
    if torch.equal(rows[0][0].values, rows[1][0].values):
        difference = dict.fromkeys(difference, Interval(0.0, 0.0, 0.0))
    first, second = ({name: each.interval(z) for name, each in side.items()} for side in (before, after))
    return Comparison(first, second, difference)


def estimates(
    scores: Scores,
    prior: Tensor | None,
    options: Options,
    resamples: int = RESAMPLES,
    seed: int = 0,
    groups: Tensor | None = None,
) -> dict[str, Estimate]:
    """All that the intervals are made from. The same seed resamples the same rows.

    `groups` numbers the labelled rows from 0. Those with one number repeat one another, and are drawn together.
    """
    if not 2 <= resamples <= MAX_RESAMPLES:
        raise InputError(f"resamples is {resamples}. Pass a number from 2 to {MAX_RESAMPLES:,}.")
    generator, rows, weights = np.random.default_rng(seed), scores.rows, Weights.of(scores, prior)
    weighed, entries = sums_and_entries(scores, options, weights)
    values, parts = defined_values(evaluated(weighed, entries)), []
    images = rows if groups is None else int(groups.max()) + 1
    step = max(1, min(_VALUES_AT_A_TIME // max(rows, scores.classes * options.n_bins), 256))
    for start in range(-1, resamples, step):  # the rows as they are come first, to show what the levels change
        draws = np.ones((min(step, resamples - start), images), dtype=np.float32)
        for draw in draws[start < 0 :]:
            draw[:] = np.bincount(generator.integers(images, size=images), minlength=images)
        matrix = torch.from_numpy(draws.T.copy())
        if groups is not None:
            matrix = matrix[groups] * (rows / (groups.bincount().float() @ matrix))
        resampling = replace(Weights.of(scores, prior, matrix.to(scores.device)), most_levels=_LEVELS)
        parts.append(summarise(scores, options, resampling))
    found = {key: torch.cat([part[key] for part in parts]) for key in values}
    perfect = on_drawn_labels(scores, prior, options, seed, groups)
    sums = weighed if prior is None else replace(weighed, weights=Weights(rows))
    evenness = 1 / (_mean_square(weights, sums) * repetition(groups))
    return {
        key: Estimate(
            metric.kind,
            values[key],
            (found[key][1:] + (values[key] - found[key][0])).cpu().numpy(),
            max(float(metric.support(sums, members)) * evenness, 1e-3),
            perfect[key].cpu().numpy() if key in perfect else None,
            float(metric.unseen(weighed, members)) if metric.unseen else 0,
        )
        for key, (metric, members) in entries.items()
        if key in values
    }


def _mean_square(weights: Weights, unweighed: Sums) -> float:
    """How many weighed rows are as telling as one (Kish, 1965)."""
    if weights.tags is None:
        return 1.0 if weights.base is None else float(weights.base.square().mean())
    squares = TagWeights(weights.tags.absent**2, weights.tags.present**2)
    return float(squares.total(unweighed.labelled, unweighed.tally.actual).sum() / unweighed.labelled.sum())
