"""A report for a terminal: the verdict first."""

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from .._core.errors import printable
from . import tables
from .results import Report

_STYLES = {"better": "green", "worse": "red"}


def print_report(report: Report) -> None:
    console, facts = Console(markup=False, emoji=False, highlight=False), report.facts

    def say(text: str, style: str | None = None) -> None:
        console.print(printable(text), style=style, soft_wrap=True)

    say(f"{facts['model']} on {facts['dataset']}", "bold")
    for warning in facts["warnings"]:
        say(f"Warning: {warning}", "yellow")
    for heading, sentences in report.verdict.items():
        console.print()
        say(f"{heading}:", f"bold {_STYLES.get(heading.lower(), '')}")
        for sentence in sentences:
            say(f"  {sentence}")
    for table in [
        *tables.model_tables(report),
        tables.metric_table(report, by_group=False),
        *tables.prior_tables(report),
        *tables.decision_tables(report),
    ]:
        columns = (Column(name, justify="right" if place else "left") for place, name in enumerate(table.header))
        shown = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for row in table.rows:
            shown.add_row(*(Text(printable(cell.text), _STYLES.get(cell.tone, "")) for cell in row))
        console.print(f"\n{table.title}", style="bold")
        console.print(shown)
    console.print()
    for note in facts["notes"][len(facts["warnings"]) :]:
        say(note)
