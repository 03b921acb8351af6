"""Write a calibrated model that stock loaders read, and read one back."""

import copy
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from .._core.errors import InputError, explained
from .._core.files import public_name
from ..calibration import Calibration
from ..calibration.stored import FILE_NAME, read_stored, write_stored
from ..models.adapter import logits_for
from ..models.classifier import Classifier
from ..models.loading import load_model, local_folder, unwrapped
from ..models.probing import full_precision
from .card import Card
from .folding import Heads, NotFoldable, agree, assign_, fold_, holds_fold, invert_fold_

Placement = Literal["folded", "beside", "alone"]
_SAVE_ALONE = "Save the calibration alone with calibration.save(path)."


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

    def describe(self) -> str:
        if self.folded:
            return f"The calibration is folded into the last layer, so {self.library} alone applies it."
        if self.placement == "beside":
            return (
                f"The calibration is not folded into the weights, because {self.reason}. Stock loaders give "
                "uncalibrated outputs; load it with CDATemperatureWrapper.from_pretrained."
            )
        return f"Only the calibration is saved, without weights, because {self.reason}."


def export(classifier: Classifier, calibration: Calibration, folder: Path, card: Card) -> Export:
    """The one export. It fills an empty folder, and does not touch the user's model."""
    calibration = calibration.replace(task=classifier.agreed_task(calibration.task)).cpu()
    folder.mkdir(exist_ok=True)
    if classifier.adapter is not None:
        model = _standalone_copy(classifier.model)
        classifier = Classifier(model, replace(classifier.adapter, model=model), classifier.name)
    calibration = calibration.replace(fingerprint=classifier.fingerprint)
    written, heads = _write_weights(classifier, calibration, folder)
    write_beside_weights(written, calibration, heads, card)
    return written


def write_beside_weights(written: Export, calibration: Calibration, heads: Heads, card: Card | None) -> None:
    settings, arrays = calibration.state()
    write_stored(written.path, settings | {"placement": written.placement}, arrays | heads)
    if card is not None:
        card.write(written.path, calibration, written.library, written.placement, written.describe())


def _standalone_copy(model: nn.Module) -> nn.Module:
    """A float32 copy on the CPU, with any adapter merged. A half-precision head would round the fold."""
    with torch.inference_mode(False):
        twin: Any = copy.deepcopy(unwrapped(model))
        twin = twin.to("cpu", torch.float32).eval()
        twin = twin.merge_and_unload() if hasattr(twin, "merge_and_unload") else twin
        for tensor in [*twin.parameters(), *twin.buffers()]:
            tensor.data = tensor.data.contiguous()  # safetensors refuses channels_last
    return twin


def _write_weights(classifier: Classifier, calibration: Calibration, folder: Path) -> tuple[Export, Heads]:
    adapter, name = classifier.adapter, type(classifier.model).__name__
    if adapter is None:
        return Export(folder, "alone", None, "it is a plain module, which no library can rebuild"), {}
    with explained(f"Cannot export this {name}", _SAVE_ALONE):
        probed = classifier.probe()
    expected, written, heads = calibration(probed.logits), Export(folder, "folded", adapter.library), {}
    try:
        heads = fold_(probed, calibration)
    except NotFoldable as reason:
        expected, written = probed.logits, Export(folder, "beside", adapter.library, str(reason))
    with explained(f"Cannot save this {name}", "Check that the disk has room."):
        adapter.save(folder, calibration.task)
    for weights in folder.glob("*.safetensors"):  # safetensors makes them readable by their owner alone
        shutil.copymode(folder / "config.json", weights)
    with explained(
        f"{adapter.library} cannot rebuild this {name} from its config",
        f"Was it changed after it was built? {_SAVE_ALONE}",
    ):
        with torch.random.fork_rng(devices=[]):
            reloaded = type(adapter).load(folder).model
        with full_precision(reloaded):
            if not agree(logits_for(reloaded, probed.inputs), expected, calibration.multi_label):
                raise RuntimeError("the reloaded model gives other outputs")
    return written, heads


def load_classifier(
    source: str | Path, revision: str | None = None, token: str | None = None, module: nn.Module | None = None
) -> tuple[Classifier, Calibration | None]:
    """Any saved model, uncalibrated, and its calibration if it is an export. `module` stands in for the weights."""
    folder, name = local_folder(source, revision, token), public_name(str(source))
    if not (folder / FILE_NAME).exists():
        adapter = load_model(folder)
        return Classifier(adapter.model.eval(), adapter, name), None
    settings, arrays = read_stored(folder)
    calibration, placement = Calibration.from_state(settings, arrays), settings.get("placement", "alone")
    if module is not None:
        classifier = Classifier.of(module)
        merged = hasattr(module, "merge_and_unload")
        if calibration.fingerprint not in (None, classifier.fingerprint) and not merged:
            raise InputError(
                f"The calibration in {source} was saved for other weights than those of model=. Pass the "
                "uncalibrated module, in the precision that it had then."
            )
        return classifier, calibration
    if placement == "alone":
        raise InputError(f"{source} holds a calibration without weights. Pass the module as model=.")
    adapter = load_model(folder, task=calibration.task)
    classifier = Classifier(adapter.model.eval(), adapter, name)
    changed = f"The weights in {source} do not fit its {FILE_NAME}"
    with explained(changed, f"Export the model again, or remove {FILE_NAME} to use the weights as they are."):
        heads = {key: array for key, array in arrays.items() if key.startswith("head.")}
        if placement == "folded" and not heads:
            invert_fold_(classifier.probe(), calibration)
        elif placement == "folded":
            if not holds_fold(probed := classifier.probe(), heads, calibration):
                raise RuntimeError("the last layer was changed after the export")
            assign_(probed, heads)
    return classifier, calibration.replace(task=classifier.agreed_task(calibration.task))
