"""Load a model by folder, Hub id or timm name, and find the adapter for a model in memory."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn
from torch.optim.swa_utils import AveragedModel

from .._core.errors import InputError, explained, listed
from .._core.files import read_text
from ..task import Task
from .adapter import Adapter
from .checkpoints import read_checkpoint, without_holder
from .downloads import WEIGHT_FILES, local_folder

# How the libraries refuse a name, an argument or weights that do not fit.
_REFUSALS = (RuntimeError, TypeError, KeyError, AssertionError)


def unwrapped(model: nn.Module) -> nn.Module:
    """The model inside `torch.compile`, DistributedDataParallel, DataParallel and a running average of weights."""
    while True:
        averaged = isinstance(model, AveragedModel) or type(model).__module__ == "timm.utils.model_ema"
        if averaged or isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
            model = model.get_submodule("module")
        elif "_orig_mod" in model._modules:
            model = model.get_submodule("_orig_mod")
        else:
            return model


def adapter_class(library: str) -> Any:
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


def load_model(
    source: str | Path, classes: int | None = None, pretrained: bool = True, revision: str | None = None, **args: Any
) -> Adapter:
    """A model through its library's stock loader. With `classes` it gets a head of that size to train."""
    if not pretrained and not Path(source).exists() and "/" not in str(source):
        with explained(f"Cannot build the model {source}", "Check its name and model_args.", also=_REFUSALS):
            return adapter_class("timm").create(str(source), classes, **args)
    folder = local_folder(source, revision, weights=pretrained)
    has_config = (folder / "config.json").exists()
    if not has_config and (inside := sorted(folder.glob("*/config.json"))):
        raise InputError(f"{source} holds the models {listed(each.parent.name for each in inside)}. Pass one of them.")
    if not has_config and (folder / WEIGHT_FILES[0]).exists():
        raise InputError(
            f"{source} has weights but no config.json, as when the Trainer saves a wrapper. Pass the architecture as "
            f"--model and its {WEIGHT_FILES[0]} as --weights. In Python, give that to wrapper.load_state_dict."
        )
    with explained(f"Cannot load the model {source}", "Pass a timm or transformers classifier.", also=_REFUSALS):
        config = json.loads(read_text(folder / "config.json"))
        library = "timm" if "architecture" in config and "model_type" not in config else "transformers"
        if pretrained and not any((folder / name).exists() for name in WEIGHT_FILES):
            raise InputError(f"{source} has no {WEIGHT_FILES[0]} or {WEIGHT_FILES[2]}. Name its file with --weights.")
        return adapter_class(library).load(folder, classes, pretrained, **args)


def load_with_weights(source: str, weights: Path, revision: str | None = None) -> Adapter:
    """The architecture of `source` with a checkpoint's weights, and as many classes as those have."""
    state, arguments = read_checkpoint(weights)
    args = {"global_pool": arguments.get("gp"), "in_chans": arguments.get("in_chans")}
    args = {key: value for key, value in args.items() if value} | (arguments.get("model_kwargs") or {})
    adapter = load_model(source, None, False, revision, **args)
    shapes = {key: weight.shape[:1] for key, weight in adapter.model.state_dict().items()}
    state = without_holder(state) if shapes.keys().isdisjoint(state) else state
    differing = [len(weight) for key, weight in state.items() if shapes.get(key, weight.shape[:1]) != weight.shape[:1]]
    if differing:
        adapter = load_model(source, differing[-1], False, revision, **args)
    with explained(f"{weights} does not fit {source}", "Pass the model that it was trained as.", also=_REFUSALS):
        return adapter.with_weights(state, arguments)


def load_peft_adapter(folder: Path, task: Task) -> Adapter:
    """Its base model with the adapter merged. An adapter does not record its classes."""
    import peft

    settings = peft.PeftConfig.from_pretrained(folder)
    base = load_model(settings.base_model_name_or_path, task.classes, revision=settings.revision)
    base.state_(task)
    return replace(base, model=peft.PeftModel.from_pretrained(base.model, folder).merge_and_unload())
