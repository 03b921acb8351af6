"""What differs between model libraries, behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ..losses.base import logits_of

MULTI_LABEL = "multi_label_classification"
Inputs = Tensor | Mapping[str, Tensor]


@dataclass(frozen=True)
class Pixels:
    """How a model wants its pixels."""

    size: tuple[int, int]
    mean: Tensor
    std: Tensor
    interpolation: str


@dataclass
class Adapter(ABC):
    """A model with its preprocessing."""

    library: ClassVar[str]
    model: Any
    image_processor: Any = None

    @abstractmethod
    def label_names(self) -> list[str] | None: ...

    @abstractmethod
    def origin(self) -> str | None:
        """The Hub id or folder that the weights came from."""

    @abstractmethod
    def preprocess(self, images: list[Image.Image]) -> Inputs:
        """The model's own evaluation preprocessing."""

    @abstractmethod
    def pixels(self) -> Pixels: ...

    @abstractmethod
    def resize_input(self, size: int | None, crop: bool) -> None:
        """Make preprocessing give `size` pixels a side, with or without its usual centre crop."""

    @abstractmethod
    def save(self, folder: Path, label_names: list[str] | None, multi_label: bool) -> None:
        """Write what the library's stock loaders read. It may change the model's config."""

    @classmethod
    @abstractmethod
    def load(
        cls, folder: Path, classes: int | None = None, pretrained: bool = True, **args: Any
    ) -> "Adapter":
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
    dtype = weight.dtype if inputs.is_floating_point() else None
    return inputs.to(weight.device, dtype, non_blocking=weight.is_cuda)


def call(model: nn.Module, inputs: Inputs) -> Any:
    """Run the model. Pixels alone go by position, since libraries differ in what they call them."""
    if isinstance(inputs, Mapping) and set(inputs) == {"pixel_values"}:
        inputs = inputs["pixel_values"]
    return model(**inputs) if isinstance(inputs, Mapping) else model(inputs)


@torch.no_grad()
def logits_for(model: nn.Module, inputs: Inputs) -> Tensor:
    return logits_of(call(model, inputs_for(model, inputs)))
