"""The loss of a recipe, with its teacher if it distils."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..calibration import fit_calibration
from ..data.examples import Examples
from ..data.labels import LabelCodec
from ..errors import InputError
from ..losses import BalancedSoftmaxLoss, CDADistillationLoss, CDALabelSmoothingLoss, MultiLabelBCELoss
from ..losses import label_smoothing_loss as cross_entropy
from ..models.adapter import Adapter, Pixels, logits_for
from ..models.wrapper import CDATemperatureWrapper
from .config import TrainConfig
from .source import Source
from .splits import Splits
from .subject import Subject


def label_loss(config: TrainConfig, source: Source) -> Any:
    name, counts = config.loss or ("bce" if source.multi_label else "ce"), source.class_counts
    if (name == "bce") != source.multi_label:
        kind, fix = ("several labels", "bce") if source.multi_label else ("one label", "ce")
        raise InputError(f"loss is {name!r}, but this data set has {kind} for each image. Use loss: {fix}.")
    given = {"alpha": config.smoothing_alpha, "gamma": config.smoothing_gamma}
    smoothing: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    if name == "bce":
        return MultiLabelBCELoss(counts, **smoothing)
    if name in ("ls", "cda-ls"):
        if name == "ls":
            smoothing["gamma"] = 0.0
        return CDALabelSmoothingLoss(counts, **smoothing)
    return (
        BalancedSoftmaxLoss(counts) if name == "balanced-softmax" else partial(cross_entropy, smoothing=None)
    )


def load_teacher(config: TrainConfig, source: Source) -> tuple[Subject, Tensor]:
    """The teacher without its calibration, and its output for each of the student's classes."""
    loaded = Subject.load(str(config.teacher), config.eval_batch_size, config.workers)
    raw = CDATemperatureWrapper(loaded.wrapper.model.requires_grad_(False))
    teacher = Subject(loaded.name, raw, loaded.adapter, config.eval_batch_size, config.workers)
    if teacher.classes() != source.codec.classes:
        raise InputError(
            f"The teacher has {teacher.classes()} classes but the data set has {source.codec.classes}. "
            "Use a teacher that was trained on these classes."
        )
    return teacher, LabelCodec(
        source.codec.classes, teacher.adapter.label_names(), source.codec.names
    ).model_ids


@dataclass(frozen=True)
class Distillation:
    """A frozen teacher, and the loss that pulls the student towards it."""

    teacher: Subject
    columns: Tensor
    loss: CDADistillationLoss
    pixels: tuple[Pixels, Pixels] | None
    """The student's and the teacher's, where the teacher sees each augmented batch."""
    stored_logits: Tensor | None

    @classmethod
    def prepare(
        cls,
        config: TrainConfig,
        source: Source,
        splits: Splits,
        student: Adapter,
        teacher: Subject,
        columns: Tensor,
    ) -> "Distillation":
        def logits(examples: Examples | None) -> Tensor:
            assert examples is not None
            return teacher.logits(examples)[0][:, columns]

        temperature: Any = config.temperature
        if isinstance(temperature, str):
            assert splits.calibration is not None
            method = "ts" if temperature == "optimal" else "cda-ts"
            rows = logits(splits.calibration), splits.calibration.labels(source.codec)
            temperature = fit_calibration(
                *rows, source.class_counts, method, None, source.multi_label, gamma=config.gamma
            )
        loss = CDADistillationLoss(
            None, temperature, multi_label=source.multi_label, distillation_weight=config.distillation_weight
        )
        device = next(teacher.wrapper.parameters()).device
        if config.mode == "head":
            return cls(teacher, columns, loss.to(device), None, logits(splits.train).to(device))
        return cls(
            teacher, columns.to(device), loss.to(device), (student.pixels(), teacher.adapter.pixels()), None
        )

    def __call__(self, student_logits: Any, inputs: Tensor, rows: Tensor) -> Tensor:
        """The mean distillation loss of a batch."""
        if self.stored_logits is not None:
            return self.loss(student_logits, self.stored_logits[rows])
        return self.loss(
            student_logits, logits_for(self.teacher.wrapper, self._for_teacher(inputs))[:, self.columns]
        )

    def _for_teacher(self, inputs: Tensor) -> Tensor:
        assert self.pixels is not None
        ours, theirs = self.pixels
        gain, offset = (
            torch.stack([ours.std, ours.mean - theirs.mean])
            .div(theirs.std)
            .to(inputs.device, non_blocking=True)
        )
        inputs = torch.addcmul(offset[:, None, None], inputs, gain[:, None, None])
        mode = theirs.interpolation if theirs.interpolation in ("nearest", "bilinear") else "bicubic"
        return inputs if ours.size == theirs.size else F.interpolate(inputs, theirs.size, mode=mode)
