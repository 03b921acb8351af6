"""Distillation at a class-distribution-aware temperature."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from typing_extensions import Unpack

from .._core.errors import InputError
from .._core.masks import MASKED_IN_A_LOSS, centred, is_mask
from .._core.tensors import ArrayLike, as_tensor
from ..calibration.map import Calibration
from ..task.amounts import checked_counts, frequency
from .base import CallOptions, ItemCount, Loss, Options, beside, checked_logits, reduced, unmasked
from .sigmoid import bce_terms
from .softmax import cross_entropy_rows


def distillation_loss(
    student_logits: Any,
    teacher_logits: Any,
    temperature: Tensor,
    target: Tensor | None = None,
    *,
    multi_label: bool = False,
    center: bool = True,
    distillation_weight: float = 1.0,
    target_weight: float = 1.0,
    **options: Unpack[CallOptions],
) -> Tensor:
    """`max(T)^2 * KL(softmax(teacher / T) || softmax(student / T))` (Islam et al., 2021, equation 3).

    With a target, cross-entropy is added (`weight` applies to it), and ignored rows leave both terms. Rows
    are centred first, since a temperature vector would otherwise turn their offset into a class bias. With
    `multi_label` both terms are binary and summed over classes. No gradient reaches the teacher.

    Args:
        student_logits, teacher_logits: (batch, K), or the models' outputs.
        temperature: (K,), or one value for all classes.

    >>> student, teacher = torch.tensor([[2.0, 0, -1]]), torch.tensor([[1.0, 1, -2]])
    >>> round(distillation_loss(student, teacher, torch.tensor([1.6, 1.51, 1.501])).item(), 5)
    0.49837
    """
    under_trainer = options.get("num_items_in_batch") is not None
    if target is None and under_trainer:
        raise InputError("The Trainer passed labels where the teacher's logits go. Use DistillationTrainer.")
    student = checked_logits(student_logits)
    teacher = checked_logits(teacher_logits).detach().to(student.dtype)
    if teacher.shape != student.shape:
        raise InputError(f"teacher_logits has shape {tuple(teacher.shape)}. Pass {tuple(student.shape)}.")
    # Divided by a temperature, a mask such as -1e9 could pass for a logit.
    student, teacher = (F.threshold(logits, MASKED_IN_A_LOSS, -torch.inf) for logits in (student, teacher))
    teacher = teacher.masked_fill(student == -torch.inf, -torch.inf)  # the student cannot follow it there
    temperature = beside(temperature, student)
    scale = distillation_weight * temperature.max() ** 2
    if multi_label or student.shape[1] == 1:
        terms = scale * _sigmoid_divergence(student, teacher, temperature)
        counted = torch.ones_like(terms, dtype=torch.bool)
        if target is not None:
            hard, counted = bce_terms(student, target, None, None, options)
            terms = torch.where(counted, terms + target_weight * hard, 0)
        losses, rows = terms.sum(1), counted.sum().to(terms.dtype) / terms.shape[1]
    else:
        losses = scale * _softmax_divergence(student, teacher, temperature, center)
        rows = losses.new_full((), len(losses))
        if target is not None:
            hard, counted, size = cross_entropy_rows(student, target, None, options)
            rows = counted.sum().to(losses.dtype)
            if options.get("reduction", "mean") == "mean" and not under_trainer:
                hard = hard * rows / torch.where(size > 0, size, 1)  # torch's weighted mean
            losses = torch.where(counted, losses + target_weight * hard, 0)
    return reduced(losses, rows, losses if target is None else target, options)


def _softmax_divergence(student: Tensor, teacher: Tensor, temperature: Tensor, center: bool) -> Tensor:
    log_student, log_teacher = (
        ((centred(logits, is_mask(logits)) if center else logits) / temperature).log_softmax(1)
        for logits in (student, teacher)
    )
    return (log_teacher.exp() * (unmasked(log_teacher) - unmasked(log_student))).sum(1)


def _sigmoid_divergence(student: Tensor, teacher: Tensor, temperature: Tensor) -> Tensor:
    student, teacher = student / temperature, teacher / temperature
    present = teacher.sigmoid() * (unmasked(F.logsigmoid(teacher)) - unmasked(F.logsigmoid(student)))
    return present + (-teacher).sigmoid() * (F.logsigmoid(-teacher) - F.logsigmoid(-student))


class CDADistillationLoss(Loss):
    """`distillation_loss` at `temperature + gamma * f`.

    Args:
        temperature: A number, or a `Calibration` fitted on the teacher.
        gamma: 0 gives a fixed temperature. The default is 0.1, or 0 for a `Calibration` whose temperature
            already varies by class.
    """

    def __init__(
        self,
        class_counts: ArrayLike = None,
        temperature: float | Calibration = 4.0,
        gamma: float | None = None,
        *,
        multi_label: bool = False,
        center: bool = True,
        distillation_weight: float = 1.0,
        target_weight: float = 1.0,
        **options: Unpack[Options],
    ) -> None:
        if isinstance(temperature, Calibration):
            multi_label, vector = multi_label or temperature.multi_label, temperature.temperature
        else:
            vector = as_tensor(temperature, "temperature")
        vector = vector.cpu().double().flatten()
        if gamma is None:
            gamma = 0.1 if class_counts is not None and (vector == vector[0]).all() else 0.0
        if class_counts is not None:
            vector = vector + gamma * frequency(checked_counts(class_counts, len(vector) if len(vector) > 1 else None))
        elif gamma:
            raise InputError(f"gamma is {gamma}, but class_counts is None. Pass the counts, or gamma=0.")
        if not (vector.isfinite() & (vector > 0)).all():
            raise InputError(f"temperature + gamma * f is {vector.min().item()}. Pass a positive temperature.")
        weights = {"distillation_weight": distillation_weight, "target_weight": target_weight}
        super().__init__(
            distillation_loss, options, temperature=vector, multi_label=multi_label, center=center, **weights
        )

    def forward(  # type: ignore[override]
        self,
        student_logits: Any,
        teacher_logits: Any,
        target: Tensor | None = None,
        num_items_in_batch: ItemCount = None,
    ) -> Tensor:
        keywords: dict[str, Any] = {**self.keywords, "target": target, "num_items_in_batch": num_items_in_batch}
        return distillation_loss(student_logits, teacher_logits, **keywords)
