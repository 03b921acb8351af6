"""The model card of a scored model: the plain card, with results and the reliability diagram."""

from dataclasses import replace

from ..export.card import Card, markdown_text
from ..metrics.registry import METRICS
from . import tables
from .charts import reliability_charts
from .picture import as_png
from .results import Report


def _markdown(table: tables.Table) -> str:
    cells = [[markdown_text(f"{text} ({aside})" if aside else text) for text, aside, _ in row] for row in table.rows]
    rows = [table.header, ["---"] * len(table.header), *cells]
    return "\n".join([f"### {table.title}\n\n{table.about}\n", *(f"| {' | '.join(row)} |" for row in rows)])


def with_results(card: Card, report: Report) -> Card:
    from huggingface_hub import EvalResult

    facts, after = report.facts, report.after or {}
    said = [f"**{heading}:** {markdown_text(' '.join(sentences))}" for heading, sentences in report.verdict.items()]
    results = [
        f"## Results on {markdown_text(facts['dataset'])}",
        *(f"**Warning:** {markdown_text(warning)}" for warning in facts["warnings"]),
        *said,
        "\n".join(f"- {markdown_text(note)}" for note in facts["notes"][len(facts["warnings"]) :]),
        *map(_markdown, [tables.metric_table(report, by_group=False), *tables.decision_tables(report)]),
        "![Reliability before and after calibration](reliability.png)",
    ]
    eval_results = [
        EvalResult(
            task_type="image-classification",
            dataset_type=facts["dataset"],
            dataset_name=facts["dataset"],
            metric_type=name,
            metric_name=metric.title + ", weighed to the target prior" * facts["rows_weighed"],
            metric_value=after[name],
        )
        for name, metric in METRICS.items()
        if name in after and metric.title
    ]
    name = (card.repo_id or facts["model"]).rpartition("/")[2] or "model"
    return replace(
        card,
        results="\n\n".join(results),
        metadata={"model_name": name, "eval_results": eval_results},
        figures={"reliability.png": as_png(reliability_charts(report))},
    )
