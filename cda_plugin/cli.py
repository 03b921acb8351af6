"""The `cda` command: arguments in, exit code out. Nothing heavy loads before a command runs."""

import gc
import inspect
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer

from . import __version__, workflows
from ._core.errors import CalibrationWarning, InputError, printable
from .workflows.config import CalibrateConfig, EvaluateConfig, PredictConfig, Settings, TrainConfig

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
Recipe = Annotated[
    str,
    typer.Argument(help="A YAML file, or pretrained, lora or student. Override a key with --key value or key=value."),
]
_WITH_OVERRIDES = {"allow_extra_args": True, "ignore_unknown_options": True}


def _options(config: type[Settings], names: Iterable[str] = (), **defaults: Any) -> Callable[[Any], Any]:
    """Give a command these settings as options, by default all that have help. The config checks the values."""

    def parameter(name: str) -> inspect.Parameter:
        field = config.model_fields[name]
        missing = None if names else inspect.Parameter.empty  # a recipe may supply it
        default = defaults.get(name, missing if field.is_required() else field.default)
        option = typer.Option(f"--{name.replace('_', '-')}", help=field.description, rich_help_panel=field.title)
        kind = Annotated[field.annotation if field.annotation in (bool, int) else str, option]  # type: ignore[valid-type]
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)

    def decorate(command: Any) -> Any:
        *own, _ = inspect.signature(command).parameters.values()
        shown = names or [name for name, field in config.model_fields.items() if field.description]
        command.__signature__ = inspect.Signature([*own, *map(parameter, shown)])
        return command

    return decorate


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def cda(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Calibrate timm and Hugging Face image classifiers that were trained on long-tailed data."""


@app.command()
@_options(CalibrateConfig, ["output", "push_to_hub", "public", "private", "revision", "create_pr"], output="cda-demo")
def demo(**settings: Any) -> None:
    """Train, calibrate, export and report on embedded digits, with no network."""
    _run(workflows.train, workflows.demo_config, **settings)


@app.command()
@_options(CalibrateConfig)
def calibrate(**settings: Any) -> None:
    """Fit a calibration on held-out images, export the model, and report what changed."""
    _run(workflows.calibrate, CalibrateConfig, **settings)


@app.command()
@_options(EvaluateConfig)
def evaluate(**settings: Any) -> None:
    """Measure how well a model, or a file of its predictions, is calibrated."""
    _run(workflows.evaluate, EvaluateConfig, **settings)


@app.command()
@_options(PredictConfig)
def predict(**settings: Any) -> None:
    """Write each image's answer, probability and decisions to a table."""
    _run(workflows.predict, PredictConfig, **settings)


@app.command(context_settings=_WITH_OVERRIDES)
@_options(TrainConfig, ["dataset", "output", "push_to_hub"])
def train(context: typer.Context, recipe: Recipe, **settings: Any) -> None:
    """Train a recipe, then calibrate, export and report."""
    _run(workflows.train, workflows.load_recipe, recipe, context.args, **settings)


@app.command(context_settings=_WITH_OVERRIDES)
@_options(TrainConfig, ["teacher", "dataset", "output", "push_to_hub"])
def distill(context: typer.Context, recipe: Recipe, **settings: Any) -> None:
    """Train a recipe towards a teacher, then calibrate, export and report."""
    _run(workflows.distill, workflows.load_recipe, recipe, context.args, **settings)


def _run(workflow: Callable[[Any], Any], configure: Callable[..., Any], *arguments: Any, **settings: Any) -> None:
    """Print a workflow's report, or one line on what is wrong with the input. A bug keeps its traceback."""
    try:
        config = configure(*arguments, **{name: value for name, value in settings.items() if value is not None})
        report = workflow(config)
    except (InputError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        raise typer.Exit(1) from error
    if report is not None and isinstance(config, PredictConfig):
        print(printable(f"Wrote {config.output}: {report}"))
    elif report is not None:
        from .report.terminal import print_report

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
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, category, *where: (  # type: ignore[assignment]
        f"Warning: {printable(str(message))}\n" if category is CalibrationWarning else usual(message, category, *where)
    )
    gc.set_threshold(200_000)  # importing the libraries makes a million objects, and next to no garbage
    try:
        app(prog_name="cda")
    finally:
        gc.freeze()  # or the interpreter would search them all once more as it exits
        if (distributed := sys.modules.get("torch.distributed")) and distributed.is_initialized():
            distributed.destroy_process_group()
            time.sleep(0.2)  # a Gloo thread that is still freeing its tensors at exit aborts the process
