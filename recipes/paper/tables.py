"""Run the paper's tables over several seeds, and write them beside the published figures.

    python recipes/paper/tables.py --output runs/tables --seeds 0 1 2 [--reduced] [key=value ...]

Finished runs are skipped and unfinished ones resume, so the command can be repeated.
"""

import argparse
import csv
import json
import shlex
import statistics
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import cda_plugin as cda
from cda_plugin._core.files import staged_file, write_text
from cda_plugin.calibration.fit import FitOptions, fit
from cda_plugin.io.predictions import FILE_NAME, read_predictions
from cda_plugin.io.score_columns import Columns
from cda_plugin.report.charts import reliability_chart
from cda_plugin.report.picture import as_png
from cda_plugin.workflows.recipe import read_recipe

HERE = Path(__file__).parent
# Titles, the factor that each is shown at, and its decimals.
COLUMNS = {
    "accuracy": ("Accuracy %", 100, 1),
    "ece": ("ECE %", 100, 1),
    "sce": ("SCE x 1000", 1000, 2),
    "tace": ("TACE x 1000", 1000, 2),
    "brier": ("Brier", 1, 3),
    "uce": ("UCE %", 100, 1),
}
# A network and a schedule that fit two CPU cores.
REDUCED = [
    "cifar_stem=false",
    "model_args={layers: [1, 1, 1, 1], channels: [64, 64, 128, 128], stem_type: deep, stem_width: 16}",
    "epochs=30",
    "batch_size=128",
    "eval_batch_size=500",
]
Row = dict[str, str]


def run_folder(arguments: argparse.Namespace, recipe: str, seed: int) -> Path:
    return arguments.output / recipe / f"seed-{seed}"


def run(arguments: argparse.Namespace, recipe: str, seed: int) -> None:
    folder, file = run_folder(arguments, recipe, seed), HERE / f"{recipe}.yaml"
    if (folder / "report.json").exists():
        return
    command = ["train", str(file), "--output", str(folder), f"seed={seed}"]
    if "teacher" in read_recipe(file):
        teacher = f"{Path(recipe).parent}/ce"
        run(arguments, teacher, seed)
        command = ["distill", *command[1:], "--teacher", str(run_folder(arguments, teacher, seed))]
    command += [*(REDUCED if arguments.reduced else []), *arguments.overrides]
    if subprocess.run([*shlex.split(arguments.launcher), "-m", "cda_plugin", *command], check=False).returncode:
        sys.exit(f"{recipe} failed with seed {seed}. Run this command again to resume.")


def cell(arguments: argparse.Namespace, row: Row, metric: str) -> str:
    _, factor, decimals = COLUMNS[metric]
    values = []
    for seed in arguments.seeds:
        report = json.loads((run_folder(arguments, row["recipe"], seed) / "report.json").read_text())
        values.append(factor * (report["methods"] | report)[row["source"]][metric])
    text = f"{statistics.mean(values):.{decimals}f}"
    if len(values) > 1:
        text += f" ± {statistics.stdev(values):.{decimals}f}"
    return f"{text} ({factor * float(row[metric]):.{decimals}f})" if row[metric] else text


def markdown(arguments: argparse.Namespace, rows: list[Row]) -> str:
    metrics = [metric for metric in COLUMNS if rows[0][metric]]
    lines = [["Data", "Method", *(COLUMNS[metric][0] for metric in metrics)], ["---"] * (len(metrics) + 2)]
    lines += [[row["data"], row["row"], *(cell(arguments, row, metric) for metric in metrics)] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def draw(arguments: argparse.Namespace, rows: list[Row], path: Path) -> None:
    """The reliability diagrams of the first seed."""
    diagrams = {}
    for row in rows:
        saved = read_predictions(run_folder(arguments, row["recipe"], arguments.seeds[0]) / FILE_NAME, Columns())
        logits, labels = saved.scored.logits, saved.scored.labels
        if row["source"] != "before":
            logits = fit(saved.calibration, FitOptions(saved.class_counts, row["source"]))(logits)
        diagrams[row["row"]] = cda.metrics.reliability(logits=logits, labels=labels)
    with staged_file(path) as scratch:
        scratch.write_bytes(as_png([reliability_chart(*each) for each in diagrams.items()]))


def main() -> None:
    with (HERE / "published.csv").open() as file:
        published = list(csv.DictReader(file))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", choices="123", default=list("123"))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    data_sets = sorted({row["data"] for row in published})
    parser.add_argument("--data", nargs="+", choices=data_sets, default=data_sets[:2])
    parser.add_argument("--reduced", action="store_true", help="a small network and 30 epochs")
    parser.add_argument("--launcher", default=shlex.quote(sys.executable), help="such as 'accelerate launch'")
    arguments, overrides = parser.parse_known_args()
    arguments.overrides = overrides
    rows = [row for row in published if row["table"] in arguments.tables and row["data"] in arguments.data]
    for seed in arguments.seeds:
        for recipe in dict.fromkeys(row["recipe"] for row in rows):
            run(arguments, recipe, seed)

    size = "Reduced runs" if arguments.reduced else "Runs"
    parts = [f"{size}, seeds {arguments.seeds}: mean ± standard deviation, with the paper's figure in brackets."]
    for table, group in groupby(rows, lambda row: row["table"]):
        table_rows = list(group)
        parts += [f"## Table {table}", markdown(arguments, table_rows)]
        for data, data_rows in groupby(table_rows, lambda row: row["data"]):
            draw(arguments, list(data_rows), arguments.output / f"figure-{table}-{data}.png")
            parts.append(f"![Reliability on {data}](figure-{table}-{data}.png)")
    write_text(arguments.output / "tables.md", "\n\n".join(parts) + "\n")
    print("\n\n".join(parts))


if __name__ == "__main__":
    main()
