"""Turn predictions into the computed results that a report shows."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import metrics
from .._version import __version__
from ..calibration import Calibration
from ..decisions import Rule
from ..export.card import describe_prior, describe_rule
from ..metrics.bootstrap import estimates
from ..metrics.bounds import Estimate, repetition, z_score
from ..metrics.groups import shot_groups
from ..metrics.summaries import defined_values, summarise
from ..metrics.sums import Options
from ..models.classifier import Classifier
from ..task import HeldOut, Predictions
from .answers import Answers
from .classes import class_columns, class_rows
from .decisions import scored_decisions
from .mixes import another_mix, classes_without_rows, describe_weighing, is_among, named_prior, usual_mixes
from .results import Report, View
from .verdict import verdict

_SINGLE_CURVES = 5
_Z = z_score(0.95)
_BY_PRIOR = ("accuracy", "balanced_accuracy", "nll", "ece", "auroc", "micro_precision", "micro_recall")


@dataclass(frozen=True)
class Scoring:
    n_bins: int = 10
    tace_bins: int | None = None
    uce_bins: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        self.options(None)  # refused now, not after the forward pass

    def options(self, class_counts: Tensor | None) -> Options:
        return Options(class_counts, self.n_bins, self.tace_bins, self.uce_bins)

    def answers(self, held_out: HeldOut[Predictions], logits: Tensor, prior: Tensor | None) -> Answers:
        return Answers(held_out.scored, logits, self.options(held_out.class_counts), prior)


@dataclass(frozen=True)
class Fitted:
    """A calibration, with its honest answers on the scored rows.

    Attributes:
        own_prior: The class mix of the calibration rows.
        rules: The calibration's own; or, where it was fitted on the scored rows, those of the other folds.
        others: Each method's name and its logits for the scored rows.
    """

    calibration: Calibration
    own_prior: Tensor
    logits: Tensor
    rules: Mapping[str, Rule]
    others: Iterable[tuple[str, Tensor]]


def measured(
    model: Classifier | None,
    held_out: HeldOut[Predictions],
    calibration: Calibration | None,
    prior: Tensor | None,
    scoring: Scoring,
) -> Report:
    """The scored rows as the model answers them, with its calibration if it has one."""
    logits, rules = held_out.scored.logits, {} if calibration is None else calibration.rules
    answers = scoring.answers(held_out, logits if calibration is None else calibration(logits), prior)
    answers = replace(answers, rules=rules)
    mixes = usual_mixes(held_out.scored, "scored", None)
    if prior is not None and answers.checked[1] is not None and not is_among(prior, mixes):
        mixes["given"] = prior
    priors = {name: {"before": summary_of(replace(answers, prior=mix), _BY_PRIOR)} for name, mix in mixes.items()}
    report = _report(_facts(model, held_out, scoring), {"Measured": answers}, priors, calibration)
    return report.noting(*map(describe_rule, rules.values()))


def compared(model: Classifier | None, held_out: HeldOut[Predictions], fitted: Fitted, scoring: Scoring) -> Report:
    """The scored rows before and after a calibration, and after each other method."""
    calibration = fitted.calibration
    assert calibration.prior is not None
    before = scoring.answers(held_out, held_out.scored.logits, named_prior(calibration))
    after = replace(before, logits=fitted.logits, rules=fitted.rules)

    def aimed_at(mix: Tensor) -> dict[str, dict[str, float]]:
        sides = {"before": before.logits, "after": fitted.logits + calibration.shift_to(mix).to(fitted.logits)}
        return {
            side: summary_of(replace(before, logits=logits, prior=mix), _BY_PRIOR) for side, logits in sides.items()
        }

    mixes = usual_mixes(held_out.parts[0], "calibration", fitted.own_prior)
    if not is_among(calibration.prior, mixes):
        mixes[calibration.prior_source] = calibration.prior
    changed = int((before.chosen != after.chosen).reshape(len(after.chosen), -1).any(1).sum())
    facts = _facts(model, replace(held_out, calibration=held_out.parts[0]), scoring) | {
        "cross_fitted": held_out.calibration is None,
        "method": calibration.method,
        "prior": {"source": calibration.prior_source, "shares": calibration.prior.tolist()},
        "changed_predictions": changed,
    }
    priors = {name: aimed_at(mix) for name, mix in mixes.items()} if len(mixes) > 1 else {}
    report = _report(facts, {"Before": before, "After": after}, priors, calibration)
    methods = {
        name: report.views[1].summary if name == calibration.method else summary_of(replace(before, logits=logits))
        for name, logits in fitted.others
    }
    rows, what = after.scores.rows, "changed their tags" if calibration.multi_label else "changed class"
    return replace(report, methods=methods).noting(
        *(["Each row is scored by a fit on the four fifths that it is not among."] if facts["cross_fitted"] else []),
        f"The method is {calibration.method}. The probabilities are meant for {describe_prior(calibration)}.",
        f"{changed:,} of {rows:,} predictions ({changed / rows:.1%}) {what}.",
        *(["Before applies tags at 0.5, and After at the fitted thresholds."] if "tags" in fitted.rules else []),
        *map(describe_rule, calibration.rules.values()),
    )


def summary_of(answers: Answers, names: Collection[str] | None = None) -> dict[str, float]:
    if names is not None and answers.scores.classes > 2:
        names = [name for name in names if name != "auroc"]
    return defined_values(summarise(answers.scores, answers.deciding, answers.weights, names))


def _report(
    facts: dict[str, Any], sides: dict[str, Answers], priors: dict[str, Any], calibration: Calibration | None
) -> Report:
    found = [estimates(*each.checked, each.deciding, seed=facts["seed"], groups=each.groups) for each in sides.values()]
    views = [_view(title, answers, each) for (title, answers), each in zip(sides.items(), found, strict=True)]
    *_, last = sides.values()
    names, counts = list(last.rows.task.names), last.options.class_counts
    groups = {} if counts is None else shot_groups(counts)
    report = Report(
        facts | {"rows_weighed": last.checked[1] is not None, "repetition": repetition(last.groups)},
        views,
        counts,
        names,
        {group: int(members.sum()) for group, members in groups.items()},
        class_rows(names, counts, views[-1].by_class, views[0].by_class if views[1:] else None),
        priors if len(priors) > 1 else {},
        scored_decisions(last, groups),
        {name: each.minus(found[1][name], _Z) for name, each in found[0].items() if found[1:] and name in found[1]},
    )
    if last.checked[1] is not None:
        report = report.noting(describe_weighing(last))
    lacking = classes_without_rows(last)
    warnings = _one_answer(sides) + _repeats(last.rows) + another_mix(last, calibration) + lacking
    return replace(report, verdict=verdict(report, lacks_classes=bool(lacking))).warning(warnings)


def _repeats(rows: Predictions) -> list[str]:
    if rows.distinct is None:
        return []
    return [
        f"The {len(rows.labels):,} scored rows look like copies or frames of about {len(rows.distinct):,} images. "
        "The scores count every row, and their intervals each image once."
    ]


def _one_answer(sides: dict[str, Answers]) -> list[str]:
    """Such a model can have a fine accuracy and no calibration error."""
    when = {"Measured": "The model", "Before": "Before calibration, the model", "After": "The calibrated model"}
    warnings = []
    for title, answers in sides.items():
        chosen, labels, names = answers.chosen, answers.scores.labels, answers.rows.task.label_names
        if (chosen == chosen[0]).all() and (labels != labels[0]).any():
            answer = (
                repr(names[int(chosen[0])]) if chosen[0].numel() == 1 else "the same tags" if chosen.any() else "no tag"
            )
            warnings.append(f"{when[title]} gives {answer} for every scored row, however good its other figures look.")
    return warnings


def _view(title: str, answers: Answers, found: dict[str, Estimate]) -> View:
    task, counts = answers.rows.task, answers.options.class_counts
    rows: dict[str, Any] = {"logits": answers.logits, "labels": answers.rows.labels, "multi_label": task.multi_label}
    rows["target_prior"] = answers.prior
    perfect = {name: each.if_calibrated for name, each in found.items() if each.if_calibrated is not None}
    view = View(
        title,
        {name: each.interval(_Z) for name, each in found.items()},
        {name: float(np.nanmean(draws)) for name, draws in perfect.items() if np.isfinite(draws).any()},
        metrics.reliability(**rows, n_bins=answers.options.n_bins),
        class_columns(answers),
    )
    shown = answers.scores.label_counts.cpu().nonzero()[:, 0]
    if not task.multi_label or not len(shown):
        return view
    if counts is not None:
        shown = shown[counts[shown].argsort(descending=True, stable=True)]
    # Spaced by ratio, since most labels are rare.
    ranks = (len(shown) ** torch.linspace(0, 1, _SINGLE_CURVES)).round().long().unique() - 1
    curves = {"All labels": metrics.precision_recall_curve(**rows)}
    for class_id in shown[ranks].tolist() if task.classes > 1 else ():
        curves[task.names[class_id]] = metrics.precision_recall_curve(**rows, class_id=class_id)
    return replace(view, curves=curves)


def _facts(model: Classifier | None, held_out: HeldOut[Predictions], scoring: Scoring) -> dict[str, Any]:
    """The parts of `report.json` that every run has."""
    roles = {"calibration": ("Fitted", held_out.calibration), "scored": ("Scored", held_out.scored)}
    used = {role: (verb, rows) for role, (verb, rows) in roles.items() if rows is not None}
    notes = [f"{verb} on {rows.scores.rows:,} rows from {rows.origin}." for verb, rows in used.values()]
    counts_from = held_out.counts_origin
    return {
        "model": "Saved predictions" if model is None else model.name,
        "dataset": held_out.name,
        "commits": {"model": model.commit if model else None, "dataset": held_out.commit},
        "multi_label": held_out.task.multi_label,
        "splits": {role: {"source": rows.origin, "rows": rows.scores.rows} for role, (_, rows) in used.items()},
        "class_counts_source": counts_from,
        "classes_matched_by": held_out.task.matched_by,
        "seed": scoring.seed,
        "n_bins": scoring.n_bins,
        "warnings": [],
        "notes": [
            *notes,
            f"Class counts come from {counts_from}." if counts_from else "No training class counts were given.",
            held_out.task.describe_matching(),
        ],
        "versions": {"cda_plugin": __version__}
        | {name: version(name) for name in ("torch", "timm", "transformers", "datasets")},
    }
