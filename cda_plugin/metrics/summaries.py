"""Every metric at once, overall and by class frequency."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..checks import checked_scores
from ..counts import FEW_BELOW, MANY_ABOVE, checked_counts, shot_groups, thirds
from ..kernels import joined
from ..scores import Scores
from ..tensors import ArrayLike
from .binning import Weights, bin_edges
from .classwise import TACE_THRESHOLD, class_blocks
from .decisions import Tally, sigmoid_losses
from .ranking import average_precisions
from .rowwise import RowStats


@dataclass(frozen=True)
class SummaryOptions:
    class_counts: ArrayLike = None
    n_bins: int = 10
    tace_bins: int | None = None
    uce_bins: int | None = None
    threshold: float = 0.5
    many_above: float = MANY_ABOVE
    few_below: float = FEW_BELOW


def summary(
    *,
    logits: ArrayLike = None,
    probs: ArrayLike = None,
    labels: ArrayLike,
    class_counts: ArrayLike = None,
    n_bins: int = 10,
    tace_bins: int | None = None,
    uce_bins: int | None = None,
    threshold: float = 0.5,
    many_above: float = MANY_ABOVE,
    few_below: float = FEW_BELOW,
) -> dict[str, float]:
    """All metrics in a flat dict, keyed by their functions' names.

    With `class_counts` it adds keys that end in `_many`, `_medium` and `_few`, and `worst_third_ece`.
    Accuracy per group goes by true class. ECE per group goes by predicted class, because even a perfect
    model looks miscalibrated once the truth is given. Groups without rows are left out.

    >>> summary(probs=[[0.9, 0.1], [0.2, 0.8]], labels=[0, 0], class_counts=[500, 5])["accuracy_many"]
    0.5
    """
    scores = checked_scores(logits, probs, labels)
    options = SummaryOptions(class_counts, n_bins, tace_bins, uce_bins, threshold, many_above, few_below)
    return defined_values(summarise(scores, options, Weights(scores.rows)))


def defined_values(results: dict[str, Tensor]) -> dict[str, float]:
    values = torch.cat(list(results.values())).tolist()
    return {name: value for name, value in zip(results, values, strict=True) if value == value}


def summarise(scores: Scores, options: SummaryOptions, weights: Weights) -> dict[str, Tensor]:
    """Each metric for each resample, with NaN where it is undefined."""
    bin_edges(options.n_bins, scores.values)
    counts, groups = None, {}
    if options.class_counts is not None:
        counts = checked_counts(options.class_counts, scores.classes).to(scores.device)
        groups = shot_groups(counts, options.many_above, options.few_below)
    with torch.autocast(scores.device.type, enabled=False):
        return (_of_sigmoid if scores.multi_label else _of_softmax)(scores, options, weights, counts, groups)


def _class_errors(
    scores: Scores, confidence: Tensor | None, options: SummaryOptions, weights: Weights
) -> tuple[Tensor, dict[str, Tensor]]:
    n_bins, tace_bins = options.n_bins, options.n_bins if options.tace_bins is None else options.tace_bins
    blocks = class_blocks(scores, confidence, min(TACE_THRESHOLD, 1 / n_bins), weights)
    parts = (
        torch.cat([block.width_gaps(n_bins) / scores.rows, block.range_error(tace_bins)[:, None]], 1)
        for block in blocks
    )
    gaps, ranges = joined(parts, scores.classes).split([n_bins, 1], 1)
    return gaps, {"sce": gaps.abs().sum(1).mean(0), "tace": ranges.mean((0, 1))}


def _of_softmax(
    scores: Scores,
    options: SummaryOptions,
    weights: Weights,
    counts: Tensor | None,
    groups: dict[str, Tensor],
) -> dict[str, Tensor]:
    stats, tally = RowStats.of(scores, squares=True, entropy=True), Tally.of(scores, weights)
    results = {
        "accuracy": weights.mean(stats.correct),
        "balanced_accuracy": (tally.right / tally.actual).nanmean(0),
        "nll": stats.nll(weights),
        "ece": stats.ece(weights, options.n_bins),
        **_class_errors(scores, stats.confidence, options, weights)[1],
        "brier": stats.brier(weights),
        "uce": stats.uce(weights, options.n_bins if options.uce_bins is None else options.uce_bins),
    }
    if counts is not None:
        by_third = stats.ece_by_group(thirds(counts), 3, weights, options.n_bins)
        results["worst_third_ece"] = by_third.nan_to_num(0).amax(0)
        group_of_class = torch.stack(list(groups.values())).byte().argmax(0)
        by_group = stats.ece_by_group(group_of_class, len(groups), weights, options.n_bins)
        for (name, members), error in zip(groups.items(), by_group, strict=True):
            pooled = tally.pooled(members)
            results |= {f"accuracy_{name}": pooled.right / pooled.actual, f"ece_{name}": error}
    return results


def _of_sigmoid(
    scores: Scores,
    options: SummaryOptions,
    weights: Weights,
    counts: Tensor | None,
    groups: dict[str, Tensor],
) -> dict[str, Tensor]:
    precisions, tally = average_precisions(scores, weights), Tally.of(scores, weights, options.threshold)
    nll, brier = sigmoid_losses(scores, weights)
    gaps, class_errors = _class_errors(scores, None, options, weights)

    def over(members: Tensor | slice, suffix: str) -> dict[str, Tensor]:
        results = {
            "mean_average_precision": precisions[members].nanmean(0),
            "nll": nll[members].sum(0),
            "ece": gaps[members].mean(0).abs().sum(0),
            "brier": brier[members].sum(0),
        }
        for name in ("precision", "recall", "f1"):
            results[f"micro_{name}"] = tally.pooled(members).score(name)
            results[f"macro_{name}"] = tally.score(name)[members].mean(0)
        return {name + suffix: value for name, value in results.items()}

    results = over(slice(None), "") | class_errors
    results["accuracy"] = tally.share_right(scores.rows)
    results["classes_with_positives"] = (tally.actual > 0).sum(0).double()
    results["classes_without_positives"] = (tally.actual == 0).sum(0).double()
    for name, members in groups.items():
        results |= over(members, f"_{name}")
    return results
