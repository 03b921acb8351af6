"""The before and after table, for a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table

from .._core.errors import printable
from .results import Report


def print_report(report: Report) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    table = Table("Metric", box=box.SIMPLE_HEAD)
    for view in report.views:
        table.add_column(view.title, justify="right")
    table.add_column("Change (95% interval)" if report.difference else "95% interval", justify="right")
    for section, (title, lines) in enumerate(report.grouped_lines().items()):
        for line in lines:
            last = "{} ({})".format(*line.change) if line.change else "" if report.difference else line.values[0][1]
            style = {"better": "green", "worse": "red"}.get(line.verdict)
            name = f"{line.title}, {title.lower()}" if section else line.title
            table.add_row(name, *(value for value, _ in line.values), last, style=style)
    facts = report.facts
    console.print(printable(f"{facts['model']} on {facts['dataset']}"), style="bold", soft_wrap=True)
    for warning in facts["warnings"]:
        console.print(printable(f"Warning: {warning}"), style="yellow", soft_wrap=True)
    console.print(table)
    for note in facts["notes"][len(facts["warnings"]) :]:
        console.print(printable(note), soft_wrap=True)
