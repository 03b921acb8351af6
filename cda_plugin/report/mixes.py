"""Which class mixes a report shows, and whether the scored rows have the one that the probabilities are meant for."""

from typing import Any

import torch
from torch import Tensor

from ..calibration import Calibration
from ..metrics.bounds import repetition
from ..task import Predictions
from ..task.priors import lacking_rows
from .answers import Answers

_TELLING_NATS, _TELLING_SHARE, _STANDARD_ERRORS = 0.02, 0.05, 5


def named_prior(calibration: Calibration | None) -> Tensor | None:
    """The class mix to weigh the scored rows to. Where it was read off held-out rows, they should have it already."""
    return None if calibration is None or calibration.prior_source in ("calibration", "held-out") else calibration.prior


def usual_mixes(rows: Predictions, name: str, own: Tensor | None) -> dict[str, Any]:
    """The rows' own class mix, and the uniform one if that is another."""
    mixes = {name: own}
    if rows.task.multi_label and rows.task.classes > 1:
        return mixes
    counts = rows.scores.labels.flatten().long().bincount()
    uniform = torch.full([rows.task.classes], 1 / len(rows.task.label_names))
    uneven = counts.max() > 1.1 * counts[counts > 0].min() + 1
    return mixes | {"uniform": uniform} if uneven and not is_among(uniform, mixes) else mixes


def is_among(prior: Tensor, mixes: dict[str, Any]) -> bool:
    return any(mix is not None and torch.allclose(prior.cpu().float(), mix.cpu(), 0.05) for mix in mixes.values())


def another_mix(answers: Answers, calibration: Calibration | None) -> list[str]:
    if answers.prior is not None or calibration is None or not _have_another_mix(answers, calibration):
        return []
    return [
        "The scored rows have another class mix than the probabilities are meant for, so a right calibration can "
        "score badly on them. Calibrate with the mix that the model will meet as the target prior."
    ]


def classes_without_rows(answers: Answers) -> list[str]:
    """No weight can stand in for such a class. They tend to be the rare ones, which a calibration helps most."""
    if answers.prior is None or answers.scores.multi_label:
        return []
    prior = answers.prior.cpu()
    absent = lacking_rows(answers.scores.label_counts.cpu(), prior)
    if (share := float(prior[absent].sum())) < _TELLING_SHARE:
        return []
    return [
        f"The scored rows lack {int(absent.sum()):,} of the classes, which make up {share:.0%} of the target prior. "
        "The scores hold for the others alone, and miss what a calibration does for these. Add rows of them."
    ]


def describe_weighing(answers: Answers) -> str:
    if answers.weights.tags is None:
        return "The scored rows are weighed to the class mix that the probabilities are meant for."
    counts, labelled = answers.scores.label_counts, answers.scores.labelled_rows
    unweighed = int(((counts == 0) | (counts == labelled)).sum())
    but = f", but for {unweighed:,} that all of them have or lack" if unweighed else ""
    return f"The scored rows are weighed to the rate that each tag's probabilities are meant for{but}."


def _have_another_mix(answers: Answers, calibration: Calibration) -> bool:
    """By the divergence of their mix from the prior, beyond what the luck of both sets of rows gives."""
    scores, prior, fitted = answers.scores, calibration.prior, calibration.label_counts
    if prior is None or fitted is None:
        return False
    counts, rows, prior = scores.label_counts.cpu().double(), scores.labelled_rows.cpu(), prior.cpu().double()
    fitted_rows = fitted.sum().cpu() / prior.sum()
    luck = repetition(answers.groups) * ((1 / rows + 1 / fitted_rows) / 2).where(rows > 0, 0)
    shares = counts / rows
    if scores.multi_label:
        shares, prior = torch.cat([shares, 1 - shares]), torch.cat([prior, 1 - prior])
    divergence = torch.xlogy(shares, shares / prior).nansum()
    return bool(divergence > _TELLING_NATS + luck.sum() + _STANDARD_ERRORS * (2 * luck.square().sum()).sqrt())
