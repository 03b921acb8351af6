"""Array operations that stay on the tensor's device, and use NumPy's faster SIMD code on the CPU."""

import torch
from torch import Tensor


def chunk_size(device: torch.device) -> int:
    """Elements to work on at a time: what fits a CPU's cache, or keeps an accelerator busy."""
    return 1 << 17 if device.type == "cpu" else 1 << 24


def row_argmax(matrix: Tensor) -> Tensor:
    """The first largest column of each row. NaN counts as largest."""
    return torch.from_numpy(matrix.numpy().argmax(1)) if matrix.is_cpu else matrix.argmax(1)


def flat_positions_above(matrix: Tensor, threshold: float) -> Tensor:
    if matrix.is_cpu:
        return torch.from_numpy((matrix.numpy() > threshold).ravel().nonzero()[0])
    return (matrix > threshold).flatten().nonzero()[:, 0]


def sort_(values: Tensor) -> Tensor:
    """Sort along the last axis. The argument may be overwritten."""
    if values.is_cpu:
        values.numpy().sort()
        return values
    return values.sort().values


def argsort(values: Tensor) -> Tensor:
    return torch.from_numpy(values.numpy().argsort()) if values.is_cpu else values.argsort()


def transposed(matrix: Tensor) -> Tensor:
    """A contiguous transposed copy. Bands of rows keep the strided reads inside the cache."""
    result = matrix.new_empty(matrix.shape[::-1])
    step = max(1, chunk_size(matrix.device) // matrix.shape[1])
    for start in range(0, len(matrix), step):
        result[:, start : start + step] = matrix[start : start + step].T
    return result
