"""What all losses share: reading a model's output, and reducing rows as torch or the Trainer expects."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias, TypedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._core.errors import InputError, check_choice
from .._core.masks import MASKED_IN_A_LOSS
from .._core.scores import IGNORE_INDEX
from .._core.tensors import ArrayLike, working_dtype
from ..task.amounts import checked_counts

Reduction: TypeAlias = Literal["mean", "sum", "none"]
ItemCount: TypeAlias = Tensor | int | None


class Options(TypedDict, total=False):
    """What every loss takes, as torch's do."""

    weight: ArrayLike
    ignore_index: int
    reduction: Reduction


class CallOptions(Options, total=False):
    num_items_in_batch: ItemCount
    """From the Trainer: the label entries of all accumulation steps and processes."""


def logits_key(output: Any) -> str | int | None:
    """Where a model's output holds its logits, or None if it is the logits."""
    if isinstance(output, Tensor):
        return None
    if isinstance(output, Mapping):
        for key in ("logits", "last_hidden_state"):  # PPLCNet returns its logits under the second name
            if key in output and (key == "logits" or output[key].ndim == 2):
                return key
    elif "logits" in getattr(output, "_fields", ()):
        return output._fields.index("logits")
    elif isinstance(output, (tuple, list)) and output:
        return int(len(output) > 1 and (output[0] is None or output[0].ndim == 0))  # the loss may be in front
    elif hasattr(output, "logits"):
        return "logits"
    raise InputError(f"The model returned a {type(output).__name__} without logits. Use a classification model.")


def logits_of(output: Any) -> Tensor:
    key: Any = logits_key(output)
    if key is None:
        return output
    return output[key] if isinstance(output, (Mapping, tuple, list)) else output.logits


def checked_logits(output: Any) -> Tensor:
    """The logits in at least float32, in which softmax and sums are stable."""
    logits = logits_of(output)
    if logits.ndim != 2:
        raise InputError(f"logits has shape {tuple(logits.shape)}. Pass shape (batch, classes).")
    return logits.to(working_dtype(logits))


def unmasked(log_probs: Tensor) -> Tensor:
    """Log probabilities with 0 for a masked class, so that it adds nothing to a weighted sum."""
    return F.threshold(log_probs, MASKED_IN_A_LOSS, 0.0)


def labelled(target: Tensor, options: Options) -> Tensor:
    """Which entries count: all but `ignore_index`, the Hub's -1, and NaN."""
    if target.dtype in (torch.bool, torch.uint8):
        target = target.long()
    return (target != options.get("ignore_index", IGNORE_INDEX)) & (target != -1) & (target == target)


def beside(vector: Tensor, logits: Tensor) -> Tensor:
    """The Trainer never moves a loss to the device, so each call does, without waiting for the copy."""
    if vector.numel() not in (1, logits.shape[1]):
        shape = tuple(logits.shape)
        raise InputError(f"logits has shape {shape}, but the loss has {len(vector)} classes. Pass their counts.")
    return vector.to(logits.dtype).to(logits.device, non_blocking=not logits.is_cpu)


def check_target(target: Tensor | None, logits: Tensor, *shapes: tuple[int, ...]) -> None:
    if target is not None and not isinstance(target, Tensor):  # older torch cannot compile a union of types
        raise InputError(f"target has type {type(target).__name__}. Pass a tensor, such as torch.as_tensor(target).")
    if target is None or tuple(target.shape) not in shapes:
        found = "is None" if target is None else f"has shape {tuple(target.shape)}"
        raise InputError(
            f"target {found} for logits of shape {tuple(logits.shape)}. Pass shape "
            f"{' or '.join(map(str, shapes))}; under the Trainer, call the label column 'labels'."
        )


def reduced(losses: Tensor, size: Tensor, target: Tensor, options: CallOptions) -> Tensor:
    """Reduce per-row losses, of which `size` count. A mean over none is 0.

    The Trainer sums the results over accumulation steps and processes. Dividing by its count of their
    labels gives the gradient of one large batch.
    """
    reduction, num_items = _checked(options), options.get("num_items_in_batch")
    if reduction == "none" and num_items is not None:
        raise InputError("reduction is 'none', but the Trainer needs one number. Use 'mean'.")
    if reduction != "mean":
        return losses if reduction == "none" else losses.sum()
    if num_items is not None:
        # Under DataParallel it passes the count once for each GPU, and multiplies the loss by their number.
        items = num_items.sum() if isinstance(num_items, Tensor) else size.new_full((), num_items)
        size = items.to(losses.dtype) / (target.shape[1] if target.ndim == 2 else 1)
    return losses.sum() / torch.where(size > 0, size, 1)


def _checked(options: Options) -> Reduction:
    for name in options:
        check_choice("option", name, ("weight", "ignore_index", "reduction", "num_items_in_batch"))
    check_choice("reduction", options.get("reduction", "mean"), ("mean", "sum", "none"))
    return options.get("reduction", "mean")


class Loss(nn.Module):
    """Holds the options and class vectors of one loss. It serves a loop, and `compute_loss_func`."""

    def __init__(self, function: Callable[..., Tensor], options: Options, **settings: Any) -> None:
        """`settings` are the function's other keywords. Those that are tensors become buffers."""
        super().__init__()
        self.function = function
        settings |= {"weight": None, "ignore_index": IGNORE_INDEX, **options, "reduction": _checked(options)}
        if settings["weight"] is not None:
            settings["weight"] = checked_counts(settings["weight"], None, "weight")
        self._keywords = list(settings)
        for name, value in settings.items():
            if isinstance(value, Tensor):
                self.register_buffer(name, value.float())
            else:
                setattr(self, name, value)

    @property
    def keywords(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._keywords}

    def forward(self, logits: Any, target: Tensor, num_items_in_batch: ItemCount = None) -> Tensor:
        return self.function(logits, target, num_items_in_batch=num_items_in_batch, **self.keywords)
