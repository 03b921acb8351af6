"""The model that a run trains."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from .._core.errors import InputError
from .._core.files import public_name
from ..export.folding import assign_, heads_of
from ..models.classifier import Classifier
from ..models.downloads import commit_of
from ..models.loading import load_model
from ..task import Task
from .batches import SMALL_IMAGE_SIDE


@dataclass(frozen=True)
class Student:
    model: str
    model_revision: str | None = None
    mode: str = "finetune"
    model_args: dict[str, Any] = field(default_factory=dict)
    cifar_stem: bool = False
    image_size: int | None = None
    center_crop: bool = True

    def built(self, task: Task) -> Classifier:
        """With a head for the task's classes, and a config that names them."""
        adapter = load_model(self.model, task.classes, self.mode != "scratch", self.model_revision, **self.model_args)
        small = self.image_size is not None and self.image_size <= SMALL_IMAGE_SIDE
        adapter = adapter.resized(self.image_size, crop=self.center_crop and not small)
        if self.cifar_stem:
            from ..models.cifar_stem import use_cifar_stem

            use_cifar_stem(adapter)
        base = Classifier(adapter.model, adapter, public_name(self.model), commit_of(Path(adapter.origin() or "")))
        if base.task.classes != task.classes:
            raise InputError(f"{base.name} cannot be given a head for {task.classes} classes. Use another model.")
        if self.mode != "scratch":
            _fit_head_to_(base, task)
        adapter.state_(task)
        if adapter.library == "timm":
            adapter.model.to(memory_format=torch.channels_last)
        return replace(base, adapter=replace(adapter, problem_type=None))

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
