"""`report.html`, `report.json` and `per_class.csv`."""

import base64
import hashlib
import json
from pathlib import Path

from jinja2 import Environment, PackageLoader

from ..io.spreadsheets import write_table
from . import charts, tables
from .lines import headlines, lines
from .results import Report

FILES = ("report.html", "per_class.csv", "report.json")
_MOST_CLASS_ROWS = 12_000


def write_report(report: Report, folder: Path) -> None:
    page, classes, numbers = (folder / name for name in FILES)
    page.write_text(_html(report), encoding="utf-8", errors="backslashreplace")
    write_table(classes, dict.fromkeys(report.per_class[0]), report.per_class)
    numbers.write_text(json.dumps(report.to_dict(), indent=2), encoding="utf-8")


def _html(report: Report) -> str:
    loader = PackageLoader(__package__, "templates")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    script = loader.get_source(environment, "classes.js")[0]
    return environment.get_template("report.html.jinja").render(
        report=report,
        facts=report.facts,
        headlines=headlines(report),
        lines=lines(report),
        tables=tables,
        charts=charts,
        classes=report.per_class[:_MOST_CLASS_ROWS],
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
