"""Run a model once over a data set, and keep only its logits."""

import os
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, zip_longest
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from ..counts import find_label_column
from ..errors import InputError
from ..tensors import as_tensor, working_dtype
from .adapter import Adapter, Inputs, logits_for
from .folding import evaluating

if TYPE_CHECKING:
    from ..data.examples import Examples

_INPUT_KEYS = ("pixel_values", "input_ids", "inputs", "image", "images", "img", "input", "x")
_EXTRA_KEYS = ("pixel_attention_mask", "spatial_shapes", "attention_mask", "interpolate_pos_encoding")


def default_workers() -> int:
    """Decoding in other processes only pays while an accelerator does the rest."""
    return min(8, os.cpu_count() or 1) if torch.cuda.is_available() else 0


def _kept(outputs: Tensor) -> Tensor:
    # A copy, since a view would keep a whole batch of activations alive.
    return outputs.to("cpu", working_dtype(outputs) if outputs.is_floating_point() else None, copy=True)


def predict_batches(
    model: nn.Module, batches: Iterable[Any], label_column: str | None = None
) -> tuple[Tensor, Tensor]:
    """Logits and labels from batches that are `(inputs, labels)` tuples or dicts."""
    logits, labels = [], []
    with evaluating(model):
        for batch in tqdm(batches, desc="Predicting", unit="batch", leave=False):
            inputs, targets = inputs_and_labels(batch, label_column)
            logits.append(_kept(logits_for(model, inputs)))
            labels.append(as_tensor(targets, "labels").cpu())
    if not logits:
        raise InputError("The data has no rows. Pass some held-out examples.")
    return torch.cat(logits), torch.cat(labels)


def inputs_and_labels(batch: Any, label_column: str | None) -> tuple[Inputs, Any]:
    if isinstance(batch, tuple | list) and len(batch) >= 2:
        return batch[0], batch[1]
    if not isinstance(batch, Mapping):
        raise InputError(
            f"A batch is a {type(batch).__name__}. Yield (inputs, labels), or a dict that has both."
        )
    label_key = find_label_column(batch, label_column)
    others = [key for key in batch if key != label_key]
    main = next((key for key in _INPUT_KEYS if key in others), others[0] if len(others) == 1 else None)
    if main is None:
        return {key: batch[key] for key in others}, batch[label_key]
    extras = {key: batch[key] for key in _EXTRA_KEYS if key in batch}
    return {main: batch[main], **extras} if extras else batch[main], batch[label_key]


def predict_images(
    adapter: Adapter,
    examples: "Examples",
    batch_size: int,
    workers: int | None = None,
    shard: tuple[int, int] = (0, 1),
    forward: Callable[[Inputs], Tensor] | None = None,
) -> tuple[Tensor, list[Any]]:
    """Logits (or what `forward` returns) and raw labels for a split, with the model's own preprocessing.

    `shard` is this process's rank and the number of processes. Each gets every row back, in order.
    """
    from ..data.examples import image_batches

    workers = default_workers() if workers is None else workers
    batches, total = image_batches(examples, adapter.preprocess, batch_size, workers, shard)
    quiet: dict[str, Any] = {"disable": True} if shard[0] else {}
    with evaluating(adapter.model):
        parts = [
            (_kept(forward(inputs) if forward else logits_for(adapter.model, inputs)), labels or [])
            for inputs, labels in tqdm(batches, examples.name, total, leave=False, unit="batch", **quiet)
        ]
    if shard[1] > 1:
        from accelerate.utils import gather_object

        parts = [part for part in chain.from_iterable(zip_longest(*gather_object([parts]))) if part]
    if not parts:
        raise InputError(f"The split {examples.name!r} has no rows. Choose one that has images.")
    return torch.cat([outputs for outputs, _ in parts]), [label for _, labels in parts for label in labels]
