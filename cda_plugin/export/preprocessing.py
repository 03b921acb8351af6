"""An export cannot carry a loader's transform, so it says where that was plainly not the model's own."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from .._core.errors import warn
from ..data.loaders import Loader, image_sizes, pixels_in
from ..models.adapter import Adapter

_FIXES = {
    "timm": "Set input_size, crop_pct, mean and std in model.pretrained_cfg",
    "transformers": "Pass image_processor=",
}
# No resize or crop changes an image of one colour, so only the mean and the deviation show.
_COLOUR, _SAME_WITHIN = (230, 120, 30), 0.05


class Transformed(NamedTuple):
    """The sizes of a loader's images, and what its transform makes of one colour, where that is known."""

    sizes: Collection[tuple[int, ...]] = ()
    colour: Tensor | None = None

    @classmethod
    def of(cls, loader: Loader) -> "Transformed":
        dataset = loader.dataset
        while isinstance(dataset, torch.utils.data.Subset):
            dataset = dataset.dataset
        # It is the user's own code, and need not take an image at all.
        with suppress(Exception), torch.random.fork_rng(devices=[]):
            return cls(loader.image_sizes, _middle(dataset.transform(_swatch())))
        return cls(loader.image_sizes)

    def warn_if_unlike(self, adapter: Adapter | None) -> None:
        if adapter is None or len(self.sizes) != 1:  # some preprocessing keeps each image's shape
            return
        own, (size,) = adapter.preprocess([_swatch()]), self.sizes
        if not (sizes := image_sizes(own)):
            return
        if sizes != {size}:
            cause = f"on images of {size} pixels, but the export's preprocessing makes {sizes.pop()}"
        elif self.colour is not None and not _agree(self.colour, _middle(own)):
            cause = "on images with another mean or std than the export's preprocessing has"
        else:
            return
        warn(
            f"The calibration was fitted {cause}, so stock loaders will give other answers. "
            f"{_FIXES[adapter.library]} to match your transform, and save again."
        )


def _swatch() -> Image.Image:
    return Image.new("RGB", (512, 512), _COLOUR)


def _middle(inputs: Any) -> Tensor:
    pixels = pixels_in(inputs)
    return pixels[..., pixels.shape[-2] // 2, pixels.shape[-1] // 2].flatten().float().clone()


def _agree(first: Tensor, second: Tensor) -> bool:
    """Where a transform makes several crops, nothing can be said."""
    return first.shape != second.shape or torch.allclose(first, second, rtol=0, atol=_SAME_WITHIN)
