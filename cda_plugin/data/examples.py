"""One split of a data set, with its columns found and its images left undecoded until they are needed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice
from typing import Any

import datasets
import torch
from PIL import Image
from torch import Tensor

from ..checks import MAX_CLASSES, checked_class_ids
from ..counts import (
    choose_column,
    class_names_of,
    column_values,
    find_label_column,
    holds_id_lists,
    names_used,
)
from ..errors import InputError
from ..tensors import as_tensor
from .images import read_image
from .labels import LabelCodec

_IMAGE_COLUMNS = ("image", "img", "images", "jpg", "png", "pixel_values")


def find_image_column(features: Mapping[str, Any], image_column: str | None = None) -> str:
    typed = [name for name in features if isinstance(features[name], datasets.Image)]
    candidates = typed or [name for name in features if name.lower() in _IMAGE_COLUMNS]
    return choose_column("image", features, image_column, candidates)


@dataclass(frozen=True, eq=False)
class Examples:
    """A `datasets.Dataset` or `IterableDataset`, and which of its columns to read."""

    name: str
    dataset: Any
    image_column: str
    label_column: str | None
    declared_names: list[str] | None

    @classmethod
    def of(
        cls,
        dataset: Any,
        name: str = "data",
        image_column: str | None = None,
        label_column: str | None = None,
        labelled: bool = True,
    ) -> "Examples":
        dataset = dataset.with_format(None)
        features: Mapping[str, Any] = dataset.features or next(iter(dataset), {})
        if not features or (isinstance(dataset, datasets.Dataset) and not len(dataset)):
            raise InputError(f"The split {name!r} has no rows. Choose one that has images.")
        images = find_image_column(features, image_column)
        labels = find_label_column(features, label_column) if labelled else None
        dataset = dataset.select_columns([images, labels] if labels else [images])
        if isinstance(features[images], datasets.Image):
            dataset = dataset.cast_column(images, datasets.Image(decode=False))
        return cls(name, dataset, images, labels, class_names_of(features[labels]) if labels else None)

    @property
    def streamed(self) -> bool:
        return not isinstance(self.dataset, datasets.Dataset)

    def __len__(self) -> int:
        return len(self.raw_labels) if self.streamed else len(self.dataset)

    @cached_property
    def raw_labels(self) -> list[Any]:
        return column_values(self.dataset, self.label_column)

    def first_labels(self) -> list[Any]:
        """Enough raw labels to tell their form, without reading a stream to its end."""
        return column_values(self.dataset, self.label_column, first=100)

    def labels(self, codec: LabelCodec, raw: Sequence[Any] | None = None) -> Tensor:
        """The labels in the model's terms: all of them, or `raw` ones that were read with the images."""
        # A split may order its classes differently from the others.
        if self.declared_names not in (None, codec.dataset_names):
            codec = LabelCodec(codec.classes, codec.names, self.declared_names)
        return codec.encode(self.raw_labels if raw is None else raw)

    def select(self, rows: Tensor, name: str) -> "Examples":
        return replace(self, name=name, dataset=self.dataset.select(rows.numpy()))

    def images(
        self, batch: Mapping[str, list[Any]], rows: Iterable[int], shortest_side: int | None = None
    ) -> list[Image.Image]:
        return [
            read_image(source, f"in row {row} of {self.name!r}", shortest_side)
            for row, source in zip(rows, batch[self.image_column], strict=False)
        ]


def codec_for(splits: Sequence[Examples], classes: int, model_names: list[str] | None) -> LabelCodec:
    """Match the data set's classes to the model's, or say why that cannot be done."""
    declared = any(split.declared_names for split in splits)
    codec = LabelCodec(classes, model_names, class_names(splits) if declared or not model_names else None)
    codec.model_ids  # noqa: B018 (a mismatch is refused here, before any image is read)
    return codec


def class_names(splits: Sequence[Examples]) -> list[str] | None:
    """The names that the data set declares, or else the sorted strings that it uses as labels."""
    for split in splits:
        if split.declared_names:
            return split.declared_names
    labels = (label for split in splits if not split.streamed for label in split.raw_labels)
    return names_used(labels) or None


def number_of_classes(splits: Sequence[Examples]) -> int:
    """How many outputs a new model needs."""
    if names := class_names(splits):
        return len(names)
    labels = [label for split in splits for label in split.raw_labels if label is not None]
    if labels and isinstance(labels[0], list):
        if not holds_id_lists(labels, None):
            return len(labels[0])
        labels = [item for label in labels for item in label]
    ids = as_tensor([label for label in labels if label >= 0] or [0], "labels")
    return int(checked_class_ids(ids, MAX_CLASSES).max()) + 1


@dataclass(frozen=True)
class _Batches:
    """Every `step`-th batch of a split, from `start`. Processes take turns, so each batch is the same."""

    examples: Examples
    preprocess: Callable[[list[Image.Image]], Any]
    batch_size: int
    start: int
    step: int

    def prepared(self, number: int, batch: Mapping[str, list[Any]]) -> Any:
        try:
            inputs = self.preprocess(self.examples.images(batch, count(number * self.batch_size)))
        except InputError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback
        return inputs, batch.get(self.examples.label_column or "")

    def __getitem__(self, number: int) -> Any:
        return self.prepared(
            number, self.examples.dataset[number * self.batch_size : (number + 1) * self.batch_size]
        )

    def streamed(self) -> Iterator[Any]:
        batches = enumerate(self.examples.dataset.iter(batch_size=self.batch_size))
        return (self.prepared(*numbered) for numbered in islice(batches, self.start, None, self.step))


def _unchanged(batch: Any) -> Any:
    return batch


def load_in_order(batches: Any, keys: Any, workers: int) -> Iterator[Any]:
    """`batches[key]` for each key, fetched ahead by workers into pinned memory where that helps."""
    loader = torch.utils.data.DataLoader(
        batches,
        batch_size=None,
        sampler=keys,
        num_workers=workers,
        collate_fn=_unchanged,
        pin_memory=torch.cuda.is_available(),
        generator=torch.Generator(),  # or starting a loader would draw from the user's random state
    )
    return _raising(iter(loader))


def _raising(batches: Iterator[Any]) -> Iterator[Any]:
    for batch in batches:
        if isinstance(batch, InputError):
            raise batch
        yield batch


def image_batches(
    examples: Examples,
    preprocess: Callable[[list[Image.Image]], Any],
    batch_size: int,
    workers: int = 0,
    shard: tuple[int, int] = (0, 1),
) -> tuple[Iterator[Any], int | None]:
    """(inputs, raw labels) for one process's share of a split, and how many batches that is if known."""
    batches = _Batches(examples, preprocess, batch_size, *shard)
    if examples.streamed:
        return _raising(batches.streamed()), None
    numbers = range(shard[0], -(-len(examples) // batch_size), shard[1])
    return load_in_order(batches, numbers, workers), len(numbers)
