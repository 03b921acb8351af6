"""What each figure shows, on a unit square. The page draws it as SVG, and the card as PNG."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ..metrics import Reliability
from ..metrics.bounds import wilson
from .lines import lines
from .results import Report, View

INK, FAINT, BLUE, ORANGE = "#1f2933", "#9aa5b1", "#2563eb", "#c2570c"
_PALETTE = (INK, BLUE, ORANGE, "#15803d", "#9333ea", "#db2777")
_SHARES = {step / 4: f"{25 * step}%" for step in range(5)}
_FREQUENCY_BANDS, _MOST_POINTS = 10, 500


@dataclass(frozen=True)
class Marks:
    """Points joined as a "line" or "dashed", left as "dots", or drawn as "ranges" or "bars" from `start` up."""

    kind: Literal["line", "dashed", "dots", "ranges", "bars"]
    x: Any
    y: Any
    colour: str
    name: str = ""
    start: Any = 0
    size: float = 1

    def points(self) -> list[tuple[float, float, float]]:
        table = np.stack(np.broadcast_arrays(self.x, self.y, self.start), 1).astype(float)
        table = table[np.isfinite(table).all(1)]
        return [tuple(row) for row in table[:: 1 + len(table) // _MOST_POINTS].tolist()]


@dataclass(frozen=True)
class Chart:
    title: str
    alt: str
    x_label: str
    y_label: str
    marks: list[Marks]
    x_ticks: dict[float, str] = field(default_factory=_SHARES.copy)
    y_ticks: dict[float, str] = field(default_factory=_SHARES.copy)


def reliability_chart(title: str, bins: Reliability, multi_label: bool = False) -> Chart:
    filled = bins.count.numpy() > 0
    count, forecast, outcome = (values.numpy()[filled] for values in (bins.count, bins.confidence, bins.accuracy))
    low, high = wilson(outcome.clip(0, 1), count)
    edges, heights = bins.edges.numpy(), np.log1p(count) if multi_label else count
    middles, fullest = (edges[1:] + edges[:-1])[filled] / 2, count.argmax()
    marks = [
        Marks(
            "bars", middles, 0.2 * heights / heights.max(), "#dbe1e8", "Count" + " (log)" * multi_label, size=edges[1]
        ),
        Marks("dashed", [0, 1], [0, 1], FAINT, "Perfect"),
        Marks("ranges", forecast, high, BLUE, start=low),
        Marks("line", forecast, outcome, BLUE, "Observed, with 95% interval"),
        Marks("dots", forecast, outcome, BLUE, size=2),
    ]
    stated, seen = forecast[fullest], outcome[fullest]
    alt = f"Reliability diagram. In the fullest bin, {stated:.0%} is stated and {seen:.0%} comes true."
    return Chart(title, alt, *(("Probability", "Share present") if multi_label else ("Confidence", "Accuracy")), marks)


def reliability_charts(report: Report) -> list[Chart]:
    errors = next(line.values for line in lines(report) if line.key == "ece")
    return [
        reliability_chart(f"{view.title}: ECE {error}", view.reliability, report.multi_label)
        for view, (error, _) in zip(report.views, errors, strict=True)
    ]


def frequency_chart(report: Report, view: View) -> Chart:
    """Each class's results against its training count, with a line through bands of similar classes."""
    counts = report.class_counts
    if counts is not None and counts.max() > counts.min():
        sizes, label = (
            np.log10(counts.numpy().clip(min=min(0.5, float(counts[counts > 0].min()) / 2))),
            "Training images of the class",
        )
        steps = [1] if np.ptp(sizes) > 2.5 else [1, 2, 5]
        ticks = {np.log10(step) + power: f"{step * 10**power:,}" for power in range(10) for step in steps}
    else:
        sizes, label = np.arange(len(report.class_names), dtype=float), "Class id"
        ticks = {tick: f"{tick:,.0f}" for tick in np.linspace(0, sizes[-1], 5).round()}
    low, span = sizes.min(), np.ptp(sizes) or 1
    x, marks = 0.03 + 0.94 * (sizes - low) / span, []
    bands = np.array_split(np.argsort(x), min(_FREQUENCY_BANDS, len(x)))
    names = ["average_precision"] if report.multi_label else ["confidence", "precision", "recall"]
    ends = []
    for name, colour in zip(names, (BLUE, ORANGE, INK), strict=False):
        values, title = view.by_class[name].numpy(), name.replace("_", " ").capitalize()
        means = np.reshape(
            [(np.median(x[b]), np.nanmean(values[b])) for b in bands if np.isfinite(values[b]).any()], (-1, 2)
        )
        trend = Marks("dashed" if name == "precision" else "line", means[:, 0], means[:, 1], colour, title)
        marks += [Marks("dots", x, values, colour, size=2 if len(bands) == len(x) else 1), trend]  # or it hides them
        ends += (
            [f"{title} runs from {means[0, 1]:.0%} at the left to {means[-1, 1]:.0%} at the right."]
            if len(means)
            else []
        )
    ticks = {0.03 + 0.94 * (tick - low) / span: text for tick, text in ticks.items() if 0 <= tick - low <= span}
    return Chart(view.title, " ".join([f"Results against {label.lower()}.", *ends]), label, "", marks, ticks)


def precision_recall_chart(view: View) -> Chart:
    marks = []
    for (name, curve), colour in zip(view.curves.items(), _PALETTE, strict=False):
        # Recall moves only at a positive, so these points hold the whole step curve.
        steps = np.flatnonzero(np.diff(curve.recall.numpy(), prepend=0))
        steps = steps[:: 1 + 2 * len(steps) // _MOST_POINTS]
        recall = np.r_[0, curve.recall.numpy()[steps].repeat(2)[:-1]]
        marks.append(Marks("line", recall, curve.precision.numpy()[steps].repeat(2), colour, name))
    alt = f"Precision against recall. The mean average precision is {view.summary['mean_average_precision']:.2f}."
    return Chart(view.title, alt, "Recall", "Precision", marks)


def acceptance_chart(scores: dict[str, Any]) -> Chart:
    curve, target = scores["curve"], scores["target"]["precision"]
    marks = [
        Marks("dashed", [0, 1], [target] * 2, FAINT, "Asked for"),
        Marks("line", curve["accepted"], curve["precision"], BLUE, "Most confident first"),
    ]
    alt = f"Precision against the share accepted. It is {curve['precision'][-1]:.0%} when all answers are accepted."
    if scores["precision"] is not None:
        marks.append(Marks("dots", [scores["accepted"]], [scores["precision"]], ORANGE, "The fitted rule", size=3))
    return Chart("Precision as more is accepted", alt, "Share accepted", "Precision", marks)
