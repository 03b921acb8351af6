"""Pair the rows of a square matrix with its columns, for the largest sum."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

_EXACT_UP_TO, _FAVOURITES = 1000, 24
_LEVELS = 10_000


def best_columns(values: np.ndarray) -> np.ndarray:
    """Each row's column. The exact search takes cubic time, so many rows first settle among their favourites."""
    size = len(values)
    columns = _among_favourites(values) if size > _EXACT_UP_TO else np.full(size, size)
    waiting, free = np.flatnonzero(columns >= size), np.setdiff1d(np.arange(size), columns)
    columns[waiting] = free[linear_sum_assignment(values[np.ix_(waiting, free)], maximize=True)[1]]
    return columns


def _among_favourites(values: np.ndarray) -> np.ndarray:
    """In the place of its last favourite, each row may take a column of its own beyond the matrix."""
    size = len(values)
    worth, columns = (each.numpy() for each in torch.from_numpy(values).topk(_FAVOURITES))
    columns[:, -1] = size + np.arange(size)
    # The solver ignores a cost of 0, and can cycle on rounding errors unless the costs are whole.
    regret = worth[:, :1] - worth
    costs = 1 + np.round(regret.astype(float) * _LEVELS / max(regret.max(), 1e-9))
    starts = np.arange(0, costs.size + 1, _FAVOURITES)
    return min_weight_full_bipartite_matching(csr_matrix((costs.ravel(), columns.ravel(), starts)))[1]
