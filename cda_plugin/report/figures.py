"""Draw computed results. Nothing here touches pyplot or leaves a matplotlib setting changed."""

import io
import warnings
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from .._core.errors import printable
from ..metrics import Reliability
from .results import Report

_INK, _FAINT, _BLUE, _ORANGE = "#1f2933", "#9aa5b1", "#2563eb", "#ea7317"
_PALETTE = (_INK, _BLUE, _ORANGE, "#16a34a", "#9333ea", "#db2777")
_FREQUENCY_BANDS = 10


def _styled(axes: Any) -> Any:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(_FAINT)
    axes.tick_params(color=_FAINT, labelsize=9)
    axes.grid(color="#e4e7eb", linewidth=0.6)
    axes.set_axisbelow(True)
    return axes


def _panels(titles: list[str]) -> tuple[Figure, list[Any]]:
    figure = Figure(figsize=(4.8 * len(titles), 3.7), layout="constrained")
    panels = [_styled(axes) for axes in figure.subplots(1, len(titles), sharey=True, squeeze=False)[0]]
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title, loc="left", fontweight="bold", fontsize=11)
    return figure, panels


def reliability_figure(diagrams: Mapping[str, Reliability], multi_label: bool = False) -> Figure:
    """One diagram for each title, with 95% Wilson intervals, above the counts in its bins."""
    figure = Figure(figsize=(4.8 * len(diagrams), 5), layout="constrained")
    grid = figure.subplots(2, len(diagrams), sharex=True, sharey="row", squeeze=False, height_ratios=[4, 1])
    for (top, bottom), (title, bins) in zip(grid.T, diagrams.items(), strict=True):
        edges, filled = bins.edges.numpy(), bins.count.numpy() > 0
        count, forecast, outcome = (values.numpy()[filled] for values in (bins.count, bins.confidence, bins.accuracy))
        middle = (outcome + 1.92 / count) / (1 + 3.84 / count)
        margin = 1.96 * np.sqrt(outcome * (1 - outcome) / count + 0.96 / count**2) / (1 + 3.84 / count)
        _styled(top).plot([0, 1], [0, 1], "--", color=_FAINT, label="Perfectly calibrated")
        top.fill_between(forecast, forecast, outcome, color=_ORANGE, alpha=0.2, linewidth=0, label="Gap")
        top.vlines(forecast, middle - margin, middle + margin, color=_BLUE, linewidth=1)
        top.plot(forecast, outcome, "o-", color=_BLUE, markersize=5, label="Observed, with 95% interval")
        top.set(xlim=(0, 1), ylim=(0, 1.02))
        top.set_title(title, loc="left", fontweight="bold", fontsize=11)
        bars = _styled(bottom).bar(
            edges[:-1][filled], count, np.diff(edges)[filled], align="edge", color=_FAINT, ec="w"
        )
        if len(edges) <= 16:
            bottom.bar_label(bars, fontsize=7)
        bottom.set(xlabel="Predicted probability" if multi_label else "Confidence", yticks=[])
        bottom.set_yscale("log" if multi_label else "linear")
        bottom.margins(y=0.35)
        bottom.tick_params(which="both", left=False, labelleft=False)
        bottom.grid(False)
    grid[0, 0].set_ylabel("Share present" if multi_label else "Accuracy")
    grid[1, 0].set_ylabel("Count")
    grid[0, 0].legend(frameon=False, fontsize=9, loc="upper left")
    return figure


def reliability_of(report: Report) -> Figure:
    titled = {f"{view.title}: ECE {view.summary['ece']:.2%}": view.reliability for view in report.views}
    return reliability_figure(titled, report.facts["multi_label"])


def frequency_figure(report: Report) -> Figure:
    """Each class's results against its training count, with a line through bands of similar classes."""
    figure, panels = _panels([view.title for view in report.views])
    known = report.class_counts is not None and report.class_counts.max() > report.class_counts.min()
    sizes = np.arange(len(report.class_names), dtype=float)
    if known and report.class_counts is not None:
        sizes = report.class_counts.numpy().clip(min=0.5)
    bands = np.array_split(np.argsort(sizes), min(_FREQUENCY_BANDS, len(sizes)))
    for axes, view in zip(panels, report.views, strict=True):
        for (name, tensor), colour in zip(view.by_class.items(), (_BLUE, _ORANGE, _INK), strict=False):
            values = tensor.numpy()
            axes.plot(sizes, values, ".", color=colour, alpha=0.25, markersize=5, rasterized=len(sizes) > 400)
            points = [(np.median(sizes[b]), np.nanmean(values[b])) for b in bands if not np.isnan(values[b]).all()]
            axes.plot(*np.reshape(points, (-1, 2)).T, color=colour, linewidth=2, label=name)
        axes.set(xlabel="Training images of the class" if known else "Class id", ylim=(0, 1.02))
        if known:
            axes.set_xscale("log", subs=[2, 5])
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.xaxis.set_minor_formatter(EngFormatter(sep="") if sizes.max() < 300 * sizes.min() else NullFormatter())
            axes.tick_params(which="minor", labelsize=9, color=_FAINT)
        else:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def precision_recall_figure(report: Report) -> Figure:
    figure, panels = _panels([view.title for view in report.views])
    for axes, view in zip(panels, report.views, strict=True):
        for curve, colour in zip(view.curves.values(), _PALETTE, strict=False):
            # Recall moves only at a positive, so these points hold the whole step curve.
            steps = np.flatnonzero(np.diff(curve.recall.numpy(), prepend=0))
            steps = steps[:: 1 + len(steps) // 1000]
            axes.step(np.r_[0, curve.recall[steps]], curve.precision.numpy()[np.r_[steps[:1], steps]], color=colour)
        axes.set(xlabel="Recall", xlim=(0, 1), ylim=(0, 1.02))
    panels[0].set_ylabel("Precision")
    legend = figure.legend(
        panels[0].lines, ["-"] * len(panels[0].lines), loc="outside lower center", ncols=3, frameon=False
    )
    for text, name in zip(legend.get_texts(), report.views[0].curves, strict=True):
        # Set afterwards, since matplotlib would hide a name that starts with _ and typeset one with $.
        text.set(text=printable(name if len(name) <= 48 else f"{name[:47]}\N{HORIZONTAL ELLIPSIS}"), parse_math=False)
    return figure


def rendered(figure: Figure, kind: str) -> bytes:
    """The figure as "png" or "svg". SVG keeps text as text, so the browser's fonts draw any script."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"]) if kind == "svg" else None
        figure.savefig(buffer, format=kind, dpi=130, metadata=metadata)
    return buffer.getvalue()
