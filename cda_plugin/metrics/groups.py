"""Classes grouped by how often they occur in training."""

import torch
from torch import Tensor

from .._core.errors import InputError

MANY_ABOVE = 100
FEW_BELOW = 20


def shot_groups(counts: Tensor, many_above: float = MANY_ABOVE, few_below: float = FEW_BELOW) -> dict[str, Tensor]:
    """Masks of the many-, medium- and few-shot classes. Empty groups are left out."""
    if few_below > many_above:
        raise InputError(f"few_below is {few_below}, above many_above ({many_above}). Swap or lower it.")
    many, few = counts > many_above, counts < few_below
    groups = {"many": many, "medium": ~many & ~few, "few": few}
    return {name: members for name, members in groups.items() if members.any()}


def thirds(counts: Tensor) -> Tensor:
    """0, 1 or 2 for each class, from the commonest third to the rarest. Equal counts stay together."""
    ranked = (-counts).sort().values
    middle_rank = (torch.searchsorted(ranked, -counts) + torch.searchsorted(ranked, -counts, right=True) - 1) // 2
    size, spare = divmod(len(counts), 3)
    starts = torch.tensor([size + (spare > 0), 2 * size + spare], device=counts.device)
    return torch.bucketize(middle_rank, starts, right=True)
