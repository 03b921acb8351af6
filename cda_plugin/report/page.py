"""`report.html` and `report.json`."""

import json
from pathlib import Path

from jinja2 import Environment, PackageLoader
from markupsafe import Markup
from matplotlib.figure import Figure

from .figures import frequency_figure, precision_recall_figure, reliability_of, rendered
from .results import SHOWN, Report, written

_HEADLINES = {
    False: ("accuracy", "nll", "ece", "worst_third_ece"),
    True: ("mean_average_precision", "nll", "ece", "micro_f1"),
}
_MOST_CLASS_ROWS = 2000


def write_report(report: Report, folder: Path) -> None:
    (folder / "report.html").write_text(_html(report), encoding="utf-8", errors="backslashreplace")
    (folder / "report.json").write_text(json.dumps(report.to_dict(), indent=2), encoding="utf-8")


def _inline(figure: Figure) -> Markup:
    svg = rendered(figure, "svg").decode()
    return Markup(svg[svg.index("<svg") :].replace("'DejaVu Sans'", "system-ui"))


def _html(report: Report) -> str:
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    counts = report.class_counts
    order = range(len(report.class_names)) if counts is None else counts.argsort(descending=True, stable=True).tolist()
    columns = {
        f"{name}, {view.title.lower()}" if report.difference else name: view.by_class[name].tolist()
        for name in report.views[0].by_class
        for view in report.views
    }
    headlines = _HEADLINES[report.facts["multi_label"]]
    return environment.get_template("report.html.jinja").render(
        report=report,
        facts=report.facts,
        headlines=[line for line in report.lines() if line.key in headlines],
        reliability=_inline(reliability_of(report)),
        frequency=_inline(frequency_figure(report)),
        curves=_inline(precision_recall_figure(report)) if report.views[0].curves else None,
        metrics={name: metric for name, metric in SHOWN.items() if name in report.before},
        written=written,
        class_order=order[:_MOST_CLASS_ROWS],
        class_counts=None if counts is None else counts.tolist(),
        class_columns=columns,
    )
