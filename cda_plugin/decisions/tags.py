"""Thresholds for sigmoid outputs: each label's own where its rows support one, and one shared by the rest."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from .._core.errors import InputError, check_choice, warn
from .._core.kernels import flat_positions_above
from .._core.probabilities import check_calibrated_logits
from .._core.scores import Scores
from .._core.tensors import ArrayLike, as_tensor
from ..task.arrays import named_scores, task_of
from ..task.priors import Prior, checked_prior, outcome_weights
from .operating_points import operating_point
from .rules import NEVER, TagThresholds, check_level

_CELLS, _CUTS = 1 << 22, (256, 8192)
_FEWEST_POSITIVES = 20


def fit_tag_thresholds(
    *,
    logits: ArrayLike = None,
    probs: ArrayLike = None,
    labels: ArrayLike,
    precision: float | None = None,
    average: Literal["micro", "macro"] = "micro",
    sensitivity: float | None = None,
    specificity: float | None = None,
    positive: int = 1,
    target_prior: Prior = None,
) -> TagThresholds:
    """A rule that says which tags to apply. By default it aims at the best micro-F1.

    Args:
        logits, probs: Calibrated scores of rows that the calibration did not see, such as `cross_fit` gives.
        labels: Multi-hot rows; or class ids, for one sigmoid output or a softmax over two classes.
        precision: Instead, apply as many tags as leaves this share of them right.
        average: "macro" aims at the mean of the labels' F1.
        sensitivity, specificity: Instead, for two classes: the share of positives to find, or of negatives to clear.
        positive: Which of a softmax's two classes is the one to find.
        target_prior: The rates at which the precision or the F1 is wanted. None means those of these rows.

    >>> tags = fit_tag_thresholds(probs=[[0.4], [0.3], [0.1]], labels=[1, 1, 0])
    >>> round(float(tags.thresholds), 4)
    0.2
    """
    check_choice("average", average, ["micro", "macro"])
    aims = {"precision": precision, "sensitivity": sensitivity, "specificity": specificity}
    aims = {name: level for name, level in aims.items() if level is not None}
    if len(aims) > 1:
        raise InputError(f"Both {' and '.join(aims)} are given, but one threshold can hold only one. Pass one.")
    for name, level in aims.items():
        check_level(name, level)
    labels = labels if hasattr(labels, "shape") else as_tensor(labels, "labels")
    given = named_scores(logits, probs, labels, labels.shape[1:] > (1,) or None)
    if given.are_logits:
        check_calibrated_logits(given.values, given.multi_label)
    scores = given if given.multi_label else _as_one_output(given, positive)
    rates = None
    if target_prior is not None:
        rates = checked_prior(target_prior, task_of(given))
        rates = rates if given.multi_label else rates[positive, None]
    if sensitivity is not None or specificity is not None:
        thresholds = operating_point(scores, sensitivity, specificity)
    else:
        thresholds = _searched(scores, precision, average, rates)
    if not given.multi_label:  # the other class is chosen wherever the positive one is not
        thresholds = torch.cat([(1 - thresholds).nextafter(torch.tensor(2.0)).clamp(min=0), thresholds])
        thresholds = thresholds if positive else thresholds.flip(0)
    settings: dict[str, Any] = {name: float(level or 0) for name, level in aims.items()}
    return TagThresholds(thresholds, settings or {"average": average}, given.multi_label, given.names)


def _as_one_output(scores: Scores, positive: int) -> Scores:
    if scores.classes != 2:
        raise InputError(
            f"These are class ids of {scores.classes} classes, but tags need multi-hot rows or two classes. "
            "Use fit_shortlist or fit_acceptance."
        )
    if positive not in (0, 1):
        raise InputError(f"positive is {positive!r}. Pass the class id 0 or 1.")
    probs = scores.probability_of(torch.full_like(scores.labels, positive))
    return Scores(probs[:, None], (scores.labels == positive).to(torch.int8)[:, None], are_logits=False)


@dataclass(frozen=True)
class _Counts:
    """For each label and each cut, from strict to loose: the rows that reach it, and how many of those are right."""

    cuts: Tensor
    tagged: Tensor
    right: Tensor
    positives: Tensor
    """Each label's positive rows, unweighed."""
    weights: Tensor
    """What a positive and a negative row of each label count as, to give it its target rate: (2, labels)."""

    @classmethod
    def of(cls, scores: Scores, rates: Tensor | None) -> "_Counts":
        """Only a positive's own probability can be a best cut. The first cut applies no tag."""

        def positives_in(rows: slice, probs: Tensor) -> tuple[Tensor, Tensor]:
            places = flat_positions_above(scores.labels[rows], 0)
            return places % scores.classes, probs.take(places)  # a sigmoid of these alone could round another way

        classes, own = map(torch.cat, zip(*(positives_in(*each) for each in scores.probability_chunks()), strict=True))
        cuts, most = own.unique(), min(max(_CELLS // scores.classes, _CUTS[0]), _CUTS[1])
        cuts = torch.cat([cuts[:: 1 + len(cuts) // most], cuts.new_tensor([NEVER])])

        def reaching(columns: Tensor, values: Tensor) -> Tensor:
            return (columns + 1) * len(cuts) - torch.bucketize(values, cuts, right=True)

        def cells(probs: Tensor) -> Tensor:
            reached = probs >= cuts[0]
            return reaching(reached.nonzero()[:, 1], probs[reached])

        tagged = torch.zeros(scores.classes * len(cuts), dtype=torch.long, device=scores.device)
        for _, probs in scores.probability_chunks():
            found = cells(probs)
            tagged.index_add_(0, found, torch.ones_like(found))
        right = reaching(classes, own).bincount(minlength=len(tagged))
        tagged, right = (each.view(scores.classes, -1).cumsum(1).cpu().double() for each in (tagged, right))
        positives, weights = right[:, -1], torch.ones(2, scores.classes, dtype=torch.float64)
        if rates is not None:
            weights = outcome_weights(rates, positives, scores.labelled_rows.cpu()).flip(0)
        wrong, right = (tagged - right) * weights[1, :, None], right * weights[0, :, None]
        return cls(cuts.flip(0).cpu(), right + wrong, right, positives, weights)

    def at(self, chosen: Tensor) -> tuple[Tensor, Tensor]:
        return self.right.gather(1, chosen[:, None])[:, 0], self.tagged.gather(1, chosen[:, None])[:, 0]


def _searched(scores: Scores, precision: float | None, average: str, rates: Tensor | None) -> Tensor:
    if not scores.label_counts.any():
        raise InputError("labels has no positives, so no threshold can be judged. Pass rows that have some.")
    counts = _Counts.of(scores, rates)
    shared, own, supported = _for_f1(counts, average) if precision is None else _for_precision(counts, precision)
    cuts = counts.cuts[own.where(supported, shared)]
    if precision is not None and (cuts == NEVER).all():
        warn(
            f"No tag is applied: these rows cannot show a precision of {precision:.4g}. "
            f"It takes {math.ceil(1 / (1 - precision) - 1e-9):,} confident tags that are all right."
        )
    # Midway to the next probability down, so that no row lies on a threshold.
    below, on_device = torch.zeros_like(cuts), cuts.to(scores.device)
    for _, probs in scores.probability_chunks():
        below = below.maximum(probs.masked_fill(probs >= on_device, 0).amax(0).cpu())
    below = below.where(supported, below.masked_fill(supported, 0).max())
    middle = ((cuts + below) / 2).float()
    return middle.where(middle > below, cuts.float())


def _for_f1(counts: _Counts, average: str) -> tuple[Tensor, Tensor, Tensor]:
    """The shared cut, each label's own, and whether its own is better beyond luck.

    At the best F1, a tag pays where its chance of being right is above half that F1.
    """
    right, tagged, positives = counts.right, counts.tagged, counts.right[:, -1:]
    if average == "micro":
        pooled = 2 * right.sum(0) / (tagged.sum(0) + positives.sum())
        shared, price = pooled.argmax(), pooled.max().expand(len(right)) / 2
    else:
        each = 2 * right / (tagged + positives).clamp(min=1e-12)
        shared, price = each.mean(0).argmax(), each.amax(1) / 2
    own = (right - price[:, None] * tagged).argmax(1)
    more_right, more_tagged = map(torch.sub, counts.at(own), counts.at(shared.expand(len(own))))
    noise = (more_tagged.abs() * price * (1 - price) * counts.weights[0].lerp(counts.weights[1], price)).sqrt()
    # Every label gets a try, so luck reaches further the more there are.
    beyond_luck = more_right - price * more_tagged > math.sqrt(4 + 2 * math.log(len(own))) * noise
    return shared, own, beyond_luck & (counts.positives >= _FEWEST_POSITIVES)


def _for_precision(counts: _Counts, precision: float) -> tuple[Tensor, Tensor, Tensor]:
    """The loosest cuts that hold with one more wrong tag, which makes up for choosing the luckiest."""

    def loosest(right: Tensor, tagged: Tensor, one_wrong: Tensor) -> Tensor:
        holds = tagged - right + one_wrong <= (1 - precision) * tagged + 1e-9
        return (right * holds).argmax(-1)

    supported = counts.positives >= max(_FEWEST_POSITIVES, 3 / (1 - precision))
    shared = loosest(counts.right[~supported].sum(0), counts.tagged[~supported].sum(0), counts.weights[1].max())
    return shared, loosest(counts.right, counts.tagged, counts.weights[1, :, None]), supported
