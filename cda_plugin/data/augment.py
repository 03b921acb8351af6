"""Training batches: small images augmented on the device, large ones in workers, and stored features.

Augmentation depends only on the seed and the step, so a batch is the same after a restart and on any
number of processes.
"""

import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._core.errors import InputError
from .batches import load_in_order
from .images import read_image
from .split import Split


class Draw(NamedTuple):
    """Some rows of one step, each with the seed of its augmentation."""

    rows: Tensor
    seeds: Tensor


class SmallImages:
    """uint8 images, padded and mirrored once, so that a batch of random crops and flips is one gather."""

    def __init__(self, pixels: Tensor, mean: Tensor, std: Tensor, padding: int, flip: bool) -> None:
        """`pixels` is (images, height, width, channels) on the device that will train."""
        self.count, self.height, self.width, self.channels = pixels.shape
        padded = F.pad(pixels, (0, 0, padding, padding, padding, padding))
        self.views, self.shifts = 2 if flip else 1, 2 * padding + 1
        self.padded_height, self.padded_width = padded.shape[1:3]
        flat = (torch.cat([padded, padded.flip(2)]) if flip else padded).flatten()
        # Line i of this view starts at pixel i, so a crop is `height` of its lines.
        self.lines = flat.unfold(0, self.width * self.channels, self.channels)
        self.line_steps = torch.arange(self.height, device=pixels.device) * self.padded_width
        self.gain = (1 / (255 * std)).repeat(self.width).to(pixels.device)
        self.offset = (-mean / std).repeat(self.width).to(pixels.device)

    def __getitem__(self, draw: Draw) -> Tensor:
        top, left = draw.seeds % self.shifts, draw.seeds // self.shifts % self.shifts
        image = draw.rows + draw.seeds // self.shifts**2 % self.views * self.count
        corner = (image * self.padded_height + top) * self.padded_width + left
        starts = corner.to(self.lines.device, non_blocking=True)[:, None] + self.line_steps
        crops = self.lines.index_select(0, starts.flatten()).float().mul_(self.gain).add_(self.offset)
        return crops.view(len(corner), self.height, self.width, self.channels).permute(0, 3, 1, 2)

    def batches(self, draws: Iterable[Draw]) -> Iterator[Tensor]:
        return map(self.__getitem__, draws)


@dataclass(frozen=True)
class LargeImages:
    """Images decoded and augmented one at a time, in worker processes."""

    split: Split
    transform: Callable[[Any], Tensor]
    shortest_side: int
    """What a JPEG may be reduced to while decoding, without blurring the smallest crop."""
    workers: int | None
    device: torch.device
    grey: bool = False

    def __getitem__(self, draw: Draw) -> Tensor | InputError:
        rows = draw.rows.tolist()
        try:
            sources = zip(rows, self.split.dataset[rows][self.split.image_column], strict=True)
            images = [
                read_image(each, f"in row {row} of {self.split.name!r}", self.shortest_side) for row, each in sources
            ]
        except InputError as error:
            return error
        # timm's transforms draw from all three global generators.
        python_state, numpy_state, augmented = random.getstate(), np.random.get_state(), []
        with torch.random.fork_rng(devices=[]):
            for image, seed in zip(images, draw.seeds.tolist(), strict=True):
                random.seed(seed)
                np.random.seed(seed)
                torch.default_generator.manual_seed(seed)
                augmented.append(self.transform(image.convert("L") if self.grey else image))
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        return torch.stack(augmented)

    def batches(self, draws: Iterable[Draw]) -> Iterator[Tensor]:
        return load_in_order(self, draws, self.workers, self.device)


@dataclass(frozen=True)
class StoredFeatures:
    """The head's inputs, computed once."""

    features: Tensor

    def batches(self, draws: Iterable[Draw]) -> Iterator[Tensor]:
        return (self.features[draw.rows] for draw in draws)
