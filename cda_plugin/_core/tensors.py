"""Tensors from whatever users pass, without copying."""

import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from .errors import InputError

ArrayLike: TypeAlias = Any
"""A tensor, a NumPy array (memory-mapped or not) or nested lists."""


def as_tensor(values: ArrayLike, argument: str) -> Tensor:
    """A view of `values` as a tensor, outside any autograd graph. It moves to the CPU if it has to."""
    if isinstance(values, Tensor):
        tensor = values.detach() if values.requires_grad else values
    elif isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
        tensor = _stack(values, argument)
    else:
        tensor = _from_array(values, argument)
    return tensor if tensor.is_cpu or _has_float64(tensor.device) else tensor.cpu()


@cache
def _has_float64(device: torch.device) -> bool:
    """The sums over rows need it, and Apple's GPUs have none."""
    try:
        torch.zeros(1, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return False
    return True


def _stack(rows: ArrayLike, argument: str) -> Tensor:
    if len({row.shape for row in rows}) > 1:
        raise InputError(f"{argument} has rows of different lengths. Pass one value per class in each row.")
    return torch.stack(tuple(rows)).detach()


def _from_array(values: ArrayLike, argument: str) -> Tensor:
    try:
        array = np.asarray(values)
        array = np.array(array.tolist()) if array.dtype == object else array  # pandas' nullable types and list columns
    except ValueError as error:
        raise InputError(f"{argument} has rows of different lengths. Pass a rectangular array.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{argument} is {str(values)[:60]!r}. Pass numbers as a tensor, an array or lists.")
    if array.dtype.kind == "u" and array.itemsize > 1:
        array = array.astype(np.int64)
    if not array.dtype.isnative or any(stride < 0 for stride in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if array.flags.writeable:
        return torch.from_numpy(array)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns of read-only arrays, and we only read
        return torch.from_numpy(array)


def cast(values: Tensor, dtype: torch.dtype) -> Tensor:
    """`Tensor.to` takes microseconds even to do nothing, and a small metric calls it a dozen times."""
    return values if values.dtype == dtype else values.to(dtype=dtype)


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Entering autocast, even to turn it off, costs as much as a small metric."""
    active = device.type != "meta" and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if active else nullcontext()


def without_bookkeeping(*arguments: object) -> AbstractContextManager[Any]:
    """Autograd's is a tenth of a small metric's time on a CPU. Not every other device can do without it."""
    for each in arguments:
        if isinstance(each, Tensor) and not each.is_cpu:
            return nullcontext()
    return torch.inference_mode()


def working_dtype(values: Tensor) -> torch.dtype:
    return torch.float64 if values.dtype == torch.float64 else torch.float32
