"""The loss of a recipe, with its teacher if it distils."""

from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._core.errors import InputError, check_choice
from ..calibration.fit import FitOptions, fit
from ..data.batches import Batching
from ..data.split import Split
from ..export.folder import ModelSource
from ..losses import CDADistillationLoss
from ..losses.registry import LOSSES
from ..models.adapter import Pixels, logits_for
from ..models.classifier import Classifier
from ..models.predict import forward_pass, predict
from ..task import HeldOut, LabelMap
from ..task.doubts import check_matching


@dataclass(frozen=True)
class LabelLoss:
    loss: str | None = None
    smoothing_alpha: float | None = None
    smoothing_gamma: float | None = None

    def prior(self) -> str | None:
        """A loss that trains for balanced classes is not undone by calibrating for the held-out rows' mix."""
        return "uniform" if self.loss in LOSSES and LOSSES[self.loss].balances else None

    def built(self, class_counts: Tensor | None, multi_label: bool) -> nn.Module:
        usual = "bce" if multi_label else "ce"
        check_choice("loss", self.loss or usual, LOSSES)
        entry = LOSSES[self.loss or usual]
        if entry.multi_label != multi_label:
            kind = "several labels" if multi_label else "one label"
            raise InputError(f"loss is {self.loss!r}, but this data set has {kind} for each image. Use loss: {usual}.")
        given = {"alpha": self.smoothing_alpha, "gamma": self.smoothing_gamma} if entry.smooths else {}
        return entry.build(class_counts, **{key: value for key, value in given.items() if value is not None})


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
        answers = predict(teacher, held_out.parts[0], theirs, batching)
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
        return cls(teacher, columns.to(device), loss.to(device), sees)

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
