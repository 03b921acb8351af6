"""Decode an image as the exported model's users will see it."""

import io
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
    where = file_name(source) or where
    # Pillow's decoders report a broken file with whatever they trip over.
    with explained(
        f"Cannot read the image {where}", "Repair or remove it.", also=(SyntaxError, TypeError, LookupError)
    ):
        image = _opened(_content(source), where)
        if image.width * image.height > MAX_PIXELS:
            raise InputError(f"The image {where} has {image.size} pixels; the limit is {MAX_PIXELS:,}. Shrink it.")
        if shortest_side:
            image.draft(None, (shortest_side, shortest_side))
        image = _in_eight_bits(ImageOps.exif_transpose(image), where)
        # Stock loaders drop transparency, so the calibration must be fitted without it too.
        return image if image.mode == "RGB" else image.convert("RGB")


def file_name(source: Any) -> str | None:
    path = source.get("path") if isinstance(source, dict) else source
    return str(path) if isinstance(path, str | Path) else None


def image_id(source: Any) -> int:
    """A hash of an image as it is stored, which a new name or place does not change."""
    content = _content(source)
    if isinstance(content, str | Path):
        with explained(f"Cannot read the image {content}", "Repair or remove it."):
            content = str(content).encode() if "://" in str(content) else Path(content).read_bytes()
    content = content if isinstance(content, bytes) else np.asarray(content).tobytes()
    return xxhash.xxh3_64_intdigest(content) >> 1  # fits an int64


def _content(source: Any) -> Any:
    return source.get("bytes") or source["path"] if isinstance(source, dict) else source


def _opened(content: Any, where: str) -> Image.Image:
    if isinstance(content, Image.Image):
        return content
    if isinstance(content, str) and "://" in content:  # a streamed data set names files inside archives
        from datasets import Image as ImageFeature

        return ImageFeature().decode_example({"path": content, "bytes": None})
    if isinstance(content, str | Path | bytes):
        return Image.open(io.BytesIO(content) if isinstance(content, bytes) else content)
    pixels = np.asarray(content)
    pixels = pixels * 255 if pixels.dtype.kind in "fb" and pixels.max() <= 1 else pixels
    if not 0 <= pixels.min() <= pixels.max() <= 255:
        raise InputError(f"The image {where} has values outside 0 to 255. Store it as it was before normalising.")
    return Image.fromarray(pixels.round().astype(np.uint8))


def _in_eight_bits(image: Image.Image, where: str) -> Image.Image:
    """Pillow would clip deep pixels at 255. A 32-bit type says nothing of their range, so it must be evident."""
    if not image.mode.startswith(("I", "F")):
        return image
    pixels = np.asarray(image)
    low, high = pixels.min(), pixels.max()
    if image.mode == "F" and 0 <= low <= high <= 1:
        return Image.fromarray((pixels * 255).round().astype(np.uint8))
    if image.mode.startswith("I;16") or (image.mode == "I" and low >= 0 and (high == 0 or 255 < high <= 65535)):
        return Image.fromarray((pixels >> 8).astype(np.uint8))
    raise InputError(
        f"The image {where} has 32-bit pixels from {low:g} to {high:g}, so their scale is unknown. "
        "Save it with 8 or 16 bits, or as floats from 0 to 1."
    )
