"""Find the batch size and memory format at which a model runs fastest, by timing the work as it is done.

On a CPU, large batches miss the cache and spend their time in page faults; a GPU wants the reverse.
"""

import math
import time
from collections.abc import Callable, Generator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from .._core.kernels import keep_freed_memory
from .._core.tensors import working_dtype
from ..data.batches import Batching
from .adapter import Inputs

# A shorter job keeps its first pace, so its results never depend on a timing.
_SHORT_JOB_SECONDS = 2
_TRIAL_SECONDS, _TRIAL_BATCHES = 0.15, 2
_WORTH_CHANGING = 0.97


class Pace(NamedTuple):
    size: int
    channels_last: bool


class Pacer:
    """Calls `forward` on every row once, in batches of its own choosing. It changes inputs, never the model.

    `size` is the batch to start with, and `rows` the length of the job if that is known.
    """

    def __init__(self, forward: Callable[[Inputs], Tensor], batching: Batching, size: int, rows: float) -> None:
        keep_freed_memory()
        self.forward, self.rows_left, self.largest = forward, rows, 1
        self._search = self._trials(Pace(size, bool(batching.channels_last)), batching)
        self.pace = next(self._search)
        self._seconds: list[float] | None = []
        self._format_is_ours = batching.channels_last is None

    def __call__(self, inputs: Inputs) -> Tensor:
        rows, parts, start = _rows_in(inputs), [], 0
        self.largest = max(self.largest, rows)
        while start < rows:
            size, began = min(self.pace.size, rows - start), time.perf_counter()
            try:
                parts.append(_kept(self.forward(_cut(inputs, slice(start, start + size), self.pace.channels_last))))
            except RuntimeError as error:
                self._recover(error, size)
                continue
            start, self.rows_left = start + size, self.rows_left - size
            if self._seconds is not None and size == min(self.pace.size, self.largest):
                self._seconds.append(time.perf_counter() - began)
                timed = self._seconds[1:]  # the first batch of a shape also prepares its kernels
                if len(timed) >= _TRIAL_BATCHES and sum(timed) >= _TRIAL_SECONDS:
                    self._end_trial(min(timed) / size)
        return torch.cat(parts) if parts else _kept(self.forward(inputs))

    def _recover(self, error: RuntimeError, size: int) -> None:
        if isinstance(error, torch.OutOfMemoryError) and size > 1:
            self.pace, self._seconds = self.pace._replace(size=size // 2), None
        elif self._seconds is not None and self._format_is_ours and self.pace.channels_last:
            self._end_trial(math.inf)  # the model views its tensors in a way that this format does not allow
        else:
            raise error

    def _end_trial(self, seconds_a_row: float) -> None:
        try:
            self.pace, self._seconds = self._search.send(seconds_a_row), []
        except StopIteration as end:
            self.pace, self._seconds = end.value, None

    def _trials(self, best: Pace, asked: Batching) -> Generator[Pace, float, Pace]:
        """Yields each pace to try, is sent its seconds a row, and returns the best."""
        seconds = {best: (yield best)}

        def is_faster(pace: Pace) -> Generator[Pace, float, bool]:
            if pace in seconds or not 1 <= pace.size <= self.largest:
                return False
            seconds[pace] = yield pace
            return seconds[pace] < _WORTH_CHANGING * seconds[best]

        if seconds[best] * self.rows_left < _SHORT_JOB_SECONDS:
            return best
        usual = best._replace(size=usual_size(asked))
        if asked.batch_size is None and (yield from is_faster(usual)):
            best = usual
        if asked.channels_last is None and (yield from is_faster(best._replace(channels_last=True))):
            best = best._replace(channels_last=True)
        for factor in (0.5, 2) if asked.batch_size is None else ():
            while (yield from is_faster(other := best._replace(size=int(min(best.size, self.largest) * factor)))):
                best = other
        return best


def usual_size(batching: Batching) -> int:
    return batching.batch_size or (8 if batching.process.device.type == "cpu" else 64)


def _rows_in(inputs: Inputs) -> int:
    """0 for inputs that cannot be cut by row."""
    parts = inputs.values() if isinstance(inputs, Mapping) else [inputs]
    lengths = {len(part) if isinstance(part, Tensor) and part.ndim else 0 for part in parts}
    return lengths.pop() if len(lengths) == 1 else 0


def _cut(inputs: Inputs, rows: slice, channels_last: bool) -> Inputs:
    if isinstance(inputs, Mapping):
        return {name: _cut(part, rows, channels_last) for name, part in inputs.items()}  # type: ignore[misc]
    wanted = torch.channels_last if channels_last and inputs.ndim == 4 else torch.contiguous_format
    return inputs[rows].contiguous(memory_format=wanted)


def _kept(outputs: Tensor) -> Tensor:
    # A copy, since a view would keep a whole batch of activations alive.
    return outputs.to("cpu", copy=True).to(working_dtype(outputs) if outputs.is_floating_point() else outputs.dtype)
