"""A model with its preprocessing and its classes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
import xxhash
from torch import nn

from .._core.errors import InputError, explained, listed
from ..task import Task
from .adapter import Adapter, logits_for
from .imagenet import imagenet_synonyms
from .loading import adapter_for
from .probing import Probe, evaluating, probe


@dataclass(frozen=True, eq=False)
class Classifier:
    """Always uncalibrated: an export loads as one of these and its `Calibration`, apart.

    Attributes:
        model: What is run, which may be compiled, distributed or carry a PEFT adapter.
        adapter: None for a plain module, which no library describes.
        commit: The Hub commit that it was loaded from.
    """

    model: nn.Module
    adapter: Adapter | None
    name: str
    commit: str | None = None

    @classmethod
    def of(cls, model: nn.Module, image_processor: Any = None) -> "Classifier":
        return cls(model, adapter_for(model, image_processor), type(model).__name__)

    @property
    def library(self) -> Adapter:
        """The adapter, for what a plain module cannot do."""
        if self.adapter is None:
            raise InputError("A plain module has no preprocessing for these images. Pass a DataLoader of tensors.")
        return self.adapter

    @cached_property
    def task(self) -> Task:
        """The classes as the model states them. It is run to count them, since a swapped head outdates a config."""
        advice = "Pass an image classifier that was saved with its preprocessing."
        with explained(f"Cannot run {self.name}", advice, also=(RuntimeError, AssertionError)), evaluating(self.model):
            return self.task_of(logits_for(self.model, self.library.sample_inputs()).shape[1])

    def task_of(self, classes: int) -> Task:
        if self.adapter is None:
            return Task.of(classes)
        names = self.adapter.label_names()
        task = Task.of(classes, names if names and len(names) == classes else None, self.adapter.multi_label())
        return replace(task, synonyms=imagenet_synonyms(task, self.adapter.may_be_imagenet()))

    def agreed_task(self, fitted: Task) -> Task:
        """The task of a calibration, under the model's names. It must not have its classes in another order."""
        own = self.task_of(fitted.classes)
        if own.has_in_another_order(fitted.label_names):
            raise InputError(
                f"The calibration is for the classes {listed(fitted.names, 5)}, but the model's are in the order "
                f"{listed(own.names, 5)}. Fit it again with the model, or with its class_names."
            )
        return replace(fitted, names=own.names) if own.named else fitted

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self.model.state_dict().values())

    def has_changed_since(self, fingerprint: str | None) -> bool:
        """Where that is certain. Half precision, or an adapter that an export merged, changes only the hash."""
        if fingerprint is None or hasattr(self.model, "merge_and_unload"):
            return False
        exact = all(weight.element_size() >= 4 for weight in self.model.parameters())
        return exact and fingerprint != self.fingerprint

    def probe(self) -> Probe:
        return probe(self.model, self.library.sample_inputs())


def fingerprint_of(weights: Iterable[Any]) -> str:
    """A hash of the weights' values, which their names, order, device and storage do not change."""
    digests = sorted(
        xxhash.xxh3_128_digest(weight.cpu().float().contiguous().view(-1).numpy().data)
        for weight in weights
        if isinstance(weight, torch.Tensor) and weight.is_floating_point() and not weight.is_meta
    )
    return xxhash.xxh3_128_hexdigest(b"".join(digests))
