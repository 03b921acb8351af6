"""Decode an image as a viewer shows it."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from PIL import Image, ImageOps

from .._core.errors import InputError, explained

MAX_PIXELS = 160_000_000


def read_image(source: Any, where: str = "", shortest_side: int | None = None) -> Image.Image:
    """An upright RGB image from a path, a PIL image, an array, or an undecoded `datasets.Image`.

    A JPEG may be decoded at a reduced size whose sides are at least `shortest_side`.
    """
    if isinstance(source, dict):
        where = source.get("path") or where
        source = io.BytesIO(source["bytes"]) if source.get("bytes") else source["path"]
    elif isinstance(source, str | Path):
        where = str(source)
    with explained(f"Cannot read the image {where}", "Repair or remove it."), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS is the limit here
        image = _opened(source)
        if image.width * image.height > MAX_PIXELS:
            raise InputError(f"The image {where} has {image.size} pixels; the limit is {MAX_PIXELS:,}. Shrink it.")
        if shortest_side:
            image.draft(None, (shortest_side, shortest_side))
        return _as_rgb(ImageOps.exif_transpose(image))


def image_id(source: Any) -> int:
    """A hash of an image as it is stored, which a new name or place does not change."""
    source = source.get("bytes") or source["path"] if isinstance(source, dict) else source
    if isinstance(source, str | Path):
        source = str(source).encode() if "://" in str(source) else Path(source).read_bytes()
    content = source if isinstance(source, bytes) else np.asarray(source).tobytes()
    return xxhash.xxh3_64_intdigest(content) >> 1  # fits an int64


def _opened(source: Any) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    if isinstance(source, str) and "://" in source:  # a streamed data set names files inside archives
        from datasets import Image as ImageFeature

        return ImageFeature().decode_example({"path": source, "bytes": None})
    if isinstance(source, str | Path | io.BytesIO):
        return Image.open(source)
    return Image.fromarray(np.asarray(source, dtype=np.uint8))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # PIL would clip 16 bits at 255, which turns the picture white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
