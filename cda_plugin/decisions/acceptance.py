"""Accept answers as far as a test of their precision allows (Learn then Test, Angelopoulos et al., 2021)."""

import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._core.errors import warn
from .._core.tensors import ArrayLike
from ..task.arrays import softmax_scores, task_of
from ..task.priors import Prior, checked_prior
from .rules import NEVER, Acceptance, check_level, classes_left_out

# From strict to loose, and fixed before any row is seen. The first is as near 1 as float32 can tell apart.
_THRESHOLDS = torch.linspace(14, -10, 1201, dtype=torch.float64).sigmoid().float().unique().flip(0)
_SHARE_FOR_THE_STRICT_START = 0.2


def fit_acceptance(
    *,
    logits: ArrayLike = None,
    probs: ArrayLike = None,
    labels: ArrayLike,
    precision: float = 0.95,
    confidence: float = 0.9,
    target_prior: Prior = None,
) -> Acceptance:
    """A rule that accepts as many answers as it can while, with this `confidence`, `precision` of them are right.

    That holds over all accepted rows together. Where these rows cannot show it, nothing is accepted, and
    `settings["rows_needed"]` estimates how many could.

    Args:
        logits, probs: Calibrated scores of rows that the calibration did not see, such as `cross_fit` gives.
        target_prior: The class mix that the promise is for. None means that of these rows.

    >>> accept = fit_acceptance(probs=[[0.99, 0.01]] * 80 + [[0.6, 0.4]] * 40, labels=[0] * 100 + [1] * 20)
    >>> accept(probs=[[0.95, 0.05], [0.55, 0.45]]).tolist()
    [True, False]
    """
    check_level("precision", precision)
    check_level("confidence", confidence, above=0.5)
    scores = softmax_scores(logits, probs, labels, "Accepting answers")
    top, wrong = scores.probability_of(scores.predicted).cpu(), (scores.predicted != scores.labels).cpu()
    first_reached = torch.bucketize(-top, -_THRESHOLDS.to(top))
    counts = scores.label_counts.cpu().double()
    shares = counts if target_prior is None else checked_prior(target_prior, task_of(scores))
    weights = _row_weights(shares / counts, scores.labels.cpu())
    rows, errors, squares, expected = (
        first_reached.bincount(weights * values, len(_THRESHOLDS) + 1)[:-1].cumsum(0)
        for values in (1, wrong, weights * wrong, 1 - top)
    )
    # Weighed rows count in units of a typical error, were there one more of the heaviest (Fay and Feuer, 1997).
    unit = (squares + 1) / (errors + 1)
    tried, failed = rows / unit, errors / unit
    below, above = (_binomial_tail(whole, tried, 1 - precision) for whole in (failed.floor(), failed.ceil()))
    chances = below.lerp(above, failed.frac())
    passed = [_last_passed(chances, start, risk) for start, risk in _starts(rows, expected, precision, 1 - confidence)]
    settings: dict[str, Any] = {"precision": float(precision), "confidence": float(confidence)}
    if weights.min() < 1:
        settings["weighed"] = True
    settings |= classes_left_out(counts, shares)
    if max(passed, default=-1) >= 0:
        return Acceptance(_THRESHOLDS[max(passed)].repeat(scores.classes), settings, names=scores.names)
    settings["rows_needed"] = _rows_needed(tried, failed, scores.rows, precision, confidence)
    warn(why_none_is_accepted(settings))
    return Acceptance(torch.full([scores.classes], NEVER), settings, names=scores.names)


def _row_weights(by_class: Tensor, labels: Tensor) -> Tensor:
    """The heaviest row weighs 1."""
    weights = by_class[labels]
    return (weights / weights.max()).round(decimals=5)  # or a float32 prior would set equal weights apart


def promised_mix(settings: Mapping[str, Any]) -> str:
    whose = "that the probabilities are meant for" if settings.get("weighed") else "of the calibration rows"
    return f"data with the class mix {whose}"


def why_none_is_accepted(settings: Mapping[str, Any]) -> str:
    precision, confidence, needed = (settings[name] for name in ("precision", "confidence", "rows_needed"))
    prospect = f"or at this model's rate about {needed:,} rows" if needed else "and no threshold comes near"
    what_it_takes = f"It takes {_flawless_rows(precision, 1 - confidence):,} confident answers that are all right"
    if needed and settings.get("weighed"):
        what_it_takes = "They are weighed to the target prior, so it takes more rows of the classes that are scarce"
    return (
        f"No answer is accepted: the calibration rows cannot show a precision of {100 * precision:.4g}% with "
        f"{100 * confidence:.4g}% confidence. {what_it_takes}, {prospect}."
    )


def _flawless_rows(precision: float, risk: float) -> int:
    return math.ceil(math.log(risk) / math.log(precision) - 1e-9)


def _starts(rows: Tensor, expected_errors: Tensor, precision: float, risk: float) -> list[tuple[int, float]]:
    """Where testing starts, and the risk that each start may take. No label is used to choose them.

    One early error ends a test that starts as strictly as it can. So most of the risk goes to a second start,
    where the probabilities themselves promise the clearest pass. The first is for when they promise too much.
    """

    def first_able(share: float) -> int:
        return int((rows < _flawless_rows(precision, share * risk)).sum())

    if (able := first_able(1)) == len(rows):
        return []
    margins = (rows * (1 - precision) - expected_errors) / rows.sqrt()
    clearest, strict = able + int(margins[able:].argmax()), first_able(_SHARE_FOR_THE_STRICT_START)
    if clearest <= strict:
        return [(clearest, risk)]
    return [(strict, _SHARE_FOR_THE_STRICT_START * risk), (clearest, (1 - _SHARE_FOR_THE_STRICT_START) * risk)]


def _last_passed(chances: Tensor, start: int, risk: float) -> int:
    """The loosest threshold before the first failure, or -1."""
    run = int(F.pad(chances[start:] > risk, (0, 1), value=True).byte().argmax())
    return start + run - 1 if run else -1


def _binomial_tail(errors: Tensor, rows: Tensor, rate: float) -> Tensor:
    """The chance of so few errors at this error rate. It is given as 1 from the mean up, where no test passes."""
    tails, hopeful = torch.ones_like(rows), errors < rows * rate
    if hopeful.any():
        errors, rows = errors[hopeful, None], rows[hopeful, None]
        # Terms over eight standard deviations further down add nothing.
        fewer = errors - torch.arange(int(min(errors.max(), 8 * (rows.max() * rate).sqrt() + 20)) + 1)
        ways = (rows + 1).lgamma() - (fewer + 1).lgamma() - (rows - fewer + 1).lgamma()
        tails[hopeful] = (ways + fewer * math.log(rate) + (rows - fewer) * math.log1p(-rate)).exp().sum(1)
    return tails


def _rows_needed(rows: Tensor, errors: Tensor, given: int, precision: float, confidence: float) -> int | None:
    """How many rows like the `given` ones would pass at the best threshold. None if none is precise enough."""
    rate, seen = 1 - precision, errors / rows
    if not (hopeful := seen < rate).any():
        return None
    usual = NormalDist().inv_cdf(confidence) ** 2 * rate * precision / (rate - seen).square()
    accepted = usual.clamp(min=_flawless_rows(precision, 1 - confidence))
    factor = float((accepted / rows)[hopeful].min())
    return math.ceil(given * (factor if factor > 1 else 2) - 1e-9)
