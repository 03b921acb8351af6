"""What all losses share: reading a model's output, and reducing rows as torch or the Trainer expects."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._core.errors import InputError, check_choice
from .._core.scores import IGNORE_INDEX, MASKED
from .._core.tensors import ArrayLike, working_dtype
from ..task.amounts import checked_counts

Reduction: TypeAlias = Literal["mean", "sum", "none"]
ItemCount: TypeAlias = Tensor | int | None


def logits_key(output: Any) -> str | int | None:
    """Where a model's output holds its logits, or None if it is the logits."""
    if isinstance(output, Tensor):
        return None
    if isinstance(output, Mapping):
        for key in ("logits", "last_hidden_state"):  # PPLCNet returns its logits under the second name
            if key in output and (key == "logits" or output[key].ndim == 2):
                return key
    elif isinstance(output, tuple | list) and output:
        return 1 if len(output) > 1 and output[0].ndim == 0 else 0  # a scalar in front is the loss
    elif hasattr(output, "logits"):
        return "logits"
    raise InputError(
        f"The model returned a {type(output).__name__} without logits. Use a classification model."
    )


def logits_of(output: Any) -> Tensor:
    key: Any = logits_key(output)
    if key is None:
        return output
    return output[key] if isinstance(output, Mapping | tuple | list) else output.logits


def checked_logits(output: Any, classes: int | None) -> Tensor:
    """The logits in at least float32, in which softmax and sums are stable."""
    logits = logits_of(output)
    if logits.ndim != 2 or classes not in (None, logits.shape[1]):
        raise InputError(
            f"logits has shape {tuple(logits.shape)}. Pass shape (batch, {classes or 'classes'}), "
            "with one column for each class that the loss was built for."
        )
    if logits.dtype == torch.float16:  # it cannot hold -1e9, so its lowest value is the usual mask
        logits = F.threshold(logits, torch.finfo(logits.dtype).min, -torch.inf)
    return logits.to(working_dtype(logits))


def unmasked(log_probs: Tensor) -> Tensor:
    """Log probabilities with 0 for a masked class, so that it adds nothing to a weighted sum."""
    return F.threshold(log_probs, MASKED, 0.0)


def labelled(target: Tensor, ignore_index: int) -> Tensor:
    """Which entries count: all but `ignore_index`, the Hub's -1, and NaN."""
    if target.dtype in (torch.bool, torch.uint8):
        target = target.long()
    return (target != ignore_index) & (target != -1) & (target == target)


def beside(vector: Tensor, logits: Tensor) -> Tensor:
    """The Trainer never moves a loss to the device, so each call does, without waiting for the copy."""
    return vector.to(logits.dtype).to(logits.device, non_blocking=not logits.is_cpu)


def check_target(target: Tensor | None, logits: Tensor, *shapes: tuple[int, ...]) -> None:
    if target is None or tuple(target.shape) not in shapes:
        found = "is None" if target is None else f"has shape {tuple(target.shape)}"
        raise InputError(
            f"target {found} for logits of shape {tuple(logits.shape)}. Pass shape "
            f"{' or '.join(map(str, shapes))}; under the Trainer, call the label column 'labels'."
        )


def reduced(
    losses: Tensor, size: Tensor, target: Tensor, reduction: Reduction, num_items: ItemCount
) -> Tensor:
    """Reduce per-row losses, of which `size` count. A mean over none is 0.

    The Trainer sums the results over accumulation steps and processes, and passes `num_items`: the label
    entries of all of them. Dividing by that gives the gradient of one large batch.
    """
    check_choice("reduction", reduction, ("mean", "sum", "none"))
    if reduction == "none":
        if num_items is not None:
            raise InputError("reduction is 'none', but the Trainer needs one number. Use 'mean'.")
        return losses
    if reduction == "sum":
        return losses.sum()
    if num_items is not None:
        # Under DataParallel it passes the count once for each GPU, and multiplies the loss by their number.
        items = num_items.sum() if isinstance(num_items, Tensor) else size.new_full((), num_items)
        size = items.to(losses.dtype) / (target.shape[1] if target.ndim == 2 else 1)
    return losses.sum() / torch.where(size > 0, size, 1)


class Loss(nn.Module):
    """Holds the options and class vectors of one loss. It serves a loop, and `compute_loss_func`."""

    weight: Tensor | None

    def __init__(
        self,
        classes: int | None,
        weight: ArrayLike = None,
        ignore_index: int = IGNORE_INDEX,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__()
        check_choice("reduction", reduction, ("mean", "sum", "none"))
        self.ignore_index, self.reduction = ignore_index, reduction
        self.keep("weight", None if weight is None else checked_counts(weight, classes, "weight"))

    def keep(self, name: str, vector: Tensor | None) -> None:
        self.register_buffer(name, None if vector is None else vector.float())

    @property
    def options(self) -> dict[str, Any]:
        return {"weight": self.weight, "ignore_index": self.ignore_index, "reduction": self.reduction}
