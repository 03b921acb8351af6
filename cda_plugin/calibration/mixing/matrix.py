"""Fit the candidates on all folds but one, weigh them on that one, and add their weighted sum to the map."""

from dataclasses import dataclass
from functools import cached_property, reduce

import torch
from torch import Tensor

from ..._core.kernels import joined
from ..._core.masks import MASKED, centred
from ..._core.scores import Scores
from ...task.priors import prior_logits
from ..folds import FOLDS, ranks_in_class
from ..map import Calibration
from .candidates import Linear, Moments, discriminants, regressions, weighted_sum, with_equal_lengths
from .stacking import Fold, stacking_weights
from .targets import RULED_OUT, Targets

DISCRIMINANTS = (0.05, 0.9)
"""For each, the share `s` of the covariance that is replaced by its mean variance."""
EVENED = 1
"""For a softmax, so many of those also compete with every class's mean put equally far from the centre."""
PRIOR_ROWS = 5
"""`k`: a class's mean is shrunk as if it had this many more rows, placed where the per-class map expects it."""
REGRESSIONS = ((0.02, 1.0), (1.0, 20.0))
"""For each, the `s` with which its features are whitened, and its penalty."""
SOFTENING_ROWS = 20
"""Added to each class's rows where the per-class map says where it expects that class, so rare ones get a say."""
_FEWEST_ROWS = 20
# What bounds the time and the memory: the rank of the matrix, the features kept, the out-of-fold scores of one
# candidate, and the multiplications of all regressions.
_RANK, _FEATURES, _HELD_OUT_SCORES, _MULTIPLICATIONS = 384, 1 << 25, 1 << 21, 6e10
_FACTORS_ABOVE = 4 * _RANK  # classes; from here the matrix's two factors are at most half its size
_HELD_OUT_ROWS, _STEPS = (1500, 8000), (4, 20)


def with_mixing(
    calibration: Calibration, scores: Scores, weights: list[float] | None = None
) -> tuple[Calibration, list[float]]:
    """The per-class map with a matrix added, or as it is where the rows show no gain; and the candidates' weights.

    Given the `weights` of an earlier fit, it skips the folds that would find them, which are most of the work.
    """
    if weights == [] or scores.classes < 2 or scores.rows < max(_FEWEST_ROWS, scores.classes / 2):
        return calibration, []
    rows = _Rows(calibration.to(scores.device), scores)
    folds = [(rows.ranks % FOLDS == fold).nonzero()[:, 0] for fold in range(FOLDS)]
    folds = [fold for fold in folds if len(fold)]
    if len(folds) < 2:
        return calibration, []
    moments = [rows.moments(fold) for fold in folds]
    total = reduce(Moments.plus, moments)
    judged = _enough_of(folds, scores.classes)
    work = 2 * (len(judged) + 1) * rows.features.numel() * scores.classes
    steps = min(int(_MULTIPLICATIONS / work), _STEPS[1])

    def candidates(fitted: Moments, others: list[Tensor]) -> list[Linear]:
        found = discriminants(fitted, scores.multi_label, DISCRIMINANTS, PRIOR_ROWS)
        found += [with_equal_lengths(each, fitted) for each in found[: 0 if scores.multi_label else EVENED]]
        found += rows.part_within_rank()
        if (steps < _STEPS[0]) if weights is None else (len(found) + 1 == len(weights)):
            return found
        training = torch.cat(others)
        offsets = rows.evidence(training) + rows.log_shares(fitted.class_rows)
        return found + regressions(fitted, rows.features[training], offsets, rows.targets(training), REGRESSIONS, steps)

    if weights is None:
        fits = (
            candidates(total.plus(moments[fold], -1), folds[:fold] + folds[fold + 1 :]) for fold in range(len(judged))
        )
        blocks = [block for held, fit in zip(judged, fits, strict=True) for block in rows.held_out(held, fit)]
        weights = stacking_weights(blocks).tolist()
    return (rows.mapped(candidates(total, folds), weights), weights) if any(weights) else (calibration, [])


