"""How the decision rules fare on the scored rows. They are weighed to any target prior, but for shortlists."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..metrics.bounds import repetition, wilson
from ..metrics.selective import ByConfidence
from ..metrics.tally import Tally
from .answers import Answers

_CURVE_POINTS = 100


def scored_decisions(answers: Answers, groups: dict[str, Tensor]) -> dict[str, dict[str, Any]]:
    """For each rule, its `target`, its scores, and the same by frequency group."""
    scorers = {"shortlist": _shortlist, "acceptance": _acceptance, "tags": _tags}
    everything, found = torch.ones(answers.scores.classes, dtype=torch.bool), {}
    class_sets = [each.to(answers.scores.device) for each in (everything, *groups.values())]
    for name, rule in answers.rules.items():
        if name == "tags" and not answers.scores.multi_label:
            continue
        whole, *parts = scorers[name](answers, class_sets)
        found[name] = {"target": dict(rule.settings), **whole, "groups": dict(zip(groups, parts, strict=True))}
    if "acceptance" in found:
        found["acceptance"]["curve"] = _curve(answers)
    if "tags" in found:
        found["tags"]["untagged_rows"] = int((~answers.chosen.any(1)).sum())
    return found


def _mean(values: Tensor) -> float | None:
    return float(values.double().mean()) if len(values) else None


def _shortlist(answers: Answers, class_sets: list[Tensor]) -> Iterator[dict[str, Any]]:
    """Groups go by true class."""
    labels, counts, listed = answers.scores.labels, answers.scores.label_counts, answers.decided("shortlist")
    covered, sizes = listed.gather(1, labels[:, None])[:, 0], listed.count_nonzero(1)
    by_class = labels.bincount(covered.double(), len(counts)) / counts
    for members in class_sets:
        rows = members[labels]
        yield {
            "coverage": _mean(by_class[members & (counts > 0)]),
            "row_coverage": _mean(covered[rows]),
            "size": _mean(sizes[rows]),
        }


def _acceptance(answers: Answers, class_sets: list[Tensor]) -> Iterator[dict[str, Any]]:
    """Groups go by the class that was answered."""
    scores, accepted = answers.scores, answers.decided("acceptance")
    correct, weights = scores.predicted == scores.labels, answers.weights.base
    weights = torch.ones_like(correct, dtype=torch.float64) if weights is None else weights
    for members in class_sets:
        answered = weights * members[scores.predicted]
        taken = answered * accepted
        precision, share = _share(correct, taken), _share(accepted, answered)
        as_good_as = float(taken.sum() ** 2 / taken.square().sum()) / repetition(answers.groups)
        interval = None if precision is None else wilson(precision, as_good_as)
        yield {"accepted": share, "precision": precision, "precision_interval": interval}


def _share(true: Tensor, weights: Tensor) -> float | None:
    return float((weights * true).sum() / weights.sum()) if weights.any() else None


def _tags(answers: Answers, class_sets: list[Tensor]) -> Iterator[dict[str, Any]]:
    tally = Tally.of(answers.scores, answers.weights, answers.deciding.threshold)
    for members in class_sets:
        pooled = {f"micro_{name}": float(tally.pooled(members).score(name)) for name in ("precision", "recall", "f1")}
        yield pooled | {"macro_f1": float(tally.score("f1")[members].mean())}


def _curve(answers: Answers) -> dict[str, list[float]]:
    """Precision against the share accepted, from the most confident answers down."""
    scores = answers.scores
    ranked = ByConfidence.of(
        scores.probability_of(scores.predicted), scores.predicted == scores.labels, answers.weights
    )
    shares = ranked.rows[:, 0].cumsum(0) / scores.rows
    shown = torch.searchsorted(shares, torch.linspace(0.01, 1 - 1e-6, _CURVE_POINTS).to(shares)).unique()
    return {"accepted": shares[shown].tolist(), "precision": (1 - ranked.risks()[shown, 0]).tolist()}
