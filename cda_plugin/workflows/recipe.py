"""Recipes: defaults, then YAML, then flags."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from .._core.errors import InputError, listed, suggestion
from .._core.files import check_unused, read_bytes
from ..training.run_folder import RECIPE_FILE, is_unfinished_run
from .config import TrainConfig

MAX_RECIPE_BYTES = 1 << 20
# Settings that leave the weights as they are, and so may differ on a restart.
_FREE_TO_CHANGE = {
    "output", "workers", "eval_batch_size", "checkpoint_seconds", "log_with", "method", "target_prior",
    "unlabelled", "n_bins", "tace_bins", "uce_bins", "push_to_hub", "public", "revision", "create_pr", "private",
    "channels_last", "coverage", "precision", "confidence", "cache_features",
}  # fmt: skip


def load_recipe(path: str | Path, overrides: Sequence[str] = (), **settings: Any) -> TrainConfig:
    """A recipe by its path or its packaged name, under `overrides` (`key=value` or `--key value`) and `settings`."""
    return TrainConfig(**read_recipe(_located(str(path), Path())) | _parse_overrides(overrides) | settings)


def demo_config(**settings: Any) -> TrainConfig:
    """The recipe of `cda demo`, which needs no network."""
    return load_recipe(Path(__file__).with_name("demo.yaml"), **settings)


def packaged_recipes() -> dict[str, Path]:
    """By name. A wheel holds them inside the package, and a checkout beside it."""
    package = Path(__file__).parents[1]
    folder = package / "recipes" if (package / "recipes").is_dir() else package.parent / "recipes"
    files = (file for file in sorted(folder.rglob("*.yaml")) if file.parent.name != "accelerate")
    return {file.relative_to(folder).with_suffix("").as_posix(): file for file in files}


def _located(name: str, beside: Path) -> Path:
    if (path := beside / name).is_file():
        return path
    packaged = packaged_recipes()
    if (found := packaged.get(name.removeprefix("recipes/").removesuffix(".yaml").lower())) is None:
        raise InputError(f"There is no file {path}, and no packaged recipe of that name. {suggestion(name, packaged)}")
    return found


def read_recipe(path: Path, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    text = read_bytes(path, MAX_RECIPE_BYTES)
    if path.resolve() in children:
        raise InputError(f"{path} extends itself. Remove that `extends` line.")
    stored = _parsed(text, str(path))
    if not isinstance(stored, dict):
        raise InputError(f"{path} holds no settings. Write `key: value` lines.")
    settings = {_key(key): value for key, value in stored.items()}
    if len(settings) < len(stored):
        raise InputError(f"{path} has one setting under two spellings. Remove one.")
    if parent := settings.pop("extends", None):
        return read_recipe(_located(str(parent), path.parent), (*children, path.resolve())) | settings
    return settings


def recipe_text(config: TrainConfig) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.dump(config.model_dump(mode="json"), text)
    return text.getvalue()


def check_resumable(config: TrainConfig) -> None:
    """Refuse an output folder that holds anything but an unfinished run of this recipe."""
    if not is_unfinished_run(config.output):
        return check_unused(config.output)
    earlier, now = (
        each.model_dump(mode="json", exclude=_FREE_TO_CHANGE)
        for each in (load_recipe(config.output / RECIPE_FILE), config)
    )
    if changed := [key for key in now if now[key] != earlier[key]]:
        raise InputError(
            f"{config.output} holds an unfinished run whose {listed(changed)} differ. "
            "Use the same settings to resume it, or choose another folder."
        )
    return None


def _key(typed: object) -> str:
    return str(typed).strip().lower().replace("-", "_")


def _parsed(text: str | bytes, source: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)  # YAML 1.2, where 1e-3 is a number and `no` is a word
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or getattr(error, "reason", error)
        where = f"{source}, line {mark.line + 1}," if mark else source
        raise InputError(f"{where} is not valid YAML: {problem}. Correct it, and save it as UTF-8.") from error


def _parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    overrides, waiting = {}, list(arguments)
    while waiting:
        key, equals, value = waiting.pop(0).partition("=")
        if not equals:
            if not key.startswith("--"):
                raise InputError(f"Cannot read the argument {key!r}. Write --key value, or key=value.")
            is_switch = not waiting or re.match(r"--|\w+=", waiting[0])
            value = "true" if is_switch else waiting.pop(0)
        # Plain values stay text, which the config converts, so that a path is never read as YAML.
        structured = value.startswith("{") or value == "null"
        overrides[_key(key.lstrip("-"))] = _parsed(value, key) if structured else value
    return overrides
