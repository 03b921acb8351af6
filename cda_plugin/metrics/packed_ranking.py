"""Ranking scores of unweighted float32 on a CPU. Each label rides in its score's lowest bit, so one sort is all."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from .._core.kernels import transposed

_ENTRIES_IN_CACHE = 1 << 19


def packed_ranking(block: Tensor, present: Tensor, areas: bool) -> Tensor | None:
    """As `ranking_scores`, or None where the scores span too many powers of ten to spare a bit."""
    rows, classes = block.shape
    step = max(1, _ENTRIES_IN_CACHE // rows)
    bits, hits = transposed(block).numpy().view(np.int32), transposed(present).numpy()

    def of_classes(start: int) -> np.ndarray | None:
        keys = _even_keys(bits[start : start + step])
        return None if keys is None else _scores(keys, hits[start : start + step], areas)

    if classes <= step:
        parts = [of_classes(0)]
    else:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            parts = list(pool.map(of_classes, range(0, classes, step)))
    found = [part for part in parts if part is not None]
    return torch.from_numpy(np.concatenate(found))[..., None] if len(found) == len(parts) else None


def _even_keys(bits: np.ndarray) -> np.ndarray | None:
    """Even integers in the order of these floats. The unused sizes next to zero make room."""
    sizes = bits & 0x7FFFFFFF
    unused = max(int(sizes.max()) - (1 << 30) + 1, 0)
    if unused:
        if sizes.min() <= unused and ((sizes <= unused) & (sizes > 0)).any():
            return None
        np.maximum(np.subtract(sizes, unused, out=sizes), 0, out=sizes)
    sizes *= bits >> 31 << 2 | 2
    return sizes


def _positive_places(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the odd keys are once each class is sorted, counting through the classes; and those keys."""
    keys.sort()
    places = np.flatnonzero((keys.astype(np.uint8) & 1).view(bool))
    return places, keys.ravel()[places]


def _scores(keys: np.ndarray, hits: np.ndarray, areas: bool) -> np.ndarray:
    classes, rows = keys.shape
    places, own = _positive_places(keys - hits)  # a positive sorts below the negatives that it ties with
    bounds = np.arange(classes + 1) * rows
    starts = places.searchsorted(bounds)
    positives, first = np.diff(starts), np.arange(len(places))

    def by_class(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.append(values, 0), starts[:-1]) * (positives > 0)

    tied = np.flatnonzero(own[1:] == own[:-1]) + 1
    if len(tied := tied[places[tied] // rows == places[tied - 1] // rows]):
        first[tied] = 0
        np.maximum.accumulate(first, out=first)
    relevant, retrieved = starts[1:].repeat(positives) - first, bounds[1:].repeat(positives) - places[first]
    with np.errstate(invalid="ignore"):
        found = [by_class(relevant / retrieved) / positives]
        if areas:  # from the positives' mean rank, with ties broken each way
            ranks = by_class(places + _positive_places(keys + hits)[0]) / 2 - positives * bounds[:-1]
            found.append((ranks - positives * (positives - 1) / 2) / (positives * (rows - positives)))
    return np.stack(found, 1)
