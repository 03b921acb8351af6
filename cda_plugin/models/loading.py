"""Find a model by folder, Hub id or timm name, and the adapter for a model in memory."""

import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from .._core.errors import InputError, explained
from .._core.files import looks_like_hub_id, read_text
from ..task import Task
from .adapter import Adapter

# Never pickles, and never code.
_MODEL_FILES = ["*.json", "*.safetensors", "README.md"]


@dataclass(frozen=True)
class Credit:
    """What a model card owes to the model that it builds on."""

    base_model: str | None = None
    license: str | None = None
    license_name: str | None = None
    license_link: str | None = None


def unwrapped(model: nn.Module) -> nn.Module:
    """The model inside `torch.compile`, DistributedDataParallel and DataParallel."""
    while True:
        if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
            model = model.module
        elif "_orig_mod" in model._modules:
            model = model.get_submodule("_orig_mod")
        else:
            return model


def adapter_class(library: str) -> type[Adapter]:
    if library == "timm":
        from .timm_adapter import TimmAdapter

        return TimmAdapter
    from .transformers_adapter import TransformersAdapter

    return TransformersAdapter


def adapter_for(model: nn.Module, image_processor: Any = None) -> Adapter | None:
    """None for a plain module, which no library can rebuild."""
    inner: Any = unwrapped(model)
    if hasattr(inner, "merge_and_unload"):
        inner = inner.get_base_model()
    modeling = sys.modules.get("transformers.modeling_utils")
    if modeling and isinstance(inner, modeling.PreTrainedModel):
        return adapter_class("transformers")(inner, image_processor)
    return adapter_class("timm")(inner) if hasattr(inner, "pretrained_cfg") else None


def local_folder(source: str | Path, revision: str | None = None, token: str | None = None) -> Path:
    """The folder itself, the `model/` inside a run's output, or a download from the Hub."""
    name = str(source).removeprefix("local-dir:").removeprefix("hf-hub:").removeprefix("hf_hub:")
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder / "model" if (folder / "model" / "config.json").exists() else folder
    if isinstance(source, Path) or not looks_like_hub_id(name):
        raise InputError(f"There is no model folder {name}. Pass a folder, or a Hub id such as user/name.")
    from huggingface_hub import snapshot_download

    with explained(f"Cannot find the model {name}", "Pass an existing folder, a Hub id or a timm name."):
        return Path(snapshot_download(_hub_id(name), revision=revision, token=token, allow_patterns=_MODEL_FILES))


def _hub_id(name: str) -> str:
    if "/" in name:
        return name
    import timm

    config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    return config.hf_hub_id if config and config.hf_hub_id else name


def load_model(
    source: str | Path, classes: int | None = None, pretrained: bool = True, task: Task | None = None, **args: Any
) -> Adapter:
    """A model through its library's stock loader. With `classes` it gets a head of that size to train.

    A PEFT adapter does not record its classes, so it needs the `task` of its calibration.
    """
    if not pretrained and not Path(source).exists() and "/" not in str(source):
        from .timm_adapter import TimmAdapter

        with explained(f"Cannot build the model {source}", "Check its name and model_args."):
            return TimmAdapter.create(str(source), classes, **args)
    folder = local_folder(source)
    with explained(f"Cannot load the model {source}", "Pass a timm or transformers image classifier."):
        if task is not None and (folder / "adapter_model.safetensors").exists():
            return _merged(folder, task)
        config = json.loads(read_text(folder / "config.json"))
        library = "timm" if "architecture" in config and "model_type" not in config else "transformers"
        if pretrained and not any(folder.glob("model*.safetensors*")):
            raise InputError(
                f"{source} has no model.safetensors, and pickles are never opened. Save it in that format."
            )
        return adapter_class(library).load(folder, classes, pretrained, **args)


def _merged(folder: Path, task: Task) -> Adapter:
    import peft

    base = load_model(peft.PeftConfig.from_pretrained(folder).base_model_name_or_path, task.classes)
    base.state_(task)
    return replace(base, model=peft.PeftModel.from_pretrained(base.model, folder).merge_and_unload())


def credit_for(adapter: Adapter | None) -> Credit:
    """The Hub id and licence behind a model, from its own card. A local path is never part of it."""
    if adapter is None or not (source := adapter.origin()):
        return Credit()
    from huggingface_hub import ModelCard

    folder = Path(source)
    # Downloads live in .../models--user--name/snapshots/commit.
    cached = [part for part in folder.parts if part.startswith("models--")]
    hub_id = cached[0].removeprefix("models--").replace("--", "/") if cached else None
    if not cached and not folder.exists() and looks_like_hub_id(source):
        hub_id = source
    try:
        card = ModelCard.load(folder / "README.md" if folder.exists() else source).data.to_dict()
    except Exception:  # no card, no network or broken YAML: the export goes on with what the config says
        card = {"license": getattr(adapter.model, "pretrained_cfg", {}).get("license")}
    stated = {key: value for key, value in card.items() if isinstance(value, str)}
    base = stated["base_model"] if looks_like_hub_id(stated.get("base_model", ".")) else None
    return Credit(hub_id or base, stated.get("license"), stated.get("license_name"), stated.get("license_link"))
