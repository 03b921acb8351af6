"""Find a model's folder: on disk, or in the Hub's cache after fetching just the files that it needs."""

import json
from pathlib import Path

from .._core.errors import InputError, explained
from .._core.files import looks_like_hub_id, read_text

WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_DESCRIPTIONS = ("config.json", "calibration.json", "preprocessor_config.json", "processor_config.json", "README.md")


def local_folder(
    source: str | Path, revision: str | None = None, token: str | None = None, weights: bool = True
) -> Path:
    """The folder itself, the `model/` inside a run's output, or one commit of a Hub repo."""
    name = str(source).removeprefix("local-dir:").removeprefix("hf-hub:").removeprefix("hf_hub:")
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder / "model" if (folder / "model" / "config.json").exists() else folder
    if folder.is_file():
        raise InputError(f"{name} is a file. Pass its folder, or its architecture as --model and itself as --weights.")
    if isinstance(source, Path) or not looks_like_hub_id(name):
        raise InputError(f"There is no model folder {name}. Pass a folder, or a Hub id such as user/name.")
    name, _, pinned = name.partition("@")  # as timm writes a revision
    with explained(f"Cannot find the model {name}", "Pass an existing folder, a Hub id or a timm name."):
        return _download(_hub_id(name), revision or pinned or None, token, weights)


def commit_of(folder: Path) -> str | None:
    """Downloads live in .../models--user--name/snapshots/commit."""
    return folder.name if folder.parent.name == "snapshots" else None


def _hub_id(name: str) -> str:
    if "/" in name:
        return name
    import timm

    config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    return config.hf_hub_id if config and config.hf_hub_id else name


def _download(repo_id: str, revision: str | None, token: str | None, weights: bool) -> Path:
    """File by file, since the client then retries by itself, and works offline with what any loader cached."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

    found: dict[str, Path] = {}
    absences: list[Exception] = []

    def fetch(name: str) -> bool:
        commit = next((commit_of(file.parent) for file in found.values()), revision)
        try:
            found[name] = Path(hf_hub_download(repo_id, name, revision=commit, token=token))
        except EntryNotFoundError as error:
            cause = error.__cause__
            if isinstance(cause, HfHubHTTPError) and cause.response.status_code not in (403, 404):
                raise  # the Hub is failing, so nothing is known of the file
            absences.append(error)
        return name in found

    if not any([fetch(name) for name in _DESCRIPTIONS[:2]]):  # noqa: C419 (both are wanted)
        raise absences[0]
    for name in [*_DESCRIPTIONS[2:], *["calibration.safetensors"] * ("calibration.json" in found)]:
        fetch(name)
    chosen = next(filter(fetch, WEIGHT_FILES), "") if weights else ""
    if chosen.endswith(".json"):
        for shard in set(json.loads(read_text(found[chosen]))["weight_map"].values()):
            fetch(shard)
    if weights and not chosen and fetch("adapter_config.json"):
        fetch("adapter_model.safetensors")
    return next(iter(found.values())).parent
