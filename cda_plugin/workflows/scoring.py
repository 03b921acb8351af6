"""Turn logits into the computed results that a report shows."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

from .. import metrics
from .._version import __version__
from ..checks import checked_scores
from ..report.results import View
from .config import DataSettings, TrainConfig
from .source import Source

_SINGLE_CURVES = 5


def summary_options(source: Source, config: DataSettings) -> dict[str, Any]:
    return {
        "class_counts": source.class_counts,
        **config.model_dump(include={"n_bins", "tace_bins", "uce_bins"}),
    }


def class_names_for(source: Source) -> list[str]:
    return source.codec.names or [f"class {index}" for index in range(source.codec.classes)]


def view_of(
    title: str,
    logits: Tensor,
    labels: Tensor,
    intervals: dict[str, metrics.Interval],
    source: Source,
    n_bins: int,
) -> View:
    rows: dict[str, Any] = {"logits": logits, "labels": labels}
    reliability = metrics.reliability(**rows, n_bins=n_bins)
    present = checked_scores(**rows).label_counts.cpu() > 0
    if not source.multi_label:
        confidence = metrics.class_confidence(**rows)
        by_class = {
            "Confidence": confidence,
            "Precision": torch.as_tensor(metrics.precision(**rows)).masked_fill(
                confidence.isnan(), torch.nan
            ),
            "Accuracy (recall)": torch.as_tensor(metrics.recall(**rows)).masked_fill(~present, torch.nan),
        }
        return View(title, intervals, reliability, by_class)
    shown = present.nonzero()[:, 0]
    if source.class_counts is not None:
        shown = shown[source.class_counts[shown].argsort(descending=True, stable=True)]
    # Spaced by ratio, since most labels are rare.
    ranks = (len(shown) ** torch.linspace(0, 1, _SINGLE_CURVES)).round().long().unique() - 1
    curves = {"All labels": metrics.precision_recall_curve(**rows)} if len(shown) else {}
    for class_id in shown[ranks].tolist() if len(shown) and len(present) > 1 else ():
        curves[class_names_for(source)[class_id]] = metrics.precision_recall_curve(**rows, class_id=class_id)
    return View(
        title, intervals, reliability, {"Average precision": metrics.average_precision(**rows)}, curves
    )


def facts_of(source: Source, rows: Mapping[str, int], config: DataSettings) -> dict[str, Any]:
    """The parts of `report.json` that every run has. `rows` counts the "calibration" and "scored" rows."""
    verbs = {"calibration": "Fitted", "scored": "Scored"}
    notes = [f"{verbs[role]} on {count:,} rows from {source.origins[role]}." for role, count in rows.items()]
    counts_from = None if source.class_counts is None else source.origins["class_counts"]
    notes.append(
        f"Class counts come from {counts_from}." if counts_from else "No training class counts were given."
    )
    trained = isinstance(config, TrainConfig)
    if source.codec.dataset_names and not source.codec.model_names and source.subject and not trained:
        notes.append("The model has no class names, so its outputs were taken in the data set's order.")
    return {
        "model": source.model,
        "dataset": source.dataset,
        "multi_label": source.multi_label,
        "splits": {role: {"source": source.origins[role], "rows": count} for role, count in rows.items()},
        "class_counts_source": counts_from,
        "seed": config.seed,
        "n_bins": config.n_bins,
        "notes": notes,
        "versions": {"cda_plugin": __version__}
        | {name: version(name) for name in ("torch", "timm", "transformers", "datasets")},
    }
