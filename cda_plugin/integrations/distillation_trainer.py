"""A Trainer that distils from a frozen teacher."""

from typing import Any

from torch import Tensor, nn
from transformers import Trainer

from .._core.errors import InputError, listed
from .._core.tensors import ArrayLike
from ..losses import CDADistillationLoss
from ..losses.base import ItemCount
from ..models.adapter import MULTI_LABEL, logits_for
from ..models.loading import adapter_for
from ..models.probing import evaluating
from ..task import Task
from ..wrapper import CDATemperatureWrapper


class DistillationTrainer(Trainer):
    """Takes the Trainer's arguments, and these.

    Args:
        teacher: Any module that returns logits for the student's inputs. It runs in eval mode without
            gradients, and is no part of the model, so checkpoints and optimisers never see it.
        compute_loss_func: A `CDADistillationLoss`. The default is `CDADistillationLoss(class_counts)`, in its
            sigmoid form if the student's `problem_type` is multi-label.
    """

    def __init__(
        self,
        *args: Any,
        teacher: nn.Module,
        compute_loss_func: CDADistillationLoss | None = None,
        class_counts: ArrayLike = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(compute_loss_func, CDADistillationLoss | None):
            raise InputError(f"compute_loss_func is a {type(compute_loss_func).__name__}. Pass a CDADistillationLoss.")
        # The Trainer's own compute_loss does the scaling across processes, and calls this.
        super().__init__(*args, compute_loss_func=self._distil, **kwargs)
        if not set(teacher.parameters()).isdisjoint(self.model.parameters()):
            raise InputError("The teacher shares weights with the student. Pass copy.deepcopy(model).")
        ours, theirs = _stated_task(self.model), _stated_task(teacher)
        if ours.classes == theirs.classes and ours.has_in_another_order(theirs.names):
            raise InputError(
                f"The teacher's classes are in the order {listed(theirs.names, 5)}, but the student's in the order "
                f"{listed(ours.names, 5)}. Give the student and the labels the teacher's ids."
            )
        loss = compute_loss_func or CDADistillationLoss(class_counts, multi_label=bool(ours.multi_label))
        self.teacher = teacher.to(self.args.device).eval().requires_grad_(False)
        self.distillation_loss = loss
        self._teacher_logits: Tensor | None = None
        if loss.multi_label:
            self.model.config.problem_type = MULTI_LABEL

    def compute_loss(self, model: nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if inputs.get("labels") is None:
            raise InputError("The batch has no 'labels'. Add them; target_weight=0 keeps them out of the loss.")
        with evaluating(self.teacher), self.accelerator.autocast():
            self._teacher_logits = logits_for(self.teacher, {k: v for k, v in inputs.items() if k != "labels"})
        return super().compute_loss(model, inputs, *args, **kwargs)

    def _distil(self, outputs: Any, labels: Tensor, num_items_in_batch: ItemCount = None) -> Tensor:
        softmax = not self.distillation_loss.multi_label and labels.shape[1:] > (1,)
        if softmax and ((labels == 1).sum(1) > 1).any():
            raise InputError("A row has several labels. Pass compute_loss_func=CDADistillationLoss(multi_label=True).")
        return self.distillation_loss(outputs, self._teacher_logits, labels, num_items_in_batch)


def _stated_task(model: nn.Module) -> Task:
    """What a model's config says, which may be nothing."""
    adapter = adapter_for(model.model if isinstance(model, CDATemperatureWrapper) else model)
    return Task(()) if adapter is None else Task(tuple(adapter.label_names() or ()), adapter.multi_label())
