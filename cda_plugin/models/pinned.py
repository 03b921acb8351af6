"""Which revision of a Hub repo a transformers model in memory came from, which transformers does not keep."""

import json
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import constants
from safetensors.torch import load_file

from .._core.errors import InputError

_SAMPLED_WEIGHTS = 16


def loaded_revision(model: Any, repo_id: str) -> str | None:
    """The commit whose cached weights are most like the model's. None where the cache has none of them."""
    if commit := getattr(model.config, "_commit_hash", None):  # older releases do keep it
        return commit
    snapshots = Path(constants.HF_HUB_CACHE, f"models--{repo_id.replace('/', '--')}", "snapshots")
    folders = sorted({file.parent for name in ("model*.safetensors", "*.bin") for file in snapshots.glob(f"*/{name}")})
    if len(folders) > 1:
        distances = {folder: _distance(model, folder) for folder in folders}
        folders = [folder for folder in folders if distances[folder] <= min(distances.values())]
    if len(folders) > 1 and len({_preprocessing(repo_id, folder.name) for folder in folders}) > 1:
        raise InputError(
            f"Several revisions of {repo_id} have these weights, and they prepare images differently. "
            "Pass the image_processor= of the revision that you loaded."
        )
    return folders[0].name if folders else None


def _distance(model: Any, folder: Path) -> float:
    """From some stored vectors to the nearest of the model's. Their names may have changed on loading."""
    ours = [weight.cpu().float() for weight in model.state_dict().values() if weight.ndim == 1 and not weight.is_meta]
    stored = (weight for file in sorted(folder.glob("model*.safetensors")) for weight in load_file(file).values())
    vectors = [weight.float() for weight in stored if weight.ndim == 1]
    nearest = [
        min((float(torch.dist(theirs, each)) for each in ours if each.shape == theirs.shape), default=1)
        for theirs in vectors[:_SAMPLED_WEIGHTS] + vectors[-_SAMPLED_WEIGHTS:]
    ]
    return sum(nearest) if nearest else torch.inf


def _preprocessing(repo_id: str, commit: str) -> str:
    from transformers import ImageProcessingMixin

    return json.dumps(ImageProcessingMixin.get_image_processor_dict(repo_id, revision=commit)[0], sort_keys=True)
