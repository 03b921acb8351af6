"""Array operations that stay on the tensor's device, and use NumPy's faster SIMD code on the CPU."""

import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numpy as np
import torch
from torch import Tensor

LOG2_E = 1 / math.log(2)
"""exp(x) is exp2(x * LOG2_E), which torch computes several times faster than exp or softmax."""
_THREADS_PAY_ABOVE, _ENTRIES_IN_A_BAND = 1 << 21, 1 << 18


def chunk_size(device: torch.device) -> int:
    """Elements to work on at a time: what fits a CPU's cache, or keeps an accelerator busy."""
    return 1 << 19 if device.type == "cpu" else 1 << 24


def joined(parts: Iterable[Tensor], length: int, dim: int = 0) -> Tensor:
    """`torch.cat` that lets each part go at once.

    Small results kept between large temporaries stop malloc from reusing those, and memory then grows
    with every chunk.
    """
    result, start = None, 0
    for part in parts:
        if part.shape[dim] == length:
            return part
        if result is None:
            result = part.new_empty(*part.shape[:dim], length, *part.shape[dim + 1 :])
        result.narrow(dim, start, part.shape[dim]).copy_(part)
        start += part.shape[dim]
    assert result is not None
    return result


def rows_of(matrix: Tensor, rows: slice) -> Tensor:
    """`matrix[rows]`, without the cost of a view where that is all of it."""
    return matrix if not rows.start and rows.stop >= matrix.shape[0] else matrix[rows]


def column_sums(matrix: Tensor) -> Tensor:
    """`matrix.sum(0)`, with each core summing the rows that it has just written to its cache."""
    bands = torch.get_num_threads()
    if not matrix.is_cpu or matrix.numel() < 1 << 16:
        return matrix.sum(0)
    even = len(matrix) - len(matrix) % bands
    sums = matrix[:even].unflatten(0, (bands, even // bands)).sum(1).sum(0)
    return sums if even == len(matrix) else sums + matrix[even:].sum(0)


def row_chunks(matrix: Tensor) -> tuple[Tensor, ...]:
    return matrix.split(max(1, chunk_size(matrix.device) // max(1, matrix[:1].numel())))


def positive_counts(hot: Tensor) -> Tensor:
    """How many rows have each label, of multi-hot rows."""
    return reduce(torch.add, (column_sums(part.float().relu()).long() for part in row_chunks(hot)))


def wrong_signs(labels: Tensor, dtype: torch.dtype) -> Tensor:
    """Times a logit, the log odds of the outcome that did not occur. Positive for an unlabelled entry."""
    signs = labels.to(dtype, copy=True)
    return torch.sub(signs.new_ones(()), signs, alpha=2, out=signs)


def sigmoid_nll(logits: Tensor, labels: Tensor, by_row: bool = False) -> Tensor:
    """Each entry's loss or each row's, for labels of 0 and 1. Torch's own calls log1p, which is ten times slower."""
    wrongness = wrong_signs(labels, labels.dtype).mul_(logits)
    likelier, excess = wrongness.abs().sigmoid_(), wrongness.relu_()
    if not by_row:
        return excess.sub_(likelier.log_())
    return excess.sum(1) - row_log_products(likelier, 8)


def row_log_products(factors: Tensor, together: int) -> Tensor:
    """`factors.log().sum(1)`. The logarithm is the slow part, so as many as can safely be multiplied share one."""
    most, rest = factors.tensor_split([factors.shape[1] // together * together], 1)
    products = most.unflatten(1, (together, most.shape[1] // together)).prod(1)
    return torch.cat([products, rest], 1).log_().sum(1)


def row_argmax(matrix: Tensor) -> Tensor:
    """The first largest column of each row. NaN counts as largest."""
    return torch.from_numpy(matrix.numpy().argmax(1)) if matrix.is_cpu else matrix.argmax(1)


def flat_positions_above(matrix: Tensor, threshold: float) -> Tensor:
    if matrix.is_cpu:
        return torch.from_numpy(np.flatnonzero(matrix.numpy() > threshold))
    return (matrix > threshold).flatten().nonzero()[:, 0]


def sort_(values: Tensor) -> Tensor:
    """Sort along the last axis. The argument may be overwritten."""
    if not values.is_cpu:
        return values.sort().values
    if values.ndim == 1 or values.numel() < _THREADS_PAY_ABOVE:
        values.numpy().sort()
    else:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(np.ndarray.sort, np.array_split(values.numpy(), 4 * torch.get_num_threads())))
    return values


def argsort(values: Tensor) -> Tensor:
    return torch.from_numpy(values.numpy().argsort()) if values.is_cpu else values.argsort()


def first_rows(groups: Tensor) -> tuple[Tensor, Tensor]:
    """The first row of each group, in the rows' order, and for each row its group's place among those."""
    _, firsts, members = np.unique(groups.cpu().numpy(), return_index=True, return_inverse=True)
    return torch.from_numpy(np.sort(firsts)), torch.from_numpy(firsts.argsort().argsort()[members])


def transposed(matrix: Tensor) -> Tensor:
    """A contiguous transposed copy."""
    result, step = matrix.new_empty(matrix.shape[::-1]), max(64, _ENTRIES_IN_A_BAND // matrix.shape[1])
    for start in range(0, len(matrix), step):
        # Bands of rows stay in the cache, and as 4-D tensors they avoid torch's slow 2-D transpose.
        result[None, :, start : start + step, None] = matrix[start : start + step].T[None, :, :, None]
    return result


def spectrum(products: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues and eigenvectors of a covariance.

    LAPACK often fails on the many exact zeros that dead features give it. A shift leaves the vectors as they are.
    """
    shift = products.diagonal().mean()
    values, vectors = torch.linalg.eigh(products.diagonal_scatter(products.diagonal() + shift))
    return (values - shift).clamp_(min=0), vectors
