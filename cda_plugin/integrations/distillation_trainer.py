"""A Trainer that distils from a frozen teacher."""

from typing import Any

from torch import Tensor, nn
from transformers import Trainer

from .._core.errors import InputError
from .._core.tensors import ArrayLike
from ..losses import CDADistillationLoss
from ..losses.base import ItemCount
from ..models.adapter import MULTI_LABEL, logits_for
from ..models.probing import evaluating


class DistillationTrainer(Trainer):
    """Takes the Trainer's arguments, and these.

    Args:
        teacher: Any module that returns logits for the student's inputs. It runs in eval mode without
            gradients, and is no part of the model, so checkpoints and optimisers never see it.
        compute_loss_func: A `CDADistillationLoss`. The default is `CDADistillationLoss(class_counts)`.
    """

    def __init__(
        self,
        *args: Any,
        teacher: nn.Module,
        compute_loss_func: CDADistillationLoss | None = None,
        class_counts: ArrayLike = None,
        **kwargs: Any,
    ) -> None:
        loss = CDADistillationLoss(class_counts) if compute_loss_func is None else compute_loss_func
        if not isinstance(loss, CDADistillationLoss):
            raise InputError(f"compute_loss_func is a {type(loss).__name__}. Pass a CDADistillationLoss.")
        # The Trainer's own compute_loss does the scaling across processes, and calls this.
        super().__init__(*args, compute_loss_func=self._distil, **kwargs)
        if not set(teacher.parameters()).isdisjoint(self.model.parameters()):
            raise InputError("The teacher shares weights with the student. Pass copy.deepcopy(model).")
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
        return self.distillation_loss(outputs, self._teacher_logits, labels, num_items_in_batch)
