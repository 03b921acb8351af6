"""The model that a run trains."""

import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from .._core.errors import InputError
from .._core.files import public_name
from ..export.folding import assign_, heads_of
from ..models.adapter import Adapter
from ..models.classifier import Classifier
from ..models.downloads import commit_of
from ..models.loading import adapter_for, load_model, unwrapped
from ..task import Task
from .batches import SMALL_IMAGE_SIDE


@dataclass(frozen=True)
class Student:
    model: str | None
    model_revision: str | None = None
    mode: str = "finetune"
    model_args: dict[str, Any] = field(default_factory=dict)
    cifar_stem: bool = False
    image_size: int | None = None
    center_crop: bool = True
    given: nn.Module | None = None

    def built(self, task: Task) -> Classifier:
        """With a head for the task's classes, and a config that names them."""
        adapter, name = self._loaded(task.classes)
        small = self.image_size is not None and self.image_size <= SMALL_IMAGE_SIDE
        adapter = adapter.resized(self.image_size, crop=self.center_crop and not small)
        if self.cifar_stem:
            from ..models.cifar_stem import use_cifar_stem

            use_cifar_stem(adapter)
        base = Classifier(adapter.model, adapter, name, commit_of(Path(adapter.origin() or "")))
        if base.task.classes != task.classes:
            raise InputError(f"{base.name} has {base.task.classes} outputs, not {task.classes}. Use a model that fits.")
        if self.mode != "scratch" and (self.given is None or base.task.named):
            _fit_head_to_(base, task)
        adapter.state_(task)
        if adapter.library == "timm" and self.given is None:
            adapter.model.to(memory_format=torch.channels_last)
        return replace(base, adapter=replace(adapter, problem_type=None))

    def _loaded(self, classes: int) -> tuple[Adapter, str]:
        if self.given is None and self.model is None:
            raise InputError("The setting 'model' is missing. Pass --model.")
        if self.given is None:
            loaded = load_model(
                str(self.model), classes, self.mode != "scratch", self.model_revision, **self.model_args
            )
            return loaded, public_name(str(self.model))
        twin: Any = copy.deepcopy(unwrapped(self.given))
        if adapter_for(twin) is None:
            if self.image_size is None:
                raise InputError("A plain module does not say what size its images are. Set image_size.")
            twin.pretrained_cfg = {"input_size": (3, self.image_size, self.image_size)}  # timm's usual preprocessing
        adapter = adapter_for(twin)
        assert adapter is not None
        return adapter, type(twin).__name__

    def stored(self, trained: Classifier, folder: Path) -> Classifier:
        """No library can rebuild a plain module, so its weights are written for the user to load."""
        if self.given is None or adapter_for(self.given) is not None:
            return trained
        weights = {name: weight.cpu().contiguous().clone() for name, weight in trained.model.state_dict().items()}
        (folder / "weights.safetensors").write_bytes(safetensors.torch.save(weights))
        return replace(trained, adapter=None)

    def exportable(self, trained: Classifier) -> Classifier:
        if not self.cifar_stem:
            return trained
        from ..models.cifar_stem import with_stock_stem

        adapter = with_stock_stem(trained.library, self.model_args)
        return Classifier(adapter.model, adapter, trained.name)


def _fit_head_to_(base: Classifier, task: Task) -> None:
    """A trained head is kept, in the task's order, only if it is for the same classes."""
    probed, own = base.probe(), base.task
    order = [own.find(name) for name in task.names]
    if None not in order and len(set(order)) == task.classes and bool(own.multi_label) == task.multi_label:
        assign_(probed, {key: weight[order] for key, weight in heads_of(probed).items()})  # type: ignore[index]
    else:
        for head in probed.heads:
            head.reset_parameters()
