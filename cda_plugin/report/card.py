"""The model card of a scored model: the plain card, with results and the reliability diagram."""

from huggingface_hub import EvalResult

from ..calibration import Calibration
from ..models.card import markdown_text, model_card
from ..models.export import Export
from ..models.loading import Credit
from .figures import reliability_of, rendered
from .results import METRICS, Report


def write_card(
    report: Report, export: Export, calibration: Calibration, credit: Credit, repo_id: str | None
) -> None:
    facts, after = report.facts, report.after or {}
    rows = [
        f"| {line.title} | "
        + " | ".join("{} ({})".format(*cell) for cell in [*line.values, line.change] if cell)
        + " |"
        for line in report.lines()
    ]
    results = [
        f"## Results on {markdown_text(facts['dataset'])}\n",
        *(f"- {markdown_text(note)}" for note in facts["notes"]),
        "\nBrackets hold 95% bootstrap intervals; those of the change are paired.\n",
        "| Metric | Before | After | Change |\n|---|---|---|---|",
        *rows,
        "\n![Reliability before and after calibration](reliability.png)",
    ]
    eval_results = [
        EvalResult(
            task_type="image-classification",
            dataset_type=facts["dataset"],
            dataset_name=facts["dataset"],
            metric_type=name,
            metric_name=metric.title,
            metric_value=after[name],
        )
        for name, metric in METRICS.items()
        if name in after
    ]
    name = (repo_id or facts["model"]).rpartition("/")[2] or "model"
    card = model_card(
        export, calibration, credit, repo_id, "\n".join(results), model_name=name, eval_results=eval_results
    )
    card.save(export.path / "README.md")
    (export.path / "reliability.png").write_bytes(rendered(reliability_of(report), "png"))
