"""Find the batch size, memory format and kernels with which a model runs fastest, by timing the work as it is done.

On a CPU, large batches miss the cache and spend their time in page faults; a GPU wants the reverse.
"""

import math
import time
from collections.abc import Generator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from .._core.tensors import working_dtype
from ..data.batches import Batching
from .adapter import Forward, Inputs, rows_in
from .fusing import Fused

# A shorter job keeps its first pace, so its results never depend on a timing.
_SHORT_JOB_SECONDS = 2
# A machine's speed drifts, so a long job times two paces in turns, until one has won twice.
_LONG_JOB_SECONDS = 30
_TRIAL_SECONDS, _TRIAL_BATCHES = 0.15, 2
_WORTH_CHANGING = 0.97


class Pace(NamedTuple):
    size: int
    channels_last: bool
    fused: bool = False


class Pacer:
    """Calls `forward` on the rows in batches of its own choosing. It never changes the model.

    `size` is the batch to start with, and `rows` the length of the job if that is known.
    """

    def __init__(self, forward: Forward, batching: Batching, size: int, rows: float) -> None:
        self.forward, self.fused, self.rows_left, self.largest = forward, Fused(forward), rows, 1
        self._search = self._trials(Pace(size, bool(batching.channels_last)), batching)
        self.pace = next(self._search)
        self._seconds: list[float] | None = []
        self._format_is_ours = batching.channels_last is None

    def __call__(self, inputs: Inputs) -> Tensor:
        rows, parts, start = rows_in(inputs), [], 0
        self.largest = max(self.largest, rows)
        while start < rows:
            size, began = min(self.pace.size, rows - start), time.perf_counter()
            forward = self.fused if self.pace.fused else self.forward
            try:
                parts.append(_kept(forward(_cut(inputs, slice(start, start + size), self.pace.channels_last))))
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

    def close(self) -> None:
        """An unfinished search refers to the pacer, and would keep it and its fused weights alive."""
        self._search.close()

    def _recover(self, error: RuntimeError, size: int) -> None:
        if isinstance(error, torch.OutOfMemoryError) and size > 1:
            self.pace, self._seconds = self.pace._replace(size=size // 2), None
        elif self._seconds is not None and (self.pace.fused or (self._format_is_ours and self.pace.channels_last)):
            self._end_trial(math.inf)  # as for a model that views its tensors in a way that the format does not allow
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
        job_seconds, on_cpu = seconds[best] * self.rows_left, asked.process.device.type == "cpu"

        def is_faster(pace: Pace, chances: int = 2) -> Generator[Pace, float, bool]:
            if pace in seconds or not 1 <= pace.size <= self.largest:
                return False
            # Fusing rarely loses, and may gain less than a busy machine's timings vary, so it takes a tie.
            wins, losses, bar = 0, 0, 1 / _WORTH_CHANGING if pace.fused > best.fused else _WORTH_CHANGING
            while wins < 2 and losses < chances:
                if pace in seconds:
                    seconds[best] = yield best
                seconds[pace] = yield pace
                won = seconds[pace] < bar * seconds[best]
                if job_seconds < _LONG_JOB_SECONDS:
                    return won
                wins, losses = wins + won, losses + (not won)
            return wins == 2

        if job_seconds < _SHORT_JOB_SECONDS or None not in (asked.batch_size, asked.channels_last):
            return best
        if asked.batch_size is None and (yield from is_faster(other := best._replace(size=usual_size(asked)))):
            best = other
        # The likeliest pace goes first, with the only format in which convolutions are fused.
        if on_cpu and (yield from is_faster(other := Pace(best.size, asked.channels_last is not False, fused=True))):
            best = other
        other, chances = best._replace(channels_last=not best.channels_last), 1 if best.fused else 2
        if asked.channels_last is None and (yield from is_faster(other, chances)):
            best = other
        if on_cpu and (yield from is_faster(other := best._replace(fused=not best.fused), chances)):
            best = other
        for factor in (0.5, 2) if asked.batch_size is None else ():
            # Near the best size there is little to gain, and beyond it much to lose, so each gets one chance.
            while (yield from is_faster(other := best._replace(size=int(min(best.size, self.largest) * factor)), 1)):
                best = other
        return best


def usual_size(batching: Batching) -> int:
    return batching.batch_size or (8 if batching.process.device.type == "cpu" else 64)


def _cut(inputs: Inputs, rows: slice, channels_last: bool) -> Inputs:
    if isinstance(inputs, Mapping):
        return {name: _cut(part, rows, channels_last) for name, part in inputs.items()}  # type: ignore[misc]
    wanted = torch.channels_last if channels_last and inputs.ndim == 4 else torch.contiguous_format
    return inputs[rows].contiguous(memory_format=wanted)


def _kept(outputs: Tensor) -> Tensor:
    # A copy, since a view would keep a whole batch of activations alive.
    return outputs.to("cpu", copy=True).to(working_dtype(outputs) if outputs.is_floating_point() else outputs.dtype)
