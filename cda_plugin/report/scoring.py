"""Turn predictions into the computed results that a report shows."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

from .. import metrics
from .._version import __version__
from ..calibration import Calibration
from ..export.card import describe_prior
from ..metrics.sums import Options
from ..models.classifier import Classifier
from ..task import HeldOut, Predictions
from .results import Report, View

_SINGLE_CURVES = 5


@dataclass(frozen=True)
class Scoring:
    n_bins: int = 10
    tace_bins: int | None = None
    uce_bins: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        Options(None, self.n_bins, self.tace_bins, self.uce_bins)  # refused now, not after the forward pass


def measured(
    model: Classifier | None, held_out: HeldOut[Predictions], calibration: Calibration | None, scoring: Scoring
) -> Report:
    """The scored rows as the model answers them, with its calibration if it has one."""
    logits = held_out.scored.logits if calibration is None else calibration(held_out.scored.logits)
    intervals = metrics.intervals(logits=logits, seed=scoring.seed, **_arguments(held_out, scoring))
    view = _view("Measured", logits, intervals, held_out, scoring.n_bins)
    return Report(_facts(model, held_out, scoring), [view], held_out.class_counts, list(held_out.task.names))


def compared(
    model: Classifier | None,
    held_out: HeldOut[Predictions],
    calibration: Calibration,
    others: Mapping[str, Calibration],
    scoring: Scoring,
) -> Report:
    """The scored rows before and after a calibration, and after each of the `others`."""
    scored, arguments = held_out.scored, _arguments(held_out, scoring)
    before, after = scored.logits, calibration(scored.logits)
    comparison = metrics.compare(before_logits=before, after_logits=after, seed=scoring.seed, **arguments)
    views = [
        _view("Before", before, comparison.before, held_out, scoring.n_bins),
        _view("After", after, comparison.after, held_out, scoring.n_bins),
    ]
    methods = {name: metrics.summary(logits=other(before), **arguments) for name, other in others.items()}
    if scored.task.multi_label:
        differs, what = ((before >= 0) != (after >= 0)).any(1), "changed their labels at a threshold of 0.5"
    else:
        differs, what = before.argmax(1) != after.argmax(1), "changed class"
    changed, rows = (int(differs[... if scored.scores.kept is None else scored.scores.kept].sum()), scored.scores.rows)
    assert calibration.prior is not None
    facts = _facts(model, held_out, scoring) | {
        "method": calibration.method,
        "prior": {"source": calibration.prior_source, "shares": calibration.prior.tolist()},
        "changed_predictions": changed,
    }
    return Report(
        facts, views, held_out.class_counts, list(held_out.task.names), comparison.difference, methods
    ).noting(
        f"The method is {calibration.method}. The probabilities are meant for {describe_prior(calibration)}.",
        f"{changed:,} of {rows:,} predictions ({changed / rows:.1%}) {what}.",
    )


def _arguments(held_out: HeldOut[Predictions], scoring: Scoring) -> dict[str, Any]:
    bins = {name: value for name, value in asdict(scoring).items() if name != "seed"}
    labels = {"labels": held_out.scored.labels, "multi_label": held_out.task.multi_label}
    return bins | labels | {"class_counts": held_out.class_counts}


def _view(
    title: str, logits: Tensor, intervals: dict[str, metrics.Interval], held_out: HeldOut[Predictions], n_bins: int
) -> View:
    task, counts = held_out.task, held_out.class_counts
    rows: dict[str, Any] = {"logits": logits, "labels": held_out.scored.labels, "multi_label": task.multi_label}
    reliability = metrics.reliability(**rows, n_bins=n_bins)
    present = held_out.scored.scores.label_counts.cpu() > 0
    if not task.multi_label:
        confidence = metrics.class_confidence(**rows)
        by_class = {
            "Confidence": confidence,
            "Precision": torch.as_tensor(metrics.precision(**rows)).masked_fill(confidence.isnan(), torch.nan),
            "Accuracy (recall)": torch.as_tensor(metrics.recall(**rows)).masked_fill(~present, torch.nan),
        }
        return View(title, intervals, reliability, by_class)
    shown = present.nonzero()[:, 0]
    if counts is not None:
        shown = shown[counts[shown].argsort(descending=True, stable=True)]
    # Spaced by ratio, since most labels are rare.
    ranks = (len(shown) ** torch.linspace(0, 1, _SINGLE_CURVES)).round().long().unique() - 1
    curves = {"All labels": metrics.precision_recall_curve(**rows)} if len(shown) else {}
    for class_id in shown[ranks].tolist() if len(shown) and len(present) > 1 else ():
        curves[task.names[class_id]] = metrics.precision_recall_curve(**rows, class_id=class_id)
    return View(title, intervals, reliability, {"Average precision": metrics.average_precision(**rows)}, curves)


def _facts(model: Classifier | None, held_out: HeldOut[Predictions], scoring: Scoring) -> dict[str, Any]:
    """The parts of `report.json` that every run has."""
    roles = {"calibration": ("Fitted", held_out.calibration), "scored": ("Scored", held_out.scored)}
    used = {role: (verb, rows) for role, (verb, rows) in roles.items() if rows is not None}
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
            *(f"{verb} on {rows.scores.rows:,} rows from {rows.origin}." for verb, rows in used.values()),
            f"Class counts come from {counts_from}." if counts_from else "No training class counts were given.",
            held_out.task.describe_matching(),
        ],
        "versions": {"cda_plugin": __version__}
        | {name: version(name) for name in ("torch", "timm", "transformers", "datasets")},
    }
