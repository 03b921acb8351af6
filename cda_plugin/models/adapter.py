"""What differs between model libraries, behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from .._core.errors import InputError
from ..losses.base import logits_of
from ..task import Task

MULTI_LABEL = "multi_label_classification"
Inputs = Tensor | Mapping[str, Tensor]
Forward = Callable[[Inputs], Tensor]


@dataclass(frozen=True)
class Pixels:
    """How a model wants its pixels."""

    size: tuple[int, int]
    mean: Tensor
    std: Tensor
    interpolation: str


@dataclass(frozen=True, eq=False)
class Adapter(ABC):
    """A model with its preprocessing."""

    library: ClassVar[str]
    model: Any
    image_processor: Any = None
    problem_type: str | None = None
    """What the saved config says, for a library that does not keep it on the model."""

    @abstractmethod
    def label_names(self) -> list[str] | None: ...

    def multi_label(self) -> bool | None:
        """Whether the model says that its outputs are sigmoids, if it says either."""
        stated = getattr(getattr(self.model, "config", None), "problem_type", self.problem_type)
        return {MULTI_LABEL: True, "single_label_classification": False}.get(str(stated))

    def may_be_imagenet(self) -> bool:
        """Whether outputs without names may be ImageNet's classes."""
        return False

    @abstractmethod
    def origin(self) -> str | None:
        """The Hub id or folder that the weights came from."""

    def preprocess(self, images: list[Image.Image]) -> Inputs:
        """The model's own evaluation preprocessing."""
        return self.normalized(self.collate([self.prepare(image) for image in images]))

    @abstractmethod
    def prepare(self, image: Image.Image) -> Any:
        """Its part that threads may share, image by image. None of it is torch's, which has its own threads."""

    @abstractmethod
    def collate(self, prepared: list[Any]) -> Inputs: ...

    def normalized(self, collated: Any) -> Inputs:
        """Its last part, which runs on the model's device, so that a batch travels there as bytes."""
        return collated

    @abstractmethod
    def with_weights(self, state: dict[str, Tensor], arguments: dict[str, Any]) -> "Adapter":
        """For a model just built: a checkpoint's weights, and the preprocessing of its script's `arguments`."""

    @abstractmethod
    def pixels(self) -> Pixels: ...

    @abstractmethod
    def resized(self, size: int | None, crop: bool) -> "Adapter":
        """For a model about to be trained: `size` pixels a side, with or without its usual centre crop."""

    @abstractmethod
    def state_(self, task: Task) -> None:
        """Put the class names and the kind of task in the model's config."""

    @abstractmethod
    def save(self, folder: Path, task: Task) -> None:
        """Write what the library's stock loaders read. It changes the model's config."""

    def save_preprocessing(self, folder: Path) -> None:  # noqa: B027 (timm's is part of its config)
        """Write the preprocessing alone."""

    @classmethod
    @abstractmethod
    def load(cls, folder: Path, classes: int | None = None, pretrained: bool = True, **args: Any) -> "Adapter":
        """Read a folder with the stock loader. With `classes`, the model gets a head of that size."""

    def sample_inputs(self) -> Inputs:
        """Two fixed images to run checks on: noise, and smooth patches of colour."""
        noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
        return self.preprocess([Image.fromarray(noise), Image.fromarray(noise[:3, :3]).resize((64, 64))])


def inputs_for(model: nn.Module, inputs: Inputs) -> Inputs:
    """The inputs on the model's device, with floats in its precision."""
    if isinstance(inputs, Mapping):
        return {name: inputs_for(model, value) for name, value in inputs.items()}  # type: ignore[misc]
    weight = next((weight for weight in model.parameters() if weight.is_floating_point()), None)
    if weight is None or not isinstance(inputs, Tensor):
        return inputs
    inputs = inputs.to(weight.dtype) if inputs.is_floating_point() else inputs
    # The weights of a model that is offloaded are nowhere, and its hooks move the inputs.
    return inputs if weight.is_meta else inputs.to(weight.device, non_blocking=weight.is_cuda)


def call(model: nn.Module, inputs: Inputs) -> Any:
    """Run the model. Pixels alone go by position, since libraries differ in what they call them."""
    if isinstance(inputs, Mapping) and set(inputs) == {"pixel_values"}:
        inputs = inputs["pixel_values"]
    return model(**inputs) if isinstance(inputs, Mapping) else model(inputs)


@torch.no_grad()
def logits_for(model: nn.Module, inputs: Inputs) -> Tensor:
    output = call(model, inputs_for(model, inputs))
    if type(output) in (tuple, list) and len(output) > 1:
        _check_logits_lead(model, output)
    return unsqueezed(logits_of(output), rows_in(inputs))


def _check_logits_lead(model: nn.Module, output: Sequence[Any]) -> None:
    """Research code often returns `(features, logits)`, which are its last layer's input and output."""
    last = next((each for each in reversed([*model.modules()]) if isinstance(each, nn.Linear)), None)
    widths = [each.shape[1] for each in output if isinstance(each, Tensor) and each.ndim == 2]
    if last and last.out_features in widths and widths[0] == last.in_features != last.out_features:
        raise InputError(
            f"The model returns {last.in_features} features before its {last.out_features} logits. Return the logits "
            "first, or under the name 'logits' in a dict or a named tuple."
        )


def unsqueezed(logits: Tensor, rows: int) -> Tensor:
    """A model that ends in `squeeze` drops the axis of its single output, or that of a batch of one."""
    return logits if logits.ndim >= 2 else logits.reshape(rows or logits.numel(), -1)


def rows_in(inputs: Inputs) -> int:
    """0 for inputs that cannot be cut by row."""
    parts = inputs.values() if isinstance(inputs, Mapping) else [inputs]
    lengths = {len(part) if isinstance(part, Tensor) and part.ndim else 0 for part in parts}
    return lengths.pop() if len(lengths) == 1 else 0
