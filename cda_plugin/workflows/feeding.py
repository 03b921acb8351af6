"""Choose what a run trains and how its batches are made."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from torch import Tensor, nn

from ..data.augment import LargeImages, SmallImages, StoredFeatures
from ..data.examples import Examples
from ..errors import InputError, explained
from ..models.adapter import Adapter, Inputs, logits_for
from ..models.folding import probe
from ..models.inference import default_workers, predict_images
from .checkpoint import load_checkpoint, save_checkpoint
from .config import TrainConfig
from .process import this_shard

FEATURES_FILE = "features.safetensors"
SMALL_IMAGE_SIDE = 64
_SMALLEST_CROP = 0.08  # of the image's area, as in timm's training transform
_WIDEST_CROP = 4 / 3


@dataclass(frozen=True)
class Feed:
    trained: nn.Module
    inputs: SmallImages | LargeImages | StoredFeatures


def single_head(adapter: Adapter) -> nn.Linear:
    heads = list(probe(adapter.model, adapter.sample_inputs()).heads)
    if len(heads) != 1 or not isinstance(heads[0], nn.Linear):
        raise InputError("mode: head needs a model that ends in one linear layer. Use mode: finetune.")
    return heads[0]


def open_feed(config: TrainConfig, adapter: Adapter, train: Examples, accelerator: Accelerator) -> Feed:
    if config.mode == "head":
        head, file = single_head(adapter), config.output / FEATURES_FILE
        features = _features(adapter, head, train, config, accelerator, file)
        return Feed(head, StoredFeatures(features.to(accelerator.device)))
    pixels = adapter.pixels()
    if max(pixels.size) <= SMALL_IMAGE_SIDE and config.auto_augment is None:

        def as_bytes(inputs: Inputs) -> Tensor:
            batch = inputs if isinstance(inputs, Tensor) else inputs["pixel_values"]
            return ((batch.permute(0, 2, 3, 1) * pixels.std + pixels.mean) * 255).round().clamp(0, 255).byte()

        images = predict_images(adapter, train, 256, config.workers, this_shard(), as_bytes)[0].to(
            accelerator.device
        )
        return Feed(
            adapter.model, SmallImages(images, pixels.mean, pixels.std, config.crop_padding, config.flip)
        )

    from timm.data import create_transform

    with explained(
        f"auto_augment is {config.auto_augment!r}", "Use one of timm's policies, such as rand-m9."
    ):
        transform = create_transform(
            (len(pixels.mean), *pixels.size),
            is_training=True,
            scale=(_SMALLEST_CROP, 1.0),
            hflip=0.5 * config.flip,
            color_jitter=None,
            auto_augment=config.auto_augment,
            interpolation=pixels.interpolation,
            mean=tuple(pixels.mean.tolist()),
            std=tuple(pixels.std.tolist()),
        )
    shortest_side = round(max(pixels.size) * (_WIDEST_CROP / _SMALLEST_CROP) ** 0.5)
    workers = default_workers() if config.workers is None else config.workers
    return Feed(
        adapter.model, LargeImages(train, transform, shortest_side, workers, grey=len(pixels.mean) == 1)
    )


def _features(
    adapter: Adapter,
    head: nn.Linear,
    train: Examples,
    config: TrainConfig,
    accelerator: Accelerator,
    file: Path,
) -> Tensor:
    """The head's input for each training image. They are kept until the run ends, for a restart."""
    stored = file.exists()
    accelerator.wait_for_everyone()
    if stored:
        return load_checkpoint(file)["features"]

    def head_input(inputs: Inputs) -> Tensor:
        seen: list[Any] = []
        with (
            head.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0])),
            accelerator.autocast(),
        ):
            logits_for(adapter.model, inputs)
        return seen[-1].reshape(len(seen[-1]), -1, head.in_features).float().mean(1)

    features, _ = predict_images(
        adapter, train, config.eval_batch_size, config.workers, this_shard(), head_input
    )
    if accelerator.is_main_process:
        save_checkpoint(file, {"features": features})
    return features
