"""The output folder of a training run, which a restart of the same recipe on the same data may take over."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._core.errors import InputError
from .._core.files import check_unused, read_text, remove, staged_folder, write_text

RECIPE_FILE = "recipe.yaml"
CHECKPOINT_FILE = "checkpoint.safetensors"
_DATA_FILE = "training-data.hash"
_HEADER = "# The resolved settings of the run in this folder.\n"
_RESULTS = ("model", "weights.safetensors", "report.html", "per_class.csv", "predictions.npz")


def is_unfinished_run(folder: Path) -> bool:
    recipe = folder / RECIPE_FILE
    return recipe.is_file() and read_text(recipe).startswith(_HEADER) and not (folder / "report.json").exists()


@contextmanager
def running(folder: Path, recipe: str, data_hash: str) -> Iterator[Path]:
    """Claim the folder, and give a scratch folder for the results. A run that saved nothing leaves nothing."""
    existed, resumed = folder.exists(), is_unfinished_run(folder)
    beside = [entry.name for entry in folder.iterdir()] if resumed else []
    check_unused(folder, beside)
    folder.mkdir(parents=True, exist_ok=True)
    started = False
    try:
        with staged_folder(folder, beside) as scratch:
            if _DATA_FILE in beside and read_text(folder / _DATA_FILE) != data_hash:
                raise InputError(
                    f"{folder} holds an unfinished run whose training images, labels or classes differ. "
                    "Restore the data to resume it, or choose another folder."
                )
            started = True
            for name in _RESULTS if CHECKPOINT_FILE in beside else ():  # killed while moving them in
                remove(folder / name)
            write_text(folder / RECIPE_FILE, _HEADER + recipe)
            write_text(folder / _DATA_FILE, data_hash)
            yield scratch
    except BaseException:
        if started and {entry.name for entry in folder.iterdir()} <= {RECIPE_FILE, _DATA_FILE}:
            for path in list(folder.iterdir()) if existed else [folder]:
                remove(path)
        raise
    for name in (CHECKPOINT_FILE, _DATA_FILE, "features.safetensors"):
        remove(folder / name)
