"""Intervals for the summary and for a change, from resampled rows and from labels that a perfect model would get."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.errors import InputError
from .._core.kernels import first_rows, joined
from .._core.scores import Scores
from .._core.tensors import ArrayLike
from ..task.priors import Prior
from .binning import Weights
from .bounds import Estimate, Interval, repetition, z_score
from .registry import METRICS
from .summaries import checked_rows, defined_values, summarise, sums_and_entries
from .sums import Options

RESAMPLES, MAX_RESAMPLES = 200, 100_000
_VALUES_AT_A_TIME = 1 << 24
_LABEL_DRAWS = 20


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


def if_calibrated(
    *,
    logits: ArrayLike = None,
    probs: ArrayLike = None,
    labels: ArrayLike,
    multi_label: bool | None = None,
    target_prior: Prior = None,
    seed: int = 0,
    **options: Any,
) -> dict[str, float]:
    """What each calibration error of `summary` would be on these rows, on average, were the probabilities true.

    An error no larger than this is no evidence of miscalibration.
    """
    rows = checked_rows(target_prior, logits=logits, probs=probs, labels=labels, multi_label=multi_label)
    draws = _on_drawn_labels(*rows, Options(**options), seed)
    return defined_values({name: values.nanmean()[None] for name, values in draws.items()})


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
    values, parts = defined_values(summarise(scores, options, weights)), []
    images = rows if groups is None else int(groups.max()) + 1
    step = max(1, min(_VALUES_AT_A_TIME // max(rows, scores.classes * options.n_bins), 256))
    for start in range(0, resamples, step):
        draws = np.empty((min(step, resamples - start), images), dtype=np.float32)
        for draw in draws:
            draw[:] = np.bincount(generator.integers(images, size=images), minlength=images)
        matrix = torch.from_numpy(draws.T.copy())
        if groups is not None:
            matrix = matrix[groups] * (rows / (groups.bincount().float() @ matrix))
        parts.append(summarise(scores, options, Weights.of(scores, prior, matrix.to(scores.device))))
    perfect = _on_drawn_labels(scores, prior, options, seed, groups)
    sums, entries = sums_and_entries(scores, options, Weights(rows))
    evenness = 1.0 if weights.base is None else float(1 / weights.base.square().mean())
    evenness /= repetition(groups)
    return {
        key: Estimate(
            metric.kind,
            values[key],
            torch.cat([part[key] for part in parts]).cpu().numpy(),
            max(float(metric.support(sums, members)) * evenness, 1e-3),
            perfect[key].cpu().numpy() if key in perfect else None,
        )
        for key, (metric, members) in entries.items()
        if key in values
    }


def _on_drawn_labels(
    scores: Scores, prior: Tensor | None, options: Options, seed: int, groups: Tensor | None = None
) -> dict[str, Tensor]:
    """Each calibration error, with labels drawn from the probabilities."""
    generator, base = torch.Generator().manual_seed(seed), Weights.of(scores, prior).base
    names = [name for name in sums_and_entries(scores, options, Weights(0))[1] if name in METRICS]
    gaps = [name for name in names if METRICS[name].kind.endswith("gap")]
    # The probabilities are meant for the target prior, but the rows were sampled with their own class mix.
    odds = None
    if base is not None and prior is not None:
        odds = base.new_zeros(len(prior)).scatter_(0, scores.labels.flatten().long(), 1 / base)

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator).to(scores.device)

    def class_ids(probs: Tensor) -> Tensor:
        running = (probs if odds is None else probs * odds.to(probs)).cumsum(1)
        ids = torch.searchsorted(running, uniform(len(probs), _LABEL_DRAWS) * running[:, -1:], right=True)
        return ids.clamp(max=probs.shape[1] - 1)

    def multi_hot(rows: slice, probs: Tensor) -> Tensor:
        probs = probs if odds is None else probs * odds[1] / (probs * odds[1] + (1 - probs) * odds[0])
        return scores.labels[rows].where(scores.labels[rows] < 0, uniform(*probs.shape) < probs)

    if scores.multi_label:
        labels: Any = (
            joined((multi_hot(*chunk) for chunk in scores.probability_chunks()), scores.rows)
            for _ in range(_LABEL_DRAWS)
        )
    else:
        labels = joined((class_ids(probs) for _, probs in scores.probability_chunks()), scores.rows).T.contiguous()
    if groups is not None:  # each takes the labels that were drawn for its group's first row
        firsts, places = first_rows(groups)
        labels = (each[firsts[places]] for each in labels)
    twins = (replace(scores, labels=each) for each in labels)
    parts = [summarise(twin, options, Weights.of(twin, prior), gaps) for twin in twins]
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
