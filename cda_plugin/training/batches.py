"""Choose what a run trains and how its batches are made."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from .._core.errors import InputError, explained
from ..data.augment import LargeImages, SmallImages, StoredFeatures
from ..data.batches import Batching
from ..data.split import Split
from ..models.adapter import Inputs, logits_for
from ..models.classifier import Classifier
from ..models.predict import forward_pass
from .checkpoint import load_checkpoint, save_checkpoint

SMALL_IMAGE_SIDE = 64
_SMALLEST_CROP = 0.08  # of the image's area, as in timm's training transform
_WIDEST_CROP = 4 / 3


class Lessons(NamedTuple):
    """The module that learns, and where its inputs come from."""

    module: nn.Module
    inputs: SmallImages | LargeImages | StoredFeatures


@dataclass(frozen=True)
class Augmentation:
    crop_padding: int = 4
    flip: bool = True
    auto_augment: str | None = None


def augmented_images(student: Classifier, train: Split, augmentation: Augmentation, batching: Batching) -> Lessons:
    pixels, device = student.library.pixels(), batching.process.device
    if max(pixels.size) <= SMALL_IMAGE_SIDE and augmentation.auto_augment is None:

        def as_bytes(inputs: Inputs) -> Tensor:
            batch = inputs if isinstance(inputs, Tensor) else inputs["pixel_values"]
            return ((batch.permute(0, 2, 3, 1) * pixels.std + pixels.mean) * 255).round().clamp(0, 255).byte()

        images = forward_pass(student, train, replace(batching, batch_size=256), as_bytes).values.to(device)
        return Lessons(
            student.model, SmallImages(images, pixels.mean, pixels.std, augmentation.crop_padding, augmentation.flip)
        )

    from timm.data import create_transform

    with explained(
        f"auto_augment is {augmentation.auto_augment!r}",
        "Use one of timm's policies, such as rand-m9.",
        also=(AssertionError, KeyError),
    ):
        transform = create_transform(
            (len(pixels.mean), *pixels.size),
            is_training=True,
            scale=(_SMALLEST_CROP, 1.0),
            hflip=0.5 * augmentation.flip,
            color_jitter=None,
            auto_augment=augmentation.auto_augment,
            interpolation=pixels.interpolation,
            mean=tuple(pixels.mean.tolist()),
            std=tuple(pixels.std.tolist()),
        )
    shortest_side = round(max(pixels.size) * (_WIDEST_CROP / _SMALLEST_CROP) ** 0.5)
    return Lessons(
        student.model,
        LargeImages(train, transform, shortest_side, batching.workers, device, grey=len(pixels.mean) == 1),
    )


def frozen_features(student: Classifier, train: Split, batching: Batching, file: Path) -> Lessons:
    """The head, and its input for each training image. Those are kept in `file`, for a restart."""
    heads = list(student.probe().heads)
    if len(heads) != 1 or not isinstance(head := heads[0], nn.Linear):
        raise InputError("mode: head needs a model that ends in one linear layer. Use mode: finetune.")

    def head_input(inputs: Inputs) -> Tensor:
        seen: list[Any] = []
        with head.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0])):
            logits_for(student.model, inputs)
        return seen[-1].reshape(len(seen[-1]), -1, head.in_features).float().mean(1)

    if file.exists():
        features = load_checkpoint(file)["features"]
    else:
        features = forward_pass(student, train, batching, head_input).values
        if batching.process.is_main:
            save_checkpoint(file, {"features": features})
    return Lessons(head, StoredFeatures(features.to(batching.process.device)))
