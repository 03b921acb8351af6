"""Choose what a run trains and how its batches are made."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Tensor, nn

from .._core.errors import explained
from ..data.augment import LargeImages, SmallImages, StoredFeatures
from ..data.batches import Batching
from ..data.loaders import pixels_in
from ..data.split import Split
from ..models.adapter import Inputs
from ..models.classifier import Classifier
from ..models.predict import forward_pass

SMALL_IMAGE_SIDE = 64
_WIDEST_CROP = 4 / 3


class Lessons(NamedTuple):
    """The module that learns, and where its inputs come from."""

    module: nn.Module
    inputs: SmallImages | LargeImages | StoredFeatures
    frozen: bool = False
    """Whether it keeps its batch norm statistics, and has no dropout."""


@dataclass(frozen=True)
class Augmentation:
    crop_padding: int = 4
    smallest_crop: float = 0.08
    flip: bool = True
    auto_augment: str | None = None


def augmented_images(student: Classifier, train: Split, augmentation: Augmentation, batching: Batching) -> Lessons:
    pixels, device = student.library.pixels(), batching.process.device
    small = max(pixels.size) <= SMALL_IMAGE_SIDE
    if small and augmentation.auto_augment is None:

        def as_bytes(inputs: Inputs) -> Tensor:
            batch = pixels_in(inputs)
            mean, std = pixels.mean.to(batch.device), pixels.std.to(batch.device)
            return ((batch.permute(0, 2, 3, 1) * std + mean) * 255).round().clamp(0, 255).byte()

        images = forward_pass(student, train, replace(batching, batch_size=256), as_bytes).values.to(device)
        return Lessons(
            student.model, SmallImages(images, pixels.mean, pixels.std, augmentation.crop_padding, augmentation.flip)
        )

    from timm.data import create_transform, str_to_interp_mode
    from torchvision.transforms import RandomCrop, Resize

    with explained(
        f"auto_augment is {augmentation.auto_augment!r}",
        "Use one of timm's policies, such as rand-m9.",
        also=(AssertionError, KeyError),
    ):
        transform = create_transform(
            (len(pixels.mean), *pixels.size),
            is_training=True,
            scale=(augmentation.smallest_crop, 1.0),
            hflip=0.5 * augmentation.flip,
            color_jitter=None,
            auto_augment=augmentation.auto_augment,
            interpolation=pixels.interpolation,
            mean=tuple(pixels.mean.tolist()),
            std=tuple(pixels.std.tolist()),
        )
    if small:  # timm starts with a resized crop, which would leave a few pixels of these
        resize = Resize(max(pixels.size), str_to_interp_mode(pixels.interpolation))
        transform.transforms[:1] = resize, RandomCrop(pixels.size, augmentation.crop_padding)
    shortest_side = round(max(pixels.size) * (_WIDEST_CROP / augmentation.smallest_crop) ** 0.5)
    return Lessons(
        student.model,
        LargeImages(train, transform, shortest_side, batching.workers, device, grey=len(pixels.mean) == 1),
    )
