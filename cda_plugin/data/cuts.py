"""Seeded cuts of labelled rows: long tails, and parts that keep each class's share."""

from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor

from .._core.checks import rarest_labels
from .._core.errors import InputError
from .._core.kernels import first_rows
from .._core.scores import IGNORE_INDEX
from ..task import HeldOut

# So many repeats keep their turns in a division, so that a stray copy moves no other row.
_STRAY_SHARE = 0.1


def long_tail_sizes(
    largest: int, classes: int, ratio: float, profile: Literal["exponential", "step"] = "exponential"
) -> Tensor:
    """The standard class sizes of Cao et al. (2019), from `largest` down to `largest / ratio`."""
    if profile == "step":
        return torch.tensor([largest if c < classes // 2 else int(largest / ratio) for c in range(classes)])
    return torch.tensor([int(largest * (1 / ratio) ** (c / max(classes - 1, 1)) + 1e-9) for c in range(classes)])


def _shuffled_by_class(labels: Tensor, seed: int) -> Tensor:
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    return order[labels[order].argsort(stable=True)]


def take_per_class(labels: Tensor, sizes: Tensor, seed: int) -> Tensor:
    """The rows of a random `sizes[c]` examples of each class, in their original order."""
    order = _shuffled_by_class(labels, seed)
    order = order[labels[order] != IGNORE_INDEX]
    grouped = labels[order]
    rank = torch.arange(len(order)) - torch.searchsorted(grouped, grouped)
    return order[rank < sizes[grouped]].sort().values


def divide(labels: Tensor, share: float, seed: int, groups: Tensor) -> tuple[Tensor, Tensor]:
    """A `share` of each class's rows, and the rest. Tagged rows go by their rarest tag, a group by its first row."""
    classes = rarest_labels(labels).cpu()
    # A placeholder image can stand in every class, and must not tie them together.
    firsts, members = first_rows(classes * len(labels) + first_rows(groups)[1])
    order = _shuffled_by_class(classes, seed)
    if len(firsts) < (1 - _STRAY_SHARE) * len(order):
        order = order[torch.isin(order, firsts)]
    # Every 1/share-th row of the whole order, so that the remainders of small classes even out.
    turns = (torch.arange(len(order) + 1, dtype=torch.float64) * share + 0.5).floor().diff() > 0
    taken = torch.isin(firsts, order[turns])[members]
    return taken.nonzero()[:, 0], (~taken).nonzero()[:, 0]


def halved(held_out: HeldOut[Any], labels: Tensor, seed: int, groups: Tensor) -> HeldOut[Any]:
    """The only held-out split, as one half to calibrate on and one to score."""
    rows = held_out.scored
    fitted, scored = divide(labels, 0.5, seed, groups)
    if not len(fitted) or not len(scored):
        raise InputError(f"Too few rows of {rows.origin} differ, to fit on some and score on others. Add rows.")
    return replace(
        held_out,
        calibration=rows.take(fitted, f"half of {rows.origin}, divided by class with seed {seed}"),
        scored=rows.take(scored, f"the other half of {rows.origin}"),
    )
