"""How each metric and its change are written, on the page, in the terminal and on the card."""

import math
from dataclasses import dataclass

from ..metrics import Interval
from ..metrics.registry import METRICS, Metric
from .results import Report

_HEADLINES = {
    False: ("accuracy", "nll", "ece", "worst_third_ece", "balanced_accuracy"),
    True: ("mean_average_precision", "nll", "micro_f1", "ece"),
}
_ROUNDING = 1e-6
"""What float32 alone can do to a metric."""


def decimals_for(metric: Metric, *values: float) -> int:
    """Enough for two digits of the smallest value, since a mean over thousands of classes is tiny."""
    smallest = min((abs(value) for value in values if _ROUNDING < abs(value) < math.inf), default=1)
    two_digits = 1 - math.floor(math.log10(smallest))
    return max(2, two_digits - 2) if metric.percent else max(3 if smallest >= 1 else 4, two_digits)


def written(metric: Metric, value: float, decimals: int | None = None) -> str:
    return f"{value:.{decimals or decimals_for(metric, value)}{'%' if metric.percent else 'f'}}"


def title_of(metric: Metric, multi_label: bool) -> str:
    return "BCE" if multi_label and metric.name == "nll" else str(metric.title)


@dataclass(frozen=True)
class Line:
    """One metric: a value with its interval for each view, then the change, which is in points for a percentage.

    `verdict` is "better", "worse", "unchanged" or "uncertain", or empty where nothing is compared.
    """

    key: str
    metric: Metric
    title: str
    values: list[tuple[str, str]]
    change: tuple[str, str] | None
    verdict: str
    if_calibrated: str


def lines(report: Report, group: str | None = None) -> list[Line]:
    """The headline metrics first."""
    leading = _HEADLINES[report.multi_label]
    keys = {name: f"{name}_{group}" if group else name for name in [*leading, *METRICS] if METRICS[name].title}
    return [
        _line(report, key, METRICS[name])
        for name, key in keys.items()
        if any(key in view.intervals for view in report.views)
    ]


def headlines(report: Report) -> list[Line]:
    return lines(report)[:4]


def _line(report: Report, key: str, metric: Metric) -> Line:
    intervals, perfect = [view.intervals.get(key) for view in report.views], report.views[-1].if_calibrated.get(key)
    values = [each.value for each in intervals if each]
    change, verdict, decimals = None, "", decimals_for(metric, *values)
    if drop := report.difference.get(key):
        verdict = _verdict(metric, drop)
        finer = decimals_for(metric, *values, drop.value) if verdict in ("better", "worse") else decimals
        value, high, low = (f"{0 - round(end * (100 if metric.percent else 1), finer):+.{finer}f}" for end in drop)
        change = (f"{value} points" if metric.percent else value, f"{low} to {high}")
    return Line(
        key,
        metric,
        title_of(metric, report.multi_label),
        [_with_interval(metric, each, decimals) for each in intervals],
        change,
        verdict,
        "" if perfect is None else written(metric, perfect, decimals),
    )


def _verdict(metric: Metric, drop: Interval) -> str:
    if abs(drop.value) < _ROUNDING:
        return "unchanged"
    if drop.low > 0 or drop.high < 0:
        return "better" if (drop.value < 0) == metric.higher_is_better else "worse"
    return "uncertain"


def _with_interval(metric: Metric, interval: Interval | None, decimals: int) -> tuple[str, str]:
    if interval is None:
        return "no rows", ""
    value, low, high = (written(metric, number, decimals) for number in interval)
    return value, f"{low} to {high}"
