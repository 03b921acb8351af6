"""How each metric and its change are written, on the page, in the terminal and on the card."""

from dataclasses import dataclass

from ..metrics import Interval
from ..metrics.registry import METRICS, Metric
from .results import Report

_HEADLINES = {
    False: ("accuracy", "nll", "ece", "worst_third_ece", "balanced_accuracy"),
    True: ("mean_average_precision", "nll", "micro_f1", "ece"),
}


def written(metric: Metric, value: float, decimals: int = 2) -> str:
    return f"{value:.{decimals}%}" if metric.percent else _plain(value)


def _plain(value: float, sign: str = "") -> str:
    return f"{value:{sign}.{5 if abs(value) < 0.01 else 4 if abs(value) < 1 else 3}f}"


def _change(metric: Metric, value: float) -> str:
    return f"{100 * value:+.2f}" if metric.percent else _plain(value, "+")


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
    change, verdict = None, ""
    if drop := report.difference.get(key):
        value, high, low = (_change(metric, 0 - end) for end in drop)
        change = (f"{value} points" if metric.percent else value, f"{low} to {high}")
        verdict = "unchanged" if abs(drop.value) < 1e-9 else "uncertain"
        if drop.low > 1e-9 or drop.high < -1e-9:
            verdict = "better" if (drop.value < 0) == metric.higher_is_better else "worse"
    values = [_with_interval(metric, view.intervals.get(key)) for view in report.views]
    perfect = report.views[-1].if_calibrated.get(key)
    title = title_of(metric, report.multi_label)
    return Line(key, metric, title, values, change, verdict, "" if perfect is None else written(metric, perfect))


def _with_interval(metric: Metric, interval: Interval | None) -> tuple[str, str]:
    if interval is None:
        return "no rows", ""
    value, low, high = (written(metric, number) for number in interval)
    return value, f"{low} to {high}"
