"""The output folder of a training run, which a restart of the same recipe may take over."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..data import predictions
from ..errors import InputError, listed
from ..files import check_unused, read_text, write_text
from . import checkpoint
from .config import TrainConfig
from .feeding import FEATURES_FILE
from .recipe import load_recipe, recipe_text

RECIPE_FILE = "recipe.yaml"
_HEADER = "# The resolved settings of the run in this folder.\n"
# Settings that leave the weights as they are, and so may differ on a restart.
_FREE_TO_CHANGE = {
    "output", "workers", "eval_batch_size", "checkpoint_seconds", "log_with", "method", "target_prior",
    "unlabelled", "n_bins", "tace_bins", "uce_bins", "push_to_hub", "public", "revision", "create_pr",
}  # fmt: skip


def check_run_folder(config: TrainConfig) -> None:
    """Refuse a folder that holds anything but an unfinished run of this recipe."""
    folder = config.output
    is_ours = (folder / RECIPE_FILE).is_file() and read_text(folder / RECIPE_FILE).startswith(_HEADER)
    if not is_ours or (folder / "report.json").exists():
        check_unused(folder, [scratch.name for scratch in _scratch(folder)])
        return
    earlier = load_recipe(folder / RECIPE_FILE).model_dump(mode="json", exclude=_FREE_TO_CHANGE)
    now = config.model_dump(mode="json", exclude=_FREE_TO_CHANGE)
    if changed := [key for key in now if now[key] != earlier[key]]:
        raise InputError(
            f"{folder} holds an unfinished run whose {listed(changed)} differ. "
            "Use the same settings to resume it, or choose another folder."
        )


@contextmanager
def running(config: TrainConfig) -> Iterator[None]:
    """Claim the folder. A run that fails before it saves anything leaves it as it was."""
    existed = config.output.exists()
    _claim(config)
    try:
        yield
    except BaseException:
        if [entry.name for entry in config.output.iterdir()] == [RECIPE_FILE]:
            (config.output / RECIPE_FILE).unlink()
            if not existed:
                config.output.rmdir()
        raise


def _claim(config: TrainConfig) -> None:
    """Record the recipe, and clear what a kill left half-written."""
    leftovers = _scratch(config.output)
    if (config.output / checkpoint.FILE_NAME).exists():  # killed while moving the results in
        leftovers += [config.output / name for name in ("model", "report.html", predictions.FILE_NAME)]
    for path in leftovers:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    write_text(config.output / RECIPE_FILE, _HEADER + recipe_text(config))


def end_run(config: TrainConfig) -> None:
    for name in (checkpoint.FILE_NAME, FEATURES_FILE):
        (config.output / name).unlink(missing_ok=True)


def _scratch(folder: Path) -> list[Path]:
    return list(folder.glob(".*.partial"))
