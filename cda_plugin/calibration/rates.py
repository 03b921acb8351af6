"""How common each tag is: in the calibration rows, and by the account of a fitted map."""

import math

import torch
from torch import Tensor

from .._core.kernels import column_sums
from .._core.scores import Scores
from .map import Calibration

ENOUGH_POSITIVES = 40
"""Where a map expects so many rows to have a tag, the rows alone give its rate."""
_FEWEST_EXPECTED = 0.25
_ODDS_OF_LUCK = 100
_LEAST_SPREAD, _FEWEST_TAGS = 0.1, 3


def seen_rates(scores: Scores, class_counts: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Each tag's rate, and which tags the rows leave out, if any. Those get the rate that their counts suggest."""
    seen, rows = scores.label_counts.cpu().double(), scores.labelled_rows.cpu().clamp(min=1)
    rates = seen.clamp(min=0.5).minimum(rows - 0.5) / rows
    if class_counts is None or (present := (seen > 0) & (class_counts > 0)).sum() < _FEWEST_TAGS:
        return rates, None
    expected = class_counts * rows * (seen[present].sum() / (class_counts * rows)[present].sum())
    # Negative binomial, with as much spread around their counts as the other tags show.
    excess = ((seen - expected).square() - expected)[present].sum() / expected[present].square().sum()
    spread = excess.clamp(min=0) + _LEAST_SPREAD
    unobserved = (seen == 0) & ((spread * expected).log1p() / spread > math.log(_ODDS_OF_LUCK * len(seen)))
    return rates.where(~unobserved, (expected / rows).clamp(max=0.5)), unobserved if unobserved.any() else None


def with_fitted_rates(calibration: Calibration, scores: Scores, enough_positives: float) -> Calibration:
    """The same map, with a prior between the rows' rates and the mean of its own probabilities on them.

    A shrunk map does not follow the luck of a rare tag's few positives, so re-aiming must not undo that luck either.
    The rows decide alone from `enough_positives` on, and never for a tag that nobody labelled.
    """
    assert calibration.prior is not None
    if torch.minimum(scores.label_counts, scores.labelled_rows - scores.label_counts).amin() > 2 * enough_positives:
        return calibration
    unmasked = Scores(scores.values, scores.labels[:, 0], kept=scores.kept)  # an unlabelled entry has a forecast too
    total = sum(column_sums(calibration(chunk).sigmoid_()).double() for _, chunk in unmasked.chunks())
    # A sharp model's mean rests on the very positives that the rows lack.
    own = torch.as_tensor(total).cpu().clamp(_FEWEST_EXPECTED, scores.rows - _FEWEST_EXPECTED) / scores.rows
    evidence = scores.labelled_rows.cpu() * own * (1 - own)
    trust = (1 - evidence / enough_positives).clamp(min=0).where(evidence > 0, 1)
    return calibration.replace(prior=calibration.prior.cpu().double().lerp(own, trust))
