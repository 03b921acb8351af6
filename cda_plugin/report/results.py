"""What a report shows, and how each number is written."""

from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from ..metrics import Interval, PrecisionRecall, Reliability
from ..metrics.registry import METRICS, Metric


def written(metric: Metric, value: float, signed: bool = False) -> str:
    sign = "+" if signed else ""
    return f"{100 * value:{sign}.2f}%" if metric.percent else f"{value:{sign}.{4 if abs(value) < 1 else 3}f}"


SHOWN = {name: metric for name, metric in METRICS.items() if metric.title}
GROUPS = {"many": "Many-shot", "medium": "Medium-shot", "few": "Few-shot"}


@dataclass(frozen=True)
class View:
    """One set of logits on the scored rows: before calibration, or after."""

    title: str
    intervals: dict[str, Interval]
    reliability: Reliability
    by_class: dict[str, Tensor]
    curves: dict[str, PrecisionRecall] = field(default_factory=dict)

    @property
    def summary(self) -> dict[str, float]:
        return {name: interval.value for name, interval in self.intervals.items()}


@dataclass(frozen=True)
class Line:
    """One metric as it is shown: a value with its interval for each view, then the change."""

    key: str
    title: str
    values: list[tuple[str, str]]
    change: tuple[str, str] | None
    verdict: str


@dataclass(frozen=True)
class Report:
    """`facts` is the part of `report.json` that describes the run, and holds no local path."""

    facts: dict[str, Any]
    views: list[View]
    class_counts: Tensor | None
    class_names: list[str]
    difference: dict[str, Interval] = field(default_factory=dict)
    methods: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def before(self) -> dict[str, float]:
        return self.views[0].summary

    @property
    def after(self) -> dict[str, float] | None:
        return self.views[1].summary if len(self.views) > 1 else None

    def noting(self, *notes: str, **facts: Any) -> "Report":
        return replace(self, facts=self.facts | facts | {"notes": [*self.facts["notes"], *notes]})

    def warning(self, warnings: list[str]) -> "Report":
        """The same, with these ahead of everything else."""
        return replace(self, facts=self.facts | {"warnings": warnings, "notes": warnings + self.facts["notes"]})

    def to_dict(self) -> dict[str, Any]:
        intervals = dict(zip(("before", "after"), (view.intervals for view in self.views), strict=False))
        intervals["before_minus_after"] = self.difference
        return {
            **self.facts,
            "before": self.before,
            "after": self.after,
            "intervals": {part: {name: ends[1:] for name, ends in found.items()} for part, found in intervals.items()},
            "methods": self.methods,
        }

    def lines(self, group: str | None = None) -> list[Line]:
        lines = []
        for name, metric in SHOWN.items():
            key = f"{name}_{group}" if group else name
            if any(key in view.intervals for view in self.views):
                values = [_written(metric, view.intervals.get(key)) for view in self.views]
                change, verdict = None, ""
                if drop := self.difference.get(key):
                    change = _written(metric, Interval(0 - drop.value, 0 - drop.high, 0 - drop.low), signed=True)
                    if drop.low > 1e-9 or drop.high < -1e-9:
                        verdict = "better" if (drop.value < 0) == metric.higher_is_better else "worse"
                lines.append(Line(key, str(metric.title), values, change, verdict))
        return lines

    def grouped_lines(self) -> dict[str, list[Line]]:
        sections = {"All classes": self.lines()} | {title: self.lines(group) for group, title in GROUPS.items()}
        return {title: lines for title, lines in sections.items() if lines}


def _written(metric: Metric, interval: Interval | None, signed: bool = False) -> tuple[str, str]:
    if interval is None:
        return "no rows", ""
    value, low, high = (written(metric, number, signed) for number in interval)
    return value, f"{low} to {high}"
