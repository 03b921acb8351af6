"""Calibrate when the Trainer finishes."""

from typing import Any

from torch import nn
from transformers import BaseImageProcessor, TrainerCallback

from .._core.errors import InputError
from .._core.tensors import ArrayLike
from ..calibration import Calibration
from ..calibration.fit import FitOptions
from ..export.folding import NotFoldable
from ..export.in_place import fold_in_place_
from ..models.adapter import MULTI_LABEL
from ..models.classifier import Classifier
from ..models.loading import unwrapped
from ..task.priors import Prior
from ..wrapper import CDATemperatureWrapper

_WRAP_INSTEAD = "Give the Trainer CDATemperatureWrapper(model), and save with its save_pretrained."


class CalibrationCallback(TrainerCallback):
    """Fits on held-out `data` when training ends, so that the model saved or pushed next is calibrated.

    A `CDATemperatureWrapper` gets the calibration attached. Any other model has it folded into its head, in
    float32, and saves as an export from then on. The arguments are those of `CDATemperatureWrapper` and its `fit`.
    """

    def __init__(
        self,
        data: Any,
        class_counts: ArrayLike = None,
        method: str = "auto",
        target_prior: Prior = None,
        **options: Any,
    ) -> None:
        self.data, self.options = data, {"method": method, "target_prior": target_prior, **options}
        self.class_counts = class_counts
        self.calibration: Calibration | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Refuse now what would otherwise fail after the last epoch."""
        model = unwrapped(kwargs["model"])
        if self.data is getattr(kwargs.get("train_dataloader"), "dataset", None):
            raise InputError("CalibrationCallback was given the training set. Pass held-out data.")
        FitOptions(self._wrapper(model, kwargs).class_counts, self.options["method"], self.options["target_prior"])
        if not isinstance(model, CDATemperatureWrapper):
            heads = _foldable(model, kwargs).probe().heads
            # A PEFT model saves only what it trains, so a fold into a frozen head would be lost.
            if hasattr(model, "peft_config") and not all(head.weight.requires_grad for head in heads):
                raise InputError(f"The head is not saved with this adapter. {_WRAP_INSTEAD}")

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Each process runs all the data itself: the Trainer's predict() would leave them unsynchronised.
        model: Any = unwrapped(kwargs["model"])
        self.calibration = calibration = self._wrapper(model, kwargs).fit(self.data, **self.options).calibration
        assert calibration is not None
        if isinstance(model, CDATemperatureWrapper):
            if calibration.multi_label:
                model.config.problem_type = MULTI_LABEL
            return
        try:
            fold_in_place_(_foldable(model, kwargs), calibration)
        except NotFoldable as reason:
            raise InputError(
                f"The trained model is intact but not calibrated, because {reason}. Save it with "
                "CDATemperatureWrapper(model, calibration=callback.calibration).save_pretrained(folder)."
            ) from reason

    def _wrapper(self, model: nn.Module, trainer_parts: dict[str, Any]) -> CDATemperatureWrapper:
        if not isinstance(model, CDATemperatureWrapper):
            return CDATemperatureWrapper(model, self.class_counts, image_processor=_processor(trainer_parts))
        if self.class_counts is not None:
            model.class_counts = self.class_counts
        return model


def _processor(trainer_parts: dict[str, Any]) -> BaseImageProcessor | None:
    processor = trainer_parts.get("processing_class")
    return processor if isinstance(processor, BaseImageProcessor) else None


def _foldable(model: nn.Module, trainer_parts: dict[str, Any]) -> Classifier:
    classifier = Classifier.of(model, _processor(trainer_parts))
    if classifier.adapter is None:
        raise InputError(f"A {type(model).__name__} has no head to fold a calibration into. {_WRAP_INSTEAD}")
    return classifier
