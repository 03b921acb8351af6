"""The computed results of a run."""

from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from ..metrics import Interval, PrecisionRecall, Reliability

GROUPS = {"many": "Many-shot", "medium": "Medium-shot", "few": "Few-shot"}


@dataclass(frozen=True)
class View:
    """One set of logits on the scored rows: before calibration, or after.

    Attributes:
        if_calibrated: What each calibration error would be on these rows, were the probabilities true.
        by_class: The columns of the table of classes.
    """

    title: str
    intervals: dict[str, Interval]
    if_calibrated: dict[str, float]
    reliability: Reliability
    by_class: dict[str, Tensor]
    curves: dict[str, PrecisionRecall] = field(default_factory=dict)

    @property
    def summary(self) -> dict[str, float]:
        return {name: interval.value for name, interval in self.intervals.items()}


@dataclass(frozen=True)
class Report:
    """`facts` is the part of `report.json` that describes the run, and holds no local path.

    Attributes:
        group_sizes: The number of classes in each frequency group.
        priors: For each class mix, a summary of each view, with the rows weighed to that mix.
        models: A teacher and its student, each with its summary, size and speed.
    """

    facts: dict[str, Any]
    views: list[View]
    class_counts: Tensor | None
    class_names: list[str]
    group_sizes: dict[str, int]
    per_class: list[dict[str, Any]]
    priors: dict[str, dict[str, dict[str, float]]]
    decisions: dict[str, dict[str, Any]]
    difference: dict[str, Interval] = field(default_factory=dict)
    methods: dict[str, dict[str, float]] = field(default_factory=dict)
    models: dict[str, dict[str, Any]] = field(default_factory=dict)
    verdict: dict[str, list[str]] = field(default_factory=dict)

    @property
    def before(self) -> dict[str, float]:
        return self.views[0].summary

    @property
    def after(self) -> dict[str, float] | None:
        return self.views[1].summary if len(self.views) > 1 else None

    @property
    def multi_label(self) -> bool:
        return bool(self.facts["multi_label"])

    def noting(self, *notes: str, **facts: Any) -> "Report":
        earlier = self.facts["notes"]
        return replace(self, facts=self.facts | facts | {"notes": earlier + [n for n in notes if n not in earlier]})

    def warning(self, warnings: list[str]) -> "Report":
        """The same, with these ahead of everything but earlier warnings."""
        earlier, notes = self.facts["warnings"], self.facts["notes"]
        return replace(
            self,
            facts=self.facts | {"warnings": earlier + warnings, "notes": earlier + warnings + notes[len(earlier) :]},
        )

    def to_dict(self) -> dict[str, Any]:
        views = dict(zip(("before", "after"), self.views, strict=False))
        intervals = {part: view.intervals for part, view in views.items()} | {"before_minus_after": self.difference}
        return {
            "verdict": self.verdict,
            **self.facts,
            "before": self.before,
            "after": self.after,
            "intervals": {part: {name: ends[1:] for name, ends in found.items()} for part, found in intervals.items()},
            "if_calibrated": {part: view.if_calibrated for part, view in views.items()},
            **{name: getattr(self, name) for name in ("priors", "decisions", "methods", "models", "per_class")},
        }
