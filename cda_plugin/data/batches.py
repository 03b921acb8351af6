"""A split's images as a model's inputs, batch by batch and in order."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, NamedTuple

import torch
from PIL import Image

from .._core.errors import InputError
from .._core.process import Process
from .images import image_id
from .split import Split

Preprocess = Callable[[list[Image.Image]], Any]


class Batch(NamedTuple):
    inputs: Any
    labels: Any
    """As the data has them."""
    row_ids: list[int]


@dataclass(frozen=True)
class Batching:
    """How a forward pass reads images. Processes take turns with the batches, so each batch is the same."""

    batch_size: int = 64
    workers: int | None = None
    process: Process = Process()  # noqa: RUF009 (it is immutable)


@dataclass(frozen=True)
class _Reader:
    split: Split
    preprocess: Preprocess
    batch_size: int

    def prepared(self, number: int, rows: Mapping[str, list[Any]]) -> Batch | InputError:
        try:
            inputs = self.preprocess(self.split.images(rows, count(number * self.batch_size)))
        except InputError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback
        return Batch(
            inputs, rows.get(self.split.label_column or "", []), list(map(image_id, rows[self.split.image_column]))
        )

    def __getitem__(self, number: int) -> Batch | InputError:
        return self.prepared(number, self.split.dataset[number * self.batch_size : (number + 1) * self.batch_size])


def image_batches(split: Split, preprocess: Preprocess, batching: Batching) -> tuple[Iterator[Batch], int | None]:
    """One process's share of a split, and how many batches that is if known."""
    reader, (rank, processes, _) = _Reader(split, preprocess, batching.batch_size), batching.process
    if split.streamed:
        numbered = islice(enumerate(split.dataset.iter(batch_size=batching.batch_size)), rank, None, processes)
        return _raising(reader.prepared(*each) for each in numbered), None
    numbers = range(rank, -(-len(split) // batching.batch_size), processes)
    return load_in_order(reader, numbers, batching.workers), len(numbers)


def load_in_order(batches: Any, keys: Any, workers: int | None) -> Iterator[Any]:
    """`batches[key]` for each key, fetched ahead by workers into pinned memory where that helps."""
    if workers is None:  # decoding in other processes only pays while an accelerator does the rest
        workers = min(8, os.cpu_count() or 1) if torch.cuda.is_available() else 0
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


def _unchanged(batch: Any) -> Any:
    return batch


def _raising(batches: Iterator[Any]) -> Iterator[Any]:
    for batch in batches:
        if isinstance(batch, InputError):
            raise batch
        yield batch