def _enough_of(folds: list[Tensor], classes: int) -> list[Tensor]:
    """The first folds, or an even part of the first: a few thousand rows settle a few weights."""
    wanted, chosen = min(max(_HELD_OUT_SCORES // classes, _HELD_OUT_ROWS[0]), _HELD_OUT_ROWS[1]), []
    for fold in folds:
        if wanted > 0:
            chosen.append(fold[:: max(1, round(len(fold) / wanted))])
            wanted -= len(fold)
    return chosen


@dataclass(frozen=True)
class _Rows:
    """The calibration rows as the candidates see them. Rows are numbered among those that are `used`."""

    calibration: Calibration
    scores: Scores

    @cached_property
    def used(self) -> Tensor:
        """All rows, or so many of each class that their features fit."""
        ranks, most = ranks_in_class(self.scores.labels), _FEATURES // min(self.scores.classes, _RANK)
        if self.scores.multi_label:
            return ranks[:: 1 + (len(ranks) - 1) // most]
        return (ranks <= ranks.kthvalue(min(most, len(ranks))).values).nonzero()[:, 0]

    @cached_property
    def ranks(self) -> Tensor:
        """Every class's i-th row goes in fold i mod 5, so that no fold's makeup tells a row its own label."""
        return ranks_in_class(self.scores.labels[self.used])

    def _logits(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """Centred logits with 0 for masked ones, as the matrix will see them, and where those are."""
        scores, rows = self.scores, self.used[rows]
        logits = scores.values[rows if scores.kept is None else scores.kept[rows]].float()
        if not scores.has_masks:
            return logits.sub_(logits.mean(1, keepdim=True)) if self.calibration.center else logits, None
        masked = logits <= MASKED
        return (centred(logits, masked) if self.calibration.center else logits).masked_fill(masked, 0), masked

    def _blocks(self, rows: Tensor) -> tuple[Tensor, ...]:
        return rows.split(max(512, (1 << 21) // self.scores.classes))

    @cached_property
    def basis(self) -> Tensor | None:
        """With many classes, the directions in which the logits vary most, by one power iteration from some rows."""
        if self.scores.classes <= _RANK:
            return None
        rows = torch.arange(len(self.used), device=self.used.device)
        sample = self._logits(rows[:: max(1, len(rows) // (6 * _RANK))])[0]
        sample -= sample.mean(0)
        return torch.linalg.qr(sample.T @ (sample @ sample[:: max(1, len(sample) // _RANK)][:_RANK].T))[0]

    @cached_property
    def _centre_and_features(self) -> tuple[Tensor, Tensor]:
        blocks = (self._logits(rows)[0] for rows in self._blocks(torch.arange(len(self.used), device=self.used.device)))
        features = joined((block if self.basis is None else block @ self.basis for block in blocks), len(self.used))
        return (centre := features.mean(0)), features.sub_(centre)

    @property
    def features(self) -> Tensor:
        return self._centre_and_features[1]

    @cached_property
    def _bias_without_prior(self) -> Tensor:
        assert self.calibration.prior is not None
        return self.calibration.bias - prior_logits(self.calibration.prior, self.scores.multi_label)

    def evidence(self, rows: Tensor) -> Tensor:
        """The per-class map's logits without its prior."""
        logits, masked = self._logits(rows)
        evidence = torch.addcdiv(self._bias_without_prior, logits, self.calibration.temperature)
        if masked is not None and self.scores.has_gaps:
            masked |= self.scores.labels[self.used[rows]] < 0
        return evidence if masked is None else evidence.masked_fill_(masked, RULED_OUT)

    def log_shares(self, class_rows: Tensor) -> Tensor:
        """The prior of rows with these classes. For a softmax it is known exactly, and absent classes drop out."""
        if self.scores.multi_label:
            return self.calibration.bias - self._bias_without_prior
        return class_rows.float().log().clamp(min=RULED_OUT)

    def targets(self, rows: Tensor) -> Targets:
        labels = self.scores.labels[self.used[rows]]
        return Targets(labels.clamp(min=0).float() if self.scores.multi_label else labels)

    def moments(self, rows: Tensor) -> Moments:
        def of(block: Tensor) -> Moments:
            targets = self.targets(block)
            return Moments.of(self.features[block], targets, targets.probabilities(self.evidence(block).add_(shares)))

        shares = self.log_shares(self.scores.label_counts + SOFTENING_ROWS)
        return reduce(Moments.plus, map(of, self._blocks(rows)))

    def part_within_rank(self) -> list[Linear]:
        """Minus what the per-class map makes of the features, so that a candidate can replace just that part."""
        if self.basis is None:
            return []
        return [Linear(-self.basis.T / self.calibration.temperature, torch.zeros_like(self.calibration.bias))]

    def held_out(self, rows: Tensor, candidates: list[Linear]) -> list[Fold]:
        targets, evidence = self.targets(rows), self.evidence(rows)
        if self.scores.multi_label:
            classes: Tensor | slice = slice(None)
            shares = self.log_shares(evidence)
        else:
            classes, labels, counts = targets.labels.unique(return_inverse=True, return_counts=True)
            targets, shares = Targets(labels), self.log_shares(counts)
        weights = torch.stack([each.weight[:, classes] for each in candidates])
        biases = torch.stack([each.bias[classes] for each in candidates])[:, None]
        size, blocks = max(16, (1 << 17) // len(shares)), []  # so that each stays in the cache
        for features, own, labels in zip(
            *(each.split(size) for each in (self.features[rows], evidence[:, classes], targets.labels)), strict=True
        ):
            scores = torch.cat([(features @ weights).add_(biases), own.masked_fill(own == RULED_OUT, 0)[None]])
            blocks.append(Fold(own + shares, scores, Targets(labels)))
        return blocks

    def mapped(self, candidates: list[Linear], weights: list[float]) -> Calibration:
        *others, own = weights
        weight, bias = weighted_sum(candidates, others)
        bias = self.calibration.bias + (bias - self._centre_and_features[0] @ weight + own * self._bias_without_prior)
        diagonal = own / self.calibration.temperature
        if self.scores.classes > _FACTORS_ABOVE:
            return self.calibration.replace(bias=bias, mixing=weight.T, basis=self.basis, diagonal=diagonal)
        mixing = weight.T if self.basis is None else weight.T @ self.basis.T
        mixing.diagonal().add_(diagonal)
        return self.calibration.replace(bias=bias, mixing=mixing)
