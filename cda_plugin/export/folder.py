"""Write a calibrated model that stock loaders read, and read one back."""

import copy
import shutil
from dataclasses import dataclass, field, replace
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
from ..models.downloads import commit_of, local_folder
from ..models.loading import load_model, load_peft_adapter, load_with_weights, unwrapped
from ..models.probing import full_precision
from .card import Card
from .folding import Heads, NotFoldable, agree, fold_, unfold_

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
        if any(hasattr(module, "_hf_hook") for module in twin.modules()):
            _undispatch_(twin)
        twin = nn.Module.float(nn.Module.cpu(twin)).eval()
        twin = twin.merge_and_unload() if hasattr(twin, "merge_and_unload") else twin
        for tensor in [*twin.parameters(), *twin.buffers()]:
            tensor.data = tensor.data.contiguous()  # safetensors refuses channels_last
    return twin


def _undispatch_(twin: nn.Module) -> None:
    """Gather the weights that a `device_map` offloaded, and drop its hooks, which still act on the original."""
    from accelerate.hooks import remove_hook_from_module
    from accelerate.utils.modeling import get_state_dict_offloaded_model

    state = get_state_dict_offloaded_model(twin)
    for module in twin.modules():
        remove_hook_from_module(module)
        for name in ("to", "cuda", "hf_device_map"):
            vars(module).pop(name, None)
    twin.load_state_dict(state, assign=True)


def _write_weights(classifier: Classifier, calibration: Calibration, folder: Path) -> tuple[Export, Heads]:
    adapter, name = classifier.adapter, type(classifier.model).__name__
    if adapter is None:
        return Export(folder, "alone", None, "it is a plain module, which no library can rebuild"), {}
    with explained(f"Cannot export this {name}", _SAVE_ALONE, also=(RuntimeError, TypeError)):
        probed = classifier.probe()
    expected, written, heads = calibration(probed.logits), Export(folder, "folded", adapter.library), {}
    try:
        heads = fold_(probed, calibration)
    except NotFoldable as reason:
        expected, written = probed.logits, Export(folder, "beside", adapter.library, str(reason))
    with explained(f"Cannot save this {name}", f"Is the disk full? If not: {_SAVE_ALONE}"):
        adapter.save(folder, calibration.task)
    for weights in folder.glob("*.safetensors"):  # safetensors makes them readable by their owner alone
        shutil.copymode(folder / "config.json", weights)
    with explained(
        f"{adapter.library} cannot rebuild this {name} from its config",
        f"Was it changed after it was built? {_SAVE_ALONE}",
        also=(RuntimeError, TypeError),
    ):
        with torch.random.fork_rng(devices=[]):
            reloaded = type(adapter).load(folder).model
        with full_precision(reloaded):
            if not agree(logits_for(reloaded, probed.inputs), expected, calibration.multi_label):
                raise RuntimeError("the reloaded model gives other outputs")
    return written, heads


@dataclass(frozen=True)
class ModelSource:
    """A folder, a Hub id or a timm name. With `weights`, it gives only the architecture and the preprocessing."""

    model: str | Path
    model_revision: str | None = None
    weights: Path | None = None
    token: str | None = field(default=None, repr=False)

    def load(self, module: nn.Module | None = None) -> tuple[Classifier, Calibration | None]:
        """The model, uncalibrated, and its calibration if it is an export. `module` stands in for its weights."""
        name = public_name(str(self.model))
        if self.weights is not None:
            adapter = load_with_weights(str(self.model), self.weights, self.model_revision)
            return Classifier(adapter.model.eval(), adapter, f"{name} with {self.weights.name}"), None
        folder = local_folder(self.model, self.model_revision, self.token, weights=module is None)
        if not (folder / FILE_NAME).exists():
            adapter = load_model(folder)
            return Classifier(adapter.model.eval(), adapter, name, commit_of(folder)), None
        settings, arrays = read_stored(folder)
        calibration, placement = Calibration.from_state(settings, arrays), settings.get("placement", "alone")
        if module is not None:
            return _vouched_for(Classifier.of(module), calibration), calibration
        if placement == "alone":
            raise InputError(f"{self.model} holds a calibration without weights. Pass the module as model=.")
        is_peft = (folder / "adapter_config.json").exists()
        adapter = load_peft_adapter(folder, calibration.task) if is_peft else load_model(folder)
        classifier = Classifier(adapter.model.eval(), adapter, name, commit_of(folder))
        if placement == "folded":
            advice = f"Export the model again, or remove {FILE_NAME} to use the weights as they are."
            with explained(f"The weights in {self.model} do not fit its {FILE_NAME}", advice):
                unfold_(
                    classifier.probe(), {key: arrays[key] for key in arrays if key.startswith("head.")}, calibration
                )
        return classifier, calibration.replace(task=classifier.agreed_task(calibration.task))


def _vouched_for(classifier: Classifier, calibration: Calibration) -> Classifier:
    unmerged = hasattr(classifier.model, "merge_and_unload")  # an export records the merged weights
    if calibration.fingerprint not in (None, classifier.fingerprint) and not unmerged:
        raise InputError(
            "The calibration was saved for other weights than those of model=. Pass the uncalibrated module, "
            "in the precision that it had then."
        )
    return classifier
