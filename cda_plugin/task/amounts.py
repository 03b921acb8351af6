"""One amount per class, such as training counts or a prior, put in a task's order."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .._core.checks import MAX_CLASSES
from .._core.errors import InputError, listed
from .._core.tensors import ArrayLike, as_tensor
from .classes import Task

# What leaves each class in its place. Anything else, such as sorting or indexing, gives a plain tensor.
_KEEPS_ORDER = re.compile(
    r"to|type|float|double|half|bfloat16|int|long|cpu|cuda|clone|detach|contiguous|round|clamp.*|clip"
    r"|(__r?)?(add|sub|mul|pow|(true|floor)?_?div(ide)?)(__)?|sqrt|log|log1p|reciprocal|softmax"
)


class ClassCounts(Tensor):
    """Counts that know the data's class names, and keep them through conversion and arithmetic."""

    class_names: tuple[str, ...] | None = None

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs or {})
            if _KEEPS_ORDER.fullmatch(getattr(func, "__name__", "")) and type(result) is Tensor:
                for counts in args:
                    if isinstance(counts, cls) and counts.shape == result.shape:
                        return named(result, counts.class_names)
            return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return named(self, self.class_names, Tensor).__reduce_ex__(protocol)  # torch.load refuses a subclass

    def __deepcopy__(self, _: Any) -> Tensor:
        return self.clone()


def named(counts: Tensor, class_names: tuple[str, ...] | None, kind: type[Tensor] = ClassCounts) -> Tensor:
    twin: Any = counts.as_subclass(kind)
    twin.class_names = class_names
    return twin


def names_in(amounts: ArrayLike, classes: int) -> tuple[str, ...] | None:
    """The names that `count_classes` found, if there is one for each class."""
    names = getattr(amounts, "class_names", None)
    return names[-classes:] if names and len(names) == max(classes, 2) else None


def named_as_counted(task: Task, class_counts: ArrayLike, names: Sequence[str] | None) -> Task:
    """A model without names, under those of its training counts if the data has only some of them.

    Held-out folders often lack a rare class, and every later class then has another id there.
    """
    counted = names_in(class_counts, task.classes)
    if task.named or not counted or not names or len(names) >= task.classes or task.knows(names):
        return task
    return replace(task, names=counted) if Task(counted).knows(names) else task


def keyed_amounts(amounts: ArrayLike, argument: str) -> tuple[list[Any] | None, Tensor]:
    """The keys of a dict or a pandas Series, and the checked values in float64 on the CPU."""
    keys = None
    if isinstance(amounts, Mapping) or (hasattr(amounts, "items") and hasattr(amounts, "index")):
        keys, amounts = [key for key, _ in amounts.items()], [value for _, value in amounts.items()]
    values = as_tensor(amounts, argument).as_subclass(Tensor).cpu().double().clone()
    low, high = map(float, values.aminmax()) if values.numel() else (0, 0)
    if not 0 <= low <= high < math.inf:
        raise InputError(f"{argument} holds {low if low < 0 else high}. Pass finite values of 0 or more.")
    if not high:
        raise InputError(f"{argument} is all zero. Give at least one class a positive value.")
    return keys, values


def per_label(amounts: ArrayLike, task: Task | None, argument: str) -> Tensor:
    """Amounts in the task's order: one per class, or two for a single output if given so.

    A dict, a pandas Series or what `count_classes` returns goes by key, and classes left out get 0.
    """
    keys, values = keyed_amounts(amounts, argument)
    ids = _class_ids(amounts, keys, task, argument)
    sizes = (task.classes, len(task.label_names)) if task else (0, 0)
    if ids is not None and (sizes[0], len(ids)) != (1, 1):  # a single output's own amount is in its place
        values = torch.bincount(torch.tensor(ids), values, sizes[1])
    if values.ndim != 1 or (task and len(values) not in sizes):
        raise InputError(
            f"{argument} has shape {tuple(values.shape)}, but there are {sizes[0] or 'K'} classes. "
            "Pass one value per class, in the model's order."
        )
    return values


def _class_ids(amounts: ArrayLike, keys: list[Any] | None, task: Task | None, argument: str) -> list[int] | None:
    """The class of each amount, or None where they are in order already."""
    if keys is not None and not (task and task.knows(map(str, keys))):
        keys = [int(key) if isinstance(key, float) and key.is_integer() else key for key in keys]  # as pandas holds ids
    if keys is not None and task is not None:
        return task.ids(keys, argument)
    if keys is not None:
        if not all(str(key).isdecimal() and int(key) < MAX_CLASSES for key in keys):
            raise InputError(
                f"{argument} goes by name ({listed(keys, 3)}), but no class names are known here. "
                "Pass it by class id, or as a list in the model's order."
            )
        return [int(key) for key in keys]
    if task is None or not hasattr(amounts, "class_names"):
        return None
    names = amounts.class_names
    if names is None:
        return task.data_ids(None, len(amounts)) if task.mapped else None
    # With no name in common, the counts and the labels are both in the data's order.
    return task.ids(names, argument) if any(task.find(name) is not None for name in names) else None


def checked_counts(amounts: ArrayLike, task: Task | int | None = None, argument: str = "class_counts") -> Tensor:
    """`per_label`, with one amount for a single output: that of its positive class."""
    task = Task.of(task) if isinstance(task, int) else task
    return per_label(amounts, task, argument)[-task.classes if task else 0 :]


def frequency(counts: Tensor) -> Tensor:
    """The paper's f: counts divided by the largest."""
    return counts / counts.max()


def log_counts(counts: Tensor) -> Tensor:
    """Log counts, with an empty class counted as half the rarest one."""
    return counts.clamp(min=counts.where(counts > 0, counts.max()).min() / 2).log()
