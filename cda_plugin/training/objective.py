"""The loss of a recipe, with its teacher if it distils."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._core.errors import InputError, check_choice
from ..calibration.fit import FitOptions, fit
from ..calibration.repeats import grouped
from ..data.batches import Batching
from ..data.split import Split
from ..export.folder import ModelSource
from ..losses import CDADistillationLoss
from ..losses.base import checked_logits
from ..losses.registry import LOSSES, LossEntry
from ..models.adapter import Pixels, logits_for
from ..models.classifier import Classifier
from ..models.predict import Timed, forward_pass, predict
from ..task import HeldOut, LabelMap, Predictions, Task
from ..task.doubts import check_matching

_LOGIT_ADJUSTED = "logit-adjusted"
"""Balanced softmax, or for tags, whose rates are their own priors, BCE."""


@dataclass(frozen=True)
class LabelLoss:
    mode: str
    loss: str | None = None
    smoothing_alpha: float | None = None
    smoothing_gamma: float | None = None
    given: Callable[[Tensor, Tensor], Tensor] | None = None

    def is_solvable(self) -> bool:
        """Whether this asks for a head, and for no more than the likelihood that the solver maximises."""
        plain = self.loss in (None, "ce", "balanced-softmax", _LOGIT_ADJUSTED) or (
            self.loss == "bce" and not (self.smoothing_alpha or self.smoothing_gamma)
        )
        return self.mode == "head" and plain and self.given is None

    def _entry(self, multi_label: bool) -> LossEntry:
        name = self.loss or (_LOGIT_ADJUSTED if self.mode == "lora" else "bce" if multi_label else "ce")
        check_choice("loss", name, [*LOSSES, _LOGIT_ADJUSTED])
        entry = LOSSES[("bce" if multi_label else "balanced-softmax") if name == _LOGIT_ADJUSTED else name]
        if entry.multi_label != multi_label:
            kind, usual = ("several labels", "bce") if multi_label else ("one label", "ce")
            raise InputError(f"loss is {self.loss!r}, but this data set has {kind} for each image. Use loss: {usual}.")
        return entry

    def prior(self, task: Task) -> str | None:
        """A loss that trains for equal classes is not undone by calibrating for the held-out rows' mix."""
        return "uniform" if self.given is None and self._entry(bool(task.multi_label)).balances else None

    def built(self, class_counts: Tensor | None, multi_label: bool) -> Callable[[Any, Tensor], Tensor]:
        if self.given is not None:
            return self._of_the_user
        entry = self._entry(multi_label)
        asked = {"alpha": self.smoothing_alpha, "gamma": self.smoothing_gamma} if entry.smooths else {}
        return entry.build(class_counts, **{key: value for key, value in asked.items() if value is not None})

    def _of_the_user(self, outputs: Any, labels: Tensor) -> Tensor:
        """It gets what torch's own losses take: bare logits, and multi-hot labels as floats."""
        logits, loss = checked_logits(outputs), self.given
        assert loss is not None
        loss = loss.to(logits.device) if isinstance(loss, nn.Module) else loss
        return loss(logits, labels.to(logits.dtype) if labels.ndim == 2 else labels)


@dataclass(frozen=True)
class Teaching:
    teacher: str
    temperature: float | str = "cda-optimal"
    distillation_weight: float = 1.0
    gamma: Any = 0.1


@dataclass(frozen=True)
class Distillation:
    """A frozen teacher without its calibration, and the loss that pulls the student towards it."""

    teacher: Classifier
    task: Task
    """The teacher's, matched to the data."""
    columns: Tensor
    """The teacher's output for each of the student's classes."""
    loss: CDADistillationLoss
    sees: tuple[Pixels, Pixels] | Tensor
    """The student's and the teacher's pixels, where it sees each augmented batch; or its logits for each row."""

    @classmethod
    def prepare(
        cls,
        teaching: Teaching,
        student: Pixels | Split,
        held_out: HeldOut[Split],
        batching: Batching,
        label_map: LabelMap | None = None,
    ) -> "Distillation":
        """`student` is the pixels that the student sees, or its training rows if it sees only their features."""
        teacher, task, device = ModelSource(teaching.teacher).load()[0], held_out.task, batching.process.device
        teacher.model.requires_grad_(False).to(device)
        if teacher.task.classes != task.classes:
            raise InputError(
                f"The teacher has {teacher.task.classes} classes but the data set has {task.classes}. "
                "Use a teacher that was trained on these classes."
            )
        if held_out.calibration is None and isinstance(teaching.temperature, str):
            raise InputError("cross_fit leaves no rows to fit the teacher's temperature on. Set it to a number.")
        assert held_out.class_counts is not None
        names = task.names if task.named else None
        theirs = replace(teacher.task, multi_label=task.multi_label).matched(names, label_map)
        columns = torch.tensor(theirs.data_ids(names, task.classes))
        answers = grouped(predict(teacher, held_out.parts[0], theirs, batching))
        check_matching([answers])
        temperature: Any = teaching.temperature
        if isinstance(temperature, str):
            method = "ts" if temperature == "optimal" else "cda-ts"
            options = FitOptions(held_out.class_counts[columns.argsort()], method, gamma=teaching.gamma)
            temperature = fit(answers, options).temperature[columns]
        loss = CDADistillationLoss(
            None, temperature, multi_label=bool(task.multi_label), distillation_weight=teaching.distillation_weight
        )
        sees = (
            (student, teacher.library.pixels())
            if isinstance(student, Pixels)
            else forward_pass(teacher, student, batching).values.to(device)
        )
        return cls(teacher, theirs, columns.to(device), loss.to(device), sees)

    def timed(self, rows: HeldOut[Split], batching: Batching) -> Timed:
        """The teacher on the held-out rows, with its classes in the student's order."""
        timed, columns = Timed.of(self.teacher, replace(rows, task=self.task), batching), self.columns.cpu()

        def reordered(part: Predictions) -> Predictions:
            labels = part.labels
            labels = (
                labels[:, columns]
                if labels.ndim == 2
                else columns.argsort()[labels.clamp(min=0)].where(labels >= 0, labels)
            )
            return replace(part, logits=part.logits[:, columns], labels=labels, task=rows.task)

        return timed._replace(predictions=replace(timed.predictions.map(reordered), task=rows.task))

    def __call__(self, student_logits: Any, inputs: Tensor, rows: Tensor) -> Tensor:
        """The mean distillation loss of a batch."""
        if isinstance(self.sees, Tensor):
            return self.loss(student_logits, self.sees[rows][:, self.columns])
        return self.loss(
            student_logits, logits_for(self.teacher.model, _converted(inputs, *self.sees))[:, self.columns]
        )


def _converted(inputs: Tensor, ours: Pixels, theirs: Pixels) -> Tensor:
    gain, offset = torch.stack([ours.std, ours.mean - theirs.mean]).div(theirs.std).to(inputs.device, non_blocking=True)
    inputs = torch.addcmul(offset[:, None, None], inputs, gain[:, None, None])
    mode = theirs.interpolation if theirs.interpolation in ("nearest", "bilinear") else "bicubic"
    return inputs if ours.size == theirs.size else F.interpolate(inputs, theirs.size, mode=mode)
