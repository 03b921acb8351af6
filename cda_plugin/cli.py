"""The `cda` command: arguments in, exit code out. Nothing heavy loads before a command runs."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from ._version import __version__
from .errors import InputError, printable

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _data(help: str) -> Any:
    return Option(help=help, rich_help_panel="Data")


def _hub(help: str) -> Any:
    return Option(help=help, rich_help_panel="Hub")


Model = Annotated[str | None, Option(help="A timm or transformers model: a Hub id or a folder.")]
Dataset = Annotated[str | None, Option(help="A Hub id, a data set folder or an image folder.")]
Predictions = Annotated[
    Path | None, Option(help="Saved scores with labels: npz, safetensors, Parquet or CSV.")
]
Scores = Annotated[str | None, Option(help="What --predictions holds: logits or probs.")]
ClassCounts = Annotated[
    str | None, _data("Training images per class: JSON, CSV, or 500,50,5 in the model's order.")
]
DatasetConfig = Annotated[str | None, _data("The data set's configuration.")]
ImageColumn = Annotated[str | None, _data("The column of images, where there is a choice.")]
LabelColumn = Annotated[str | None, _data("The column of labels, where there is a choice.")]
TrainSplit = Annotated[str | None, _data("The split that class counts come from.")]
TestSplit = Annotated[str | None, _data("The split to score.")]
Streaming = Annotated[bool, _data("Stream the data set instead of downloading it.")]
BatchSize = Annotated[int, _data("Images in a forward pass.")]
Workers = Annotated[
    int | None, _data("Processes that decode images. Default: up to 8 with a GPU, else none.")
]
Bins = Annotated[int, Option(help="Bins of the calibration errors.")]
Seed = Annotated[int, Option(help="Seed for dividing a split and for the bootstrap.")]
PushToHub = Annotated[str | None, _hub("Upload the model to this repo, as one commit.")]
Public = Annotated[bool, _hub("Make a new repo public.")]
Revision = Annotated[str | None, _hub("The branch to push to.")]
CreatePr = Annotated[bool, _hub("Open a pull request instead of committing.")]
Recipe = Annotated[
    Path, typer.Argument(help="A YAML recipe. Override any of its keys with --key value or key=value.")
]
RunOutput = Annotated[Path | None, Option(help="A new folder, or that of an unfinished run to resume.")]
_WITH_OVERRIDES = {"allow_extra_args": True, "ignore_unknown_options": True}


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def cda(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Calibrate timm and Hugging Face image classifiers that were trained on long-tailed data."""


@app.command()
def demo(
    output: Annotated[Path, Option(help="A new or empty folder.")] = Path("cda-demo"),
    push_to_hub: PushToHub = None,
    public: Public = False,
    revision: Revision = None,
    create_pr: CreatePr = False,
) -> None:
    """Train, calibrate, export and report on embedded digits, with no network."""
    settings = locals()
    _run(lambda workflows: (workflows.train, workflows.demo_config(**settings)))


@app.command()
def calibrate(
    output: Annotated[Path, Option(help="A new or empty folder for the model and the report.")],
    model: Model = None,
    dataset: Dataset = None,
    predictions: Predictions = None,
    scores: Scores = None,
    method: Annotated[str, Option(help="auto, ts, cda-ts, logit-adjust, bcts or vector.")] = "auto",
    gamma: Annotated[str, Option(help="For cda-ts: a number, or fit.")] = "0.1",
    target_prior: Annotated[
        str | None, Option(help="Class shares in use: uniform, a file, or 0.7,0.2,0.1.")
    ] = None,
    unlabelled: Annotated[
        str | None, Option(help="Images from deployment, to estimate those shares.")
    ] = None,
    class_counts: ClassCounts = None,
    dataset_config: DatasetConfig = None,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    train_split: TrainSplit = None,
    calibration_split: Annotated[str | None, _data("The split to fit on.")] = None,
    test_split: TestSplit = None,
    streaming: Streaming = False,
    batch_size: BatchSize = 64,
    workers: Workers = None,
    n_bins: Bins = 10,
    seed: Seed = 0,
    push_to_hub: PushToHub = None,
    public: Public = False,
    revision: Revision = None,
    create_pr: CreatePr = False,
) -> None:
    """Fit a calibration on held-out images, export the model, and report what changed."""
    settings = locals()
    _run(lambda workflows: (workflows.calibrate, workflows.CalibrateConfig(**settings)))


@app.command()
def evaluate(
    model: Model = None,
    dataset: Dataset = None,
    predictions: Predictions = None,
    scores: Scores = None,
    output: Annotated[
        Path | None, Option(help="A new or empty folder for the report and the logits.")
    ] = None,
    class_counts: ClassCounts = None,
    dataset_config: DatasetConfig = None,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    train_split: TrainSplit = None,
    test_split: TestSplit = None,
    streaming: Streaming = False,
    batch_size: BatchSize = 64,
    workers: Workers = None,
    n_bins: Bins = 10,
    seed: Seed = 0,
) -> None:
    """Measure how well a model, or a file of its predictions, is calibrated."""
    settings = locals()
    _run(lambda workflows: (workflows.evaluate, workflows.EvaluateConfig(**settings)))


@app.command(context_settings=_WITH_OVERRIDES)
def train(
    context: typer.Context,
    recipe: Recipe,
    dataset: Dataset = None,
    output: RunOutput = None,
    push_to_hub: PushToHub = None,
) -> None:
    """Train a recipe, then calibrate, export and report."""
    given = _given(dataset=dataset, output=output, push_to_hub=push_to_hub)
    _run(lambda workflows: (workflows.train, workflows.load_recipe(recipe, context.args, **given)))


@app.command(context_settings=_WITH_OVERRIDES)
def distill(
    context: typer.Context,
    recipe: Recipe,
    teacher: Annotated[str | None, Option(help="A model folder, a run's output folder or a Hub id.")] = None,
    dataset: Dataset = None,
    output: RunOutput = None,
    push_to_hub: PushToHub = None,
) -> None:
    """Train a recipe towards a teacher, then calibrate, export and report."""
    given = _given(teacher=teacher, dataset=dataset, output=output, push_to_hub=push_to_hub)
    _run(lambda workflows: (workflows.distill, workflows.load_recipe(recipe, context.args, **given)))


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _run(choose: Callable[[Any], tuple[Callable[[Any], Any], Any]]) -> None:
    """Run the workflow and config that `choose` picks, and print its report or one line on why not."""
    from . import workflows
    from .report.terminal import print_report

    try:
        workflow, config = choose(workflows)
        report = workflow(config)
    except (InputError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        raise typer.Exit(1) from error
    if report is not None:
        print_report(report)
        if config.output is not None:
            print(printable(f"Wrote {config.output}. Open {config.output / 'report.html'}"))


def main() -> None:
    # The libraries read these as they load. Their notices and bars would bury the table or the error.
    quiet = {"TRANSFORMERS_VERBOSITY": "error", "DATASETS_VERBOSITY": "error", "HF_HUB_VERBOSITY": "error"}
    if not sys.stderr.isatty():
        bars = ("TQDM_DISABLE", "HF_HUB_DISABLE_PROGRESS_BARS", "HF_DATASETS_DISABLE_PROGRESS_BARS")
        quiet |= dict.fromkeys(bars, "1")
    for name, value in quiet.items():
        os.environ.setdefault(name, value)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="cda")
