"""The table of all classes, with those least to be trusted first."""

from typing import Any

import torch
from torch import Tensor

from ..metrics.binning import Weights
from ..metrics.bounds import repetition, wilson, z_score
from ..metrics.ranking import ranking_scores
from .answers import Answers

_DOUBTED_ROWS = 50
"""A class's gap is ranked as if it had this many more answers, all calibrated, so that a few cannot lead by luck."""
FEWEST_TO_JUDGE = 5


def strict_z(classes: int) -> float:
    """Every class gets a try, so one is singled out only where luck would single out none in 19 reports of 20."""
    return z_score(1 - 0.05 / classes)


def class_columns(answers: Answers) -> dict[str, Tensor]:
    """One value a class, or NaN. Confidence and precision are of the rows that were given that class."""
    scores, weights = answers.scores, answers.weights
    if scores.multi_label:
        given = answers.chosen & (scores.labels >= 0)
        rows, classes = given.nonzero().T
        probs = torch.cat([probs[given[part]] for part, probs in scores.probability_chunks()])
        right = scores.labels[rows, classes] > 0
        weights, rows = weights.of_entries(rows, classes, right)
    else:
        rows, classes = torch.arange(scores.rows, device=scores.device), scores.predicted
        probs, right = scores.probability_of(classes), classes == scores.labels

    def total(weighing: Weights, values: Tensor | None = None) -> Tensor:
        return weighing.by_cell(classes, scores.classes, values, rows)[:, 0]

    once, weight = Weights(scores.rows), total(weights)
    confidence, precision = total(weights, probs) / weight, total(weights, right) / weight
    as_good_as = _equal_rows(weights, rows, classes, right, scores.classes) / repetition(answers.groups)
    low, high = wilson(precision.clamp(max=1), as_good_as)
    least, most = wilson(precision.clamp(max=1), as_good_as, strict_z(scores.classes))
    columns = {
        "rows": scores.label_counts,
        "predicted": total(once).long(),
        "precision": precision,
        "recall": total(once, right) / scores.label_counts,
        "confidence": confidence,
        "gap": confidence - precision,
        "gap_low": confidence - high,
        "gap_high": confidence - low,
        "beyond_luck": ((confidence < least) | (confidence > most + 1e-6)) & (as_good_as >= FEWEST_TO_JUDGE - 1e-6),
    }
    if scores.multi_label:
        columns["average_precision"] = ranking_scores(scores, answers.weights)[:, 0, 0]
    return {name: values.cpu() for name, values in columns.items()}


def _equal_rows(weights: Weights, rows: Tensor, classes: Tensor, right: Tensor, size: int) -> Tensor:
    """How many answers of equal weight would tell each class's precision as well.

    Weights follow the labels, so a class's right and wrong answers weigh differently, and the rarer kind brings most
    of the noise. Its heavy rows may all be missing, so each kind counts one more row of a usual weight.
    """
    if weights.base is None:
        return weights.by_cell(classes, size)[:, 0]
    cells, usual = classes + size * right, weights.base.square().mean()
    sums, squares = (weights.by_cell(cells, 2 * size, each, rows).view(2, size) for each in (None, weights.base[rows]))
    return sums.sum(0).square() / (sums.flip(0) * (squares + usual**2) / (sums + usual)).sum(0)


def class_rows(
    names: list[str], counts: Tensor | None, columns: dict[str, Tensor], before: dict[str, Tensor] | None
) -> list[dict[str, Any]]:
    """The rows of `per_class`. Classes whose gap is beyond luck lead, and each part is ranked by its shrunk gap."""
    answers = columns["predicted"]
    concern = (columns["gap"].abs() * answers / (answers + _DOUBTED_ROWS)).nan_to_num(0) + columns["beyond_luck"]
    columns = columns if before is None else columns | {"recall_before": before["recall"]}
    lists = {"train_count": [None] * len(names) if counts is None else [_plain(count) for count in counts.tolist()]}
    lists |= {name: [each if each == each else None for each in values.tolist()] for name, values in columns.items()}
    return [
        {"name": names[index], "id": index} | {name: values[index] for name, values in lists.items()}
        for index in concern.argsort(descending=True, stable=True).tolist()
    ]


def _plain(count: float) -> float:
    return int(count) if count == int(count) else count
