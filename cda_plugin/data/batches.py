"""A split's images as a model's inputs, batch by batch and in order."""

import multiprocessing
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count, islice
from operator import length_hint
from typing import Any, NamedTuple, Protocol

import torch
from PIL import Image

from .._core.errors import InputError
from .._core.process import Process
from .images import file_name, image_id, read_image
from .split import Split

_DECODED_AT_ONCE, _MOST_WORKERS = 32, 16
# A quicker image spends its time in the interpreter, where threads only hold one another up.
_MOSTLY_PYTHON_SECONDS, _SLOW_IN_A_ROW = 6e-4, 6


class Preprocessing(Protocol):
    def prepare(self, image: Image.Image) -> Any:
        """The work on one image that threads may share: none of it is torch's."""

    def collate(self, prepared: list[Any]) -> Any: ...


class Batch(NamedTuple):
    """`labels` are as the data has them. A row with one of the `errors` has no input and no id."""

    inputs: Any
    labels: Any
    row_ids: list[int]
    files: Iterable[str] = ()
    errors: Iterable[str | None] = ()


@dataclass(frozen=True)
class Batching:
    """How a forward pass runs. What is None is chosen for the model and the machine."""

    batch_size: int | None = None
    workers: int | None = None
    process: Process = Process()  # noqa: RUF009 (it is immutable)
    channels_last: bool | None = None


@dataclass
class Reader:
    """Reads a split `size` rows at a time. If it is `tolerant`, an unreadable image does not stop it."""

    split: Split
    preprocessing: Preprocessing
    size: int
    tolerant: bool = False
    _slow_images: int = field(default=0, init=False)

    def batches(self, batching: Batching) -> Iterator[Batch]:
        """One process's share. Processes take turns, so each batch is the same however many there are."""
        rank, processes, device = batching.process
        if self.split.streamed:
            numbered = islice(enumerate(self.split.dataset.iter(batch_size=self.size)), rank, None, processes)
            return _raising(self._read(*each) for each in numbered)
        numbers = range(rank, -(-len(self.split) // self.size), processes)
        return load_in_order(self, numbers, batching.workers, device)

    def __getitem__(self, number: int) -> Batch | InputError:
        return self._read(number, self.split.dataset[number * self.size : (number + 1) * self.size])

    def _read(self, number: int, rows: Mapping[str, list[Any]]) -> Batch | InputError:
        sources, parts, ids, errors = rows[self.split.image_column], [], [], []
        files = [file_name(source) or f"row {row}" for source, row in zip(sources, count(number * self.size))]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for start in range(0, len(sources), _DECODED_AT_ONCE):
                group = slice(start, start + _DECODED_AT_ONCE)
                results = self._each_prepared(sources[group], files[group], pool)
                failures = [each for each in results if isinstance(each, InputError)]
                if failures and not self.tolerant:
                    return failures[0]  # raised in a worker, it would come back wrapped in a traceback
                errors += [str(each) if isinstance(each, InputError) else None for each in results]
                if read := [each for each in results if not isinstance(each, InputError)]:
                    parts.append(self.preprocessing.collate([prepared for prepared, _ in read]))
                    ids += [row_id for _, row_id in read]
        return Batch(_joined(parts), rows.get(self.split.label_column or "", []), ids, files, errors)

    def _each_prepared(self, sources: list[Any], files: list[str], pool: ThreadPoolExecutor) -> list[Any]:
        """One at a time, until a few in a row prove slow enough to share out."""
        results: list[Any] = []
        while self._slow_images < _SLOW_IN_A_ROW and (done := len(results)) < len(sources):
            began = time.perf_counter()
            results.append(self._prepared(sources[done], files[done]))
            worth_sharing = time.perf_counter() - began > _MOSTLY_PYTHON_SECONDS and torch.get_num_threads() > 1
            self._slow_images = self._slow_images + 1 if worth_sharing else 0
        return [*results, *pool.map(self._prepared, sources[len(results) :], files[len(results) :])]

    def _prepared(self, source: Any, file: str) -> tuple[Any, int] | InputError:
        try:
            return self.preprocessing.prepare(read_image(source, f"in {file} of {self.split.name!r}")), image_id(source)
        except InputError as error:
            return error


def check_images(split: Split, preprocessing: Preprocessing, batching: Batching) -> None:
    """Read every image, so that an unreadable one stops the run now."""
    for _ in Reader(split, preprocessing, _DECODED_AT_ONCE).batches(batching):
        pass


def _joined(parts: list[Any]) -> Any:
    if len(parts) < 2:
        return parts[0] if parts else None
    return (
        {key: _joined([part[key] for part in parts]) for key in parts[0]}
        if isinstance(parts[0], Mapping)
        else torch.cat(parts)
    )


def load_in_order(batches: Any, keys: Any, workers: int | None, device: torch.device) -> Iterator[Any]:
    """`batches[key]` for each key, fetched ahead while an accelerator works. A CPU has no cores to spare.

    By default, processes do that only where they are forked, since spawning runs a user's script again.
    """
    ahead = workers is None and device.type != "cpu"
    forked = (multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]) == "fork"
    loader = torch.utils.data.DataLoader(
        batches,
        batch_size=None,
        sampler=keys,
        num_workers=_spare_cores(keys) if ahead and forked else workers or 0,
        collate_fn=_unchanged,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # or starting a loader would draw from the user's random state
    )
    return _raising(_one_ahead(iter(loader)) if ahead and not forked and isinstance(batches, Reader) else iter(loader))


def _spare_cores(keys: Iterable[Any]) -> int:
    """This accelerator's share of the cores, but for the one that drives it, and no more than there are batches."""
    from joblib import cpu_count  # it heeds a container's limits

    share = cpu_count() // max(1, torch.accelerator.device_count())
    return max(1, min(share - 1, length_hint(keys, _MOST_WORKERS), _MOST_WORKERS))


def _one_ahead(batches: Iterator[Any]) -> Iterator[Any]:
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = thread.submit(next, batches, None)
            yield batch


def _unchanged(batch: Any) -> Any:
    return batch


def _raising(batches: Iterator[Any]) -> Iterator[Any]:
    for batch in batches:
        if isinstance(batch, InputError):
            raise batch
        yield batch
