"""Solve a linear head on frozen features, and give each training row logits from a head that never saw it.

Regressions and discriminants are weighed on out-of-fold rows, as `auto` weighs its own, so nothing is tuned.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm

from .._core.kernels import first_rows
from .._core.scores import Scores
from ..calibration.folds import FOLDS, ranks_in_class
from ..calibration.mixing.candidates import (
    Linear,
    Moments,
    discriminants,
    noise_whitening,
    regressions,
    weighted_sum,
    with_equal_lengths,
)
from ..calibration.mixing.stacking import Fold, stacking_weights
from ..calibration.mixing.targets import RULED_OUT, Targets
from ..calibration.repeats import find_groups

_DISCRIMINANTS, _PRIOR_ROWS, _WHITENING_SHARE = (0.05, 0.6), 3, 0.5
_LOOSE, _FIRM = 8, 1
"""The variance that a regression's penalty expects of a logit, before any row is seen."""
_STEPS, _JUDGED_SCORES = 300, 1 << 22


class Solution(NamedTuple):
    """A softmax head is for equally common classes. `rows` are those that have out-of-fold `logits`."""

    head: Linear
    rows: Tensor
    logits: Tensor


def solve_head(features: Tensor, labels: Tensor, classes: int) -> Solution:
    mean = features.mean(0)
    problem = _Problem(features - mean, labels, classes)
    folds = _folds(features, labels)
    held = [rows for fold in range(FOLDS) if 0 < len(rows := (folds == fold).nonzero()[:, 0]) < len(labels)]
    every_row = torch.arange(len(labels), device=labels.device)
    training = [every_row[~torch.isin(every_row, rows)] for rows in held] + [every_row]
    *fits, whole = (problem.candidates(rows) for rows in tqdm(training, "Solving the head", leave=False))
    judged = [problem.judged(rows, fit) for rows, fit in zip(held, fits, strict=True)]
    weights = stacking_weights(judged).tolist() if judged else []
    if not any(weights):  # too few rows to tell, so the loose regression serves
        weights = [float(place == len(whole) - 2) for place in range(len(whole))]
    *heads, final = (problem.combined(fit, weights) for fit in (*fits, whole))
    rows, order = torch.cat([every_row[:0], *held]).sort()
    parts = [problem.features[each] @ head.weight + head.bias for each, head in zip(held, heads, strict=True)]
    weight, bias = _scaled_like(heads, final, problem.features) if heads else final
    return Solution(
        Linear(weight, bias - mean @ weight), rows, torch.cat([features.new_zeros(0, classes), *parts])[order]
    )


def _folds(features: Tensor, labels: Tensor) -> Tensor:
    """Each row's fold, which it shares with any that it repeats."""
    firsts, members = first_rows(find_groups(Scores(features, labels.clamp(min=0))))  # a gap would mask a feature
    labels = labels[firsts]
    folds = ranks_in_class(labels) % FOLDS
    if labels.ndim == 1:  # without its only row a class could not be learnt, so that row always trains
        folds[labels.bincount()[labels] == 1] = -1
    return folds[members]


def _scaled_like(heads: list[Linear], final: Linear, features: Tensor) -> Linear:
    """`final`, with each logit given the mean and the spread that the folds' heads give it.

    Their logits are the ones that get calibrated. More rows raise a rare class's, which would then be overconfident.
    """
    usual = weighted_sum(heads, [1 / len(heads)] * len(heads))
    wanted, found = ((features @ head.weight).norm(dim=0) for head in (usual, final))
    return Linear(final.weight * wanted / found.clamp(min=1e-12), usual.bias)


class _Problem(NamedTuple):
    features: Tensor
    labels: Tensor
    classes: int

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    def targets(self, rows: Tensor) -> Targets:
        return Targets(self.labels[rows].clamp(min=0).float() if self.multi_label else self.labels[rows])

    def log_rates(self) -> Tensor:
        return (((self.labels > 0).sum(0) + 0.5) / ((self.labels >= 0).sum(0) + 1)).logit()

    def offsets(self, rows: Tensor) -> Tensor:
        """The rows' prior, which the head then need not learn (Menon et al., 2021)."""
        if self.multi_label:
            return self.log_rates().where(self.labels[rows] >= 0, RULED_OUT)
        counts = self.labels[rows].bincount(minlength=self.classes)
        return counts.float().log().clamp(min=RULED_OUT).expand(len(rows), -1)

    def candidates(self, rows: Tensor) -> list[Linear]:
        features, targets, offsets = self.features[rows], self.targets(rows), self.offsets(rows)
        probs = targets.probabilities(offsets)

        def regressed(inputs: Tensor, moments: Moments, *variances: float) -> list[Linear]:
            # The penalty grows with the rows, so that the heads of the folds and of all rows have one scale.
            settings = [(1.0, inputs.shape[1] / variance * len(rows) / len(self.labels)) for variance in variances]
            return regressions(moments, inputs, offsets, targets, settings, _STEPS)

        moments = Moments.of(features, targets, probs)
        loose, firm = regressed(features, moments, _LOOSE, _FIRM)
        whitening = noise_whitening(moments, self.multi_label, _WHITENING_SHARE)
        ((weight, bias),) = regressed(whitened := features @ whitening, Moments.of(whitened, targets, probs), _LOOSE)
        gaussian = discriminants(moments, self.multi_label, _DISCRIMINANTS, _PRIOR_ROWS)
        evened = [with_equal_lengths(each, moments, gaussian=each is not loose) for each in (*gaussian, loose)]
        return [*gaussian, *evened, Linear(whitening @ weight, bias), loose, firm]

    def judged(self, rows: Tensor, candidates: list[Linear]) -> Fold:
        rows = rows[:: 1 + min(len(rows) * self.classes // _JUDGED_SCORES, len(rows) // 2000)]
        scores = torch.stack([self.features[rows] @ weight + bias for weight, bias in candidates])
        return Fold(self.offsets(rows), scores, self.targets(rows))

    def combined(self, candidates: list[Linear], weights: list[float]) -> Linear:
        weight, bias = weighted_sum(candidates, weights)
        if self.multi_label:
            return Linear(weight, bias + self.log_rates())
        # Nothing has set the logit of a class without rows. The others' mean favours it on no image.
        learnt = self.labels.bincount(minlength=self.classes) > 0
        return Linear(*(part.where(learnt, part[..., learnt].mean(-1, keepdim=True)) for part in (weight, bias)))
