"""The calibration errors that luck alone gives, from labels that are drawn from the probabilities themselves."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.kernels import first_rows, flat_positions_above, joined
from .._core.scores import Scores
from .._core.tensors import ArrayLike
from ..task.priors import Prior
from .binning import Weights
from .classwise import ClassBlock
from .registry import METRICS
from .summaries import checked_rows, defined_values, evaluated, sums_and_entries
from .sums import Options, Sums
from .tag_weights import TagWeights

_DRAWS = 20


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
    draws = on_drawn_labels(*rows, Options(**options), seed)
    return defined_values({name: values.nanmean()[None] for name, values in draws.items()})


def on_drawn_labels(
    scores: Scores, prior: Tensor | None, options: Options, seed: int, groups: Tensor | None = None
) -> dict[str, Tensor]:
    """Each calibration error, for each draw. The rows of one of the `groups` draw alike."""
    names = [name for name in sums_and_entries(scores, options, Weights(0))[1] if name in METRICS]
    gaps = [name for name in names if METRICS[name].kind.endswith("gap")]
    sums, entries = sums_and_entries(scores, options, Weights.of(scores, prior), gaps)
    if scores.multi_label and scores.classes > 2:
        return evaluated(_with_drawn_tags(sums, seed, groups), entries)
    parts = [evaluated(twin, entries) for twin in _twins(sums, seed, groups)]
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _with_drawn_tags(sums: Sums, seed: int, groups: Tensor | None) -> Sums:
    """So many labels are drawn block by block, and never kept. Their errors are all read off the blocks."""
    generator = np.random.default_rng(seed)
    images = sums.scores.rows if groups is None else int(groups.max()) + 1

    def draws(block: ClassBlock) -> Iterator[Tensor]:
        probs, width, labelled = block.probs, block.probs.shape[1], sums.labelled[block.columns]
        if tags := sums.weights.tags_at(block.columns):
            probs = _as_sampled(probs, _odds_of(tags))
            rates = tags.rates(probs.sum(0, dtype=torch.float64)[:, None], labelled)
        for _ in range(_DRAWS):
            luck = torch.from_numpy(generator.random((images, width), np.float32)).to(probs.device)
            hits = flat_positions_above(probs - (luck if groups is None else luck[groups]), 0)
            rows, columns = hits // width, hits % width
            drawn = tags and TagWeights.of(rates, columns.bincount(minlength=width)[:, None].double(), labelled)
            yield block.errors(rows, columns, drawn)

    parts = (torch.cat(list(draws(block)), 2) for block in sums.class_blocks())
    return sums.relabelled(sums.scores, sums.weights, joined(parts, sums.scores.classes))


def _twins(sums: Sums, seed: int, groups: Tensor | None) -> Iterator[Sums]:
    """The sums for each draw. All draws share one pass over the scores."""
    base, tags, prior = sums.weights.base, sums.weights.tags, None
    odds = _odds_of(tags) if tags else None if base is None else _sampling_odds(sums.scores, base)
    labels = _drawn_labels(sums.scores, odds, seed)
    if groups is not None:
        firsts, places = first_rows(groups)
        labels = labels[:, firsts[places]]
    # A perfect model's classes weigh what it expects of them. Weighed to the target, its bias would pass for luck.
    if tags:
        prior = tags.rates((labels > 0).sum((0, 1))[:, None] / _DRAWS, sums.labelled)
    elif odds is not None:
        prior = (labels.flatten().long().bincount(None, len(odds)) / odds).where(odds > 0, 0)
    twins = [(each, Weights.of(each, prior)) for each in map(sums.scores.relabelled, labels)]

    def errors(block: ClassBlock, twin: Scores, weights: Weights) -> Tensor:
        return (block if base is None else replace(block, weights=weights)).errors_of(twin, weights)

    parts = (torch.cat([errors(block, *twin) for twin in twins], 2) for block in sums.class_blocks())
    for twin, by_class in zip(twins, joined(parts, sums.scores.classes).split(1, 2), strict=True):
        yield sums.relabelled(*twin, by_class)


def _sampling_odds(scores: Scores, row_weights: Tensor) -> Tensor:
    """How much commoner each class is among these rows than under the prior that the probabilities are meant for."""
    return row_weights.new_zeros(max(scores.classes, 2)).scatter_(0, scores.labels.flatten().long(), 1 / row_weights)


def _odds_of(tags: TagWeights) -> Tensor:
    return 1 / torch.stack(tags)[:, :, 0]


def _as_sampled(probs: Tensor, odds: Tensor) -> Tensor:
    """What sigmoids' probabilities become among rows in which each outcome is so much commoner."""
    absent, present = odds.to(probs)
    return probs * present / (probs * present + (1 - probs) * absent)


def _drawn_labels(scores: Scores, odds: Tensor | None, seed: int) -> Tensor:
    """Labels like the scores' own, for each draw."""
    generator = torch.Generator().manual_seed(seed)

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator).to(scores.device)

    def class_ids(_: slice, probs: Tensor) -> Tensor:
        running = (probs if odds is None else probs * odds.to(probs)).cumsum(1)
        ids = torch.searchsorted(running, uniform(len(probs), _DRAWS) * running[:, -1:], right=True)
        return ids.clamp(max=probs.shape[1] - 1).T

    def multi_hot(rows: slice, probs: Tensor) -> Tensor:
        probs = probs if odds is None else _as_sampled(probs, odds)
        return scores.labels[rows].where(scores.labels[rows] < 0, uniform(_DRAWS, *probs.shape) < probs)

    drawn = multi_hot if scores.multi_label else class_ids
    return joined((drawn(*chunk) for chunk in scores.probability_chunks()), scores.rows, dim=1).contiguous()
