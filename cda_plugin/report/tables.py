"""A report's tables as text, which the page, the terminal and the card each lay out in their own way."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..decisions.acceptance import why_none_is_accepted
from ..metrics.registry import METRICS
from .lines import lines, title_of, written
from .results import GROUPS, Report

_MIXES = {
    "calibration": "Mix of the calibration rows",
    "held-out": "Mix of the held-out rows",
    "scored": "Mix of the scored rows",
    "uniform": "Equal classes",
    "given": "Given mix",
    "estimated": "Estimated mix",
}
_MARKS = {"better": "\N{CHECK MARK} better", "worse": "\N{BALLOT X} worse"}
_COMPARED = {
    False: ("accuracy", "nll", "ece", "worst_third_ece", "sce", "brier"),
    True: ("mean_average_precision", "nll", "ece", "sce", "brier"),
}


class Cell(NamedTuple):
    text: str
    aside: str = ""
    tone: str = ""


@dataclass(frozen=True)
class Table:
    """A row of one cell heads the rows below it."""

    title: str
    about: str
    header: list[str]
    rows: list[list[Cell]]


def metric_table(report: Report, by_group: bool = True) -> Table:
    rows = []
    for group in [None, *(GROUPS if by_group else ())]:
        found = lines(report, group)
        if group and found:
            rows.append([Cell(f"{GROUPS[group]} classes ({report.group_sizes[group]:,})")])
        for line in found:
            change = [Cell(*line.change or ("", "")), Cell(_MARKS.get(line.verdict, line.verdict), "", line.verdict)]
            values = [Cell(*value) for value in line.values]
            rows.append([Cell(line.title), *values, Cell(line.if_calibrated), *(change if report.difference else ())])
    about = 'Intervals hold the truth 95% of the time. "If calibrated" is what perfect probabilities would score here.'
    if by_group and report.group_sizes:
        about += " Many-shot classes have over 100 training images, and few-shot ones under 20."
        about += "" if report.multi_label else " A group's accuracy goes by true class, and its ECE by predicted class."
    header = ["Metric", *(view.title for view in report.views), "If calibrated"]
    return Table("All metrics", about, header + ["Change", "Verdict"] * bool(report.difference), rows)


def _side_by_side(report: Report, columns: list[Mapping[str, float]], names: tuple[str, ...]) -> list[list[Cell]]:
    keys = [(name, name, "") for name in names]
    keys[1:1] = [(f"{names[0]}_{group}", names[0], f", {title.lower()}") for group, title in GROUPS.items()]
    return [
        [Cell(title_of(METRICS[name], report.multi_label) + whose)]
        + [Cell(written(METRICS[name], column[key]) if key in column else "") for column in columns]
        for key, name, whose in keys
        if key in columns[0]
    ]


def prior_tables(report: Report) -> list[Table]:
    if not report.priors:
        return []
    columns = {
        f"{_MIXES[mix]}, {side}" if report.difference else _MIXES[mix]: summary
        for mix, sides in report.priors.items()
        for side, summary in sides.items()
    }
    about = "The scored rows are weighed to each mix."
    if report.difference:
        about += " After is the calibration aimed at that mix, which --target-prior chooses."
    names = tuple(name for name in next(iter(columns.values())) if name in METRICS)
    rows = _side_by_side(report, list(columns.values()), names)
    title = "Which class mix will it meet?" + " Tags are applied at 0.5 here." * ("tags" in report.decisions)
    return [Table(title, about, ["Metric", *columns], rows)]


def model_tables(report: Report) -> list[Table]:
    if not report.models:
        return []
    models = list(report.models.values())
    rows = _side_by_side(report, [model["summary"] for model in models], _COMPARED[report.multi_label])
    rows.insert(0, [Cell("Model"), *(Cell(model["name"], tone="name") for model in models)])
    rows.append([Cell("Parameters"), *(Cell(f"{model['parameters']:,}") for model in models)])
    rows.append([Cell("Images a second"), *(Cell(f"{model['images_per_second']:,.0f}") for model in models)])
    about = "Both are calibrated alike and scored on the same rows. Speed is that pass's, with decoding."
    return [Table("Teacher and student", about, ["", *map(str.capitalize, report.models)], rows)]


def method_table(report: Report) -> Table:
    shown = [METRICS[name] for name in _COMPARED[report.multi_label] if name in report.before]
    rows = [
        [Cell(method, "", "chosen" * (method == report.facts["method"]))]
        + [Cell(written(metric, summary[metric.name])) for metric in shown]
        for method, summary in report.methods.items()
    ]
    header = ["Method", *(title_of(metric, report.multi_label) for metric in shown)]
    return Table("Every method on the same rows", "The one in bold was chosen before any was scored.", header, rows)


def _share(value: float | None, interval: Any = None) -> Cell:
    return Cell("none" if value is None else f"{value:.1%}", "{:.1%} to {:.1%}".format(*interval) if interval else "")


def decision_tables(report: Report) -> list[Table]:
    layouts = {
        "shortlist": (
            "Shortlists",
            "The few classes that a reviewer should see. Coverage is how often they hold the true one.",
            ["Coverage over classes", "Coverage over rows", "Mean size"],
            lambda of: [_share(of["coverage"]), _share(of["row_coverage"]), Cell(f"{of['size'] or 0:.1f}")],
        ),
        "acceptance": (
            "Answers accepted unchecked",
            "The promise is for all accepted answers together, not for each group.",
            ["Share accepted", "Precision"],
            lambda of: [_share(of["accepted"]), _share(of["precision"], of["precision_interval"])],
        ),
        "tags": (
            "Tags",
            "At the fitted thresholds.",
            ["Precision", "Recall", "Micro F1", "Macro F1"],
            lambda of: [_share(of[key]) for key in ("micro_precision", "micro_recall", "micro_f1", "macro_f1")],
        ),
    }
    tables = []
    for name, scores in report.decisions.items():
        title, about, header, cells = layouts[name]
        if "rows_needed" in scores["target"]:
            about = why_none_is_accepted(scores["target"])
        parts = {"All": scores} | {GROUPS[group]: part for group, part in scores["groups"].items()}
        tables.append(
            Table(title, about, ["Classes", *header], [[Cell(whose), *cells(of)] for whose, of in parts.items()])
        )
    return tables
