"""Deterministic folds, which do not depend on how the classes are numbered."""

import torch
from torch import Tensor

FOLDS = 5


def ranks_in_class(labels: Tensor) -> Tensor:
    """Each row's place among those of its class. Multi-hot rows count as one class."""
    if labels.ndim == 2:
        return torch.arange(len(labels), device=labels.device)
    grouped, order = labels.sort(stable=True)
    ranks = torch.arange(len(labels), device=labels.device) - torch.searchsorted(grouped, grouped)
    return ranks[order.argsort()]


def even_folds(labels: Tensor) -> Tensor:
    """A fold for each row. Each class is dealt out in turn, so classes and folds are both evenly shared."""
    places = torch.arange(len(labels), device=labels.device)
    if labels.ndim == 2:
        return places % FOLDS
    classes = labels.unique(return_inverse=True)[1]
    first_row = places.scatter_reduce(0, classes, places, "amin", include_self=False)
    return first_row[classes].argsort(stable=True).argsort() % FOLDS
