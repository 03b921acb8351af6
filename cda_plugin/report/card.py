"""The model card of a scored model: the plain card, with results and the reliability diagram."""

from dataclasses import replace

from ..export.card import Card, markdown_text
from .figures import reliability_of, rendered
from .results import SHOWN, Report


def with_results(card: Card, report: Report) -> Card:
    from huggingface_hub import EvalResult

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
        for name, metric in SHOWN.items()
        if name in after
    ]
    name = (card.repo_id or facts["model"]).rpartition("/")[2] or "model"
    return replace(
        card,
        results="\n".join(results),
        metadata={"model_name": name, "eval_results": eval_results},
        figures={"reliability.png": rendered(reliability_of(report), "png")},
    )
