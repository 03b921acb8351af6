"""A loader's transform is unknown, so an export cannot carry it. Its size can show that it was not the model's own."""

from collections.abc import Collection

from .._core.errors import warn
from ..data.loaders import image_sizes
from ..models.adapter import Adapter

_FIXES = {
    "timm": "Set input_size, crop_pct, mean and std in model.pretrained_cfg",
    "transformers": "Pass image_processor=",
}


def warn_of_another_size(fitted: Collection[tuple[int, ...]], adapter: Adapter | None) -> None:
    if adapter is None or len(fitted) != 1:  # some preprocessing keeps each image's shape
        return
    for size in image_sizes(adapter.sample_inputs()).difference(fitted):
        warn(
            f"The calibration was fitted on images of {next(iter(fitted))} pixels, but the export's preprocessing "
            f"makes {size}, so stock loaders will give other answers. {_FIXES[adapter.library]} to match your "
            "transform, and save again."
        )
