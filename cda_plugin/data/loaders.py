"""Held-out data as Python callers pass it: a split of images, or rows that are a model's inputs already."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from .._core.errors import InputError, listed
from .._core.tensors import as_tensor
from ..task import Labels, Task
from .batches import Batch
from .columns import find_label_column, schema_of
from .counting import stored_labels
from .split import Split

_INPUT_KEYS = ("pixel_values", "input_ids", "inputs", "image", "images", "img", "input", "x")
_EXTRA_KEYS = ("pixel_attention_mask", "spatial_shapes", "attention_mask", "interpolate_pos_encoding")


@dataclass(frozen=True, eq=False)
class Loader:
    """Batches of a model's inputs with their labels, as tuples or dicts, and the data set behind them."""

    batches: Iterable[Any]
    dataset: Any
    label_column: str | None
    image_sizes: set[tuple[int, ...]] = field(default_factory=set)
    """The heights and widths that its batches have had."""
    name = origin = "the data"

    def __iter__(self) -> Iterator[Batch]:
        for each in self.batches:
            batch = _as_batch(each, self.label_column)
            if not isinstance(batch.labels, list | tuple):
                raise InputError("The loader gives single rows, and not batches. Give it a batch_size.")
            self.image_sizes.update(image_sizes(batch.inputs))
            yield batch

    def class_names(self, labels: list[Any]) -> list[str] | None:
        """The data set's class names, unless a transform has put the labels in the model's terms already."""
        with suppress(InputError):
            stored, names = stored_labels(self.dataset, self.label_column) or (None, None)
            if names and torch.equal(*(Labels.of(each, names).values for each in (stored, labels))):
                return names
        return None

    def goes_by(self, names: list[str], task: Task) -> bool:
        """A torch data set's ids are the model's, unless its names plainly say otherwise."""
        taken_over = not task.named and len(names) == task.classes
        return hasattr(self.dataset, "select_columns") or task.knows(names) or taken_over


def pixels_in(inputs: Any) -> Any:
    return inputs.get("pixel_values") if isinstance(inputs, Mapping) else inputs


def image_sizes(inputs: Any) -> set[tuple[int, ...]]:
    """The height and width of a batch of images, or nothing for other inputs."""
    pixels = pixels_in(inputs)
    return {tuple(pixels.shape[2:])} if getattr(pixels, "ndim", 0) == 4 else set()


def rows_of(data: Any, batch_size: int, image_column: str | None, label_column: str | None) -> Split | Loader:
    if isinstance(data, Mapping):
        raise InputError(f"data has the splits {listed(data)}. Pass one that the model was not trained on.")
    if isinstance(data, str | Path) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        raise InputError(f"data is {data!r:.60}. Pass a DataLoader, or a split such as load_dataset(...)['test'].")
    rows = data
    if hasattr(data, "select_columns"):
        if getattr(data, "format", {}).get("type") != "custom":
            pixels = schema_of(data).get("pixel_values")
            if pixels is None or image_column or hasattr(pixels, "decode_example") or isinstance(pixels, Image):
                return Split.of(data, "data", image_column, label_column)
            rows = data.with_format("torch")
    elif not _holds_single_rows(data, label_column):
        return Loader(data, getattr(data, "dataset", None), label_column)
    loader = torch.utils.data.DataLoader(rows, batch_size, collate_fn=_stacked, generator=torch.Generator())
    return Loader(loader, data, label_column)


def _as_batch(batch: Any, label_column: str | None) -> Batch:
    if isinstance(batch, tuple | list) and len(batch) >= 2:
        inputs, labels = batch[:2]
    elif isinstance(batch, Mapping):
        label_key = find_label_column(batch, label_column)
        others = [key for key in batch if key != label_key]
        main = next((key for key in _INPUT_KEYS if key in others), others[0] if len(others) == 1 else None)
        used = others if main is None else [main, *(key for key in _EXTRA_KEYS if key in batch)]
        inputs, labels = ({key: batch[key] for key in used} if used != [main] else batch[main], batch[label_key])
    else:
        raise InputError(f"A batch is a {type(batch).__name__}. Yield (inputs, labels), or a dict that has both.")
    inputs = as_tensor(inputs, "inputs") if isinstance(inputs, np.ndarray) else inputs
    return Batch(inputs, labels if isinstance(labels, list | tuple | str) else as_tensor(labels, "labels").tolist(), [])


def _holds_single_rows(data: Any, label_column: str | None) -> bool:
    """A list may hold rows, as the Trainer allows, or batches. A row has one image, or one class id."""
    if not isinstance(data, list | tuple) or not data:
        return isinstance(data, torch.utils.data.Dataset)
    first = _as_batch(data[0], label_column)
    return getattr(first.inputs, "ndim", None) == 3 or not isinstance(first.labels, list | tuple)


def _stacked(rows: list[Any]) -> Any:
    """A transform usually leaves the decoded image beside its tensor, and images cannot be stacked."""
    if isinstance(rows[0], Mapping):
        rows = [
            {key: torch.as_tensor(value) for key, value in row.items() if not isinstance(value, Image | str)}
            for row in rows
        ]
    return torch.utils.data.default_collate(rows)
