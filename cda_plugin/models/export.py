"""Write a calibrated model that stock loaders read, and read one back."""

import copy
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from ..calibration.map import FILE_NAME, Calibration, read_stored
from ..errors import InputError, explained
from .adapter import Adapter, logits_for
from .folding import NotFoldable, agree, fold_, full_precision, probe, unfold_
from .loading import adapter_for, load_model, unwrapped

Placement = Literal["folded", "beside", "alone"]


@dataclass(frozen=True)
class Export:
    """What was written.

    Attributes:
        placement: "folded" into the weights, so that stock loaders give calibrated outputs; "beside" the
            untouched weights, for `CDATemperatureWrapper.from_pretrained`; or "alone", without weights.
        reason: Why it is not folded.
    """

    path: Path
    placement: Placement
    library: str | None
    reason: str | None = None

    @property
    def folded(self) -> bool:
        return self.placement == "folded"

    def __fspath__(self) -> str:
        return str(self.path)


def write_export(
    folder: Path,
    model: nn.Module,
    calibration: Calibration,
    image_processor: Any,
    label_names: list[str] | None,
) -> Export:
    """Fill an empty folder. The user's model is not touched."""
    adapter = adapter_for(model, image_processor)
    export = Export(folder, "alone", None, "it is a plain module, which no library can rebuild")
    if adapter is not None:
        adapter = type(adapter)(standalone_copy(model), adapter.image_processor)
        export = _write_weights(folder, adapter, calibration, label_names or adapter.label_names())
    stored = calibration.to_dict() | {"placement": export.placement}
    (folder / FILE_NAME).write_text(json.dumps(stored), encoding="utf-8")
    return export


def standalone_copy(model: nn.Module) -> nn.Module:
    """A float32 copy on the CPU, with any adapter merged. A half-precision head would round the fold."""
    with torch.inference_mode(False):
        twin: Any = copy.deepcopy(unwrapped(model))
        twin = twin.to("cpu", torch.float32).eval()
        twin = twin.merge_and_unload() if hasattr(twin, "merge_and_unload") else twin
        for tensor in [*twin.parameters(), *twin.buffers()]:
            tensor.data = tensor.data.contiguous()  # safetensors refuses channels_last
    return twin


def _write_weights(
    folder: Path, adapter: Adapter, calibration: Calibration, label_names: list[str] | None
) -> Export:
    name = type(adapter.model).__name__
    with explained(f"Cannot export this {name}", "Save the calibration alone with calibration.save(path)."):
        probed = probe(adapter.model, adapter.sample_inputs())
    try:
        fold_(probed, calibration)
        export, expected = Export(folder, "folded", adapter.library), calibration(probed.logits)
    except NotFoldable as reason:
        export, expected = Export(folder, "beside", adapter.library, str(reason)), probed.logits
    with explained(f"Cannot save this {name}", "Check that the disk has room."):
        adapter.save(folder, label_names, calibration.multi_label)
    for weights in folder.glob("*.safetensors"):  # safetensors makes them readable by their owner alone
        shutil.copymode(folder / "config.json", weights)
    advice = "Was it changed after it was built? Save the calibration alone with calibration.save(path)."
    with explained(f"{adapter.library} cannot rebuild this {name} from its config", advice):
        with torch.random.fork_rng(devices=[]):
            reloaded = type(adapter).load(folder).model
        with full_precision(reloaded):
            if not agree(logits_for(reloaded, probed.inputs), expected, calibration.multi_label):
                raise RuntimeError("the reloaded model gives other outputs")
    return export


def read_export(folder: Path, model: nn.Module | None = None) -> tuple[nn.Module, Calibration]:
    """The uncalibrated model and its calibration. `model` stands in for weights that were not saved."""
    if not (folder / FILE_NAME).exists():
        raise InputError(
            f"{folder} has no {FILE_NAME}. Load an uncalibrated model with its own library and wrap it."
        )
    stored = read_stored(folder)
    calibration = Calibration.from_dict(stored)
    if model is not None:
        return model, calibration
    if stored.get("placement", "alone") == "alone":
        raise InputError(f"{folder} holds a calibration without weights. Pass the module as model=.")
    adapter = load_model(folder)
    if stored["placement"] == "folded":
        with explained(f"The weights in {folder} do not fit its {FILE_NAME}", "Export the model again."):
            unfold_(probe(adapter.model, adapter.sample_inputs()), calibration)
    return adapter.model.eval(), calibration
