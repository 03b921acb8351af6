"""Calibrate when the Trainer finishes."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_model
from torch import nn
from transformers import BaseImageProcessor, TrainerCallback

from .._core.checks import checked_scores
from .._core.errors import InputError
from .._core.files import staged_folder
from .._core.tensors import ArrayLike
from ..calibration import Calibration
from ..calibration.fit import FitOptions
from ..export.folding import NotFoldable
from ..export.in_place import fold_in_place_
from ..models.adapter import MULTI_LABEL
from ..models.classifier import Classifier
from ..models.loading import unwrapped
from ..task import Predictions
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
        if _is_drawn_from(self.data, getattr(kwargs.get("train_dataloader"), "dataset", None)):
            raise InputError("CalibrationCallback was given the training set. Pass held-out data.")
        if not isinstance(model, CDATemperatureWrapper):
            heads = _foldable(model, kwargs).probe().heads
            # A PEFT model saves only what it trains, so a fold into a frozen head would be lost.
            if hasattr(model, "peft_config") and not all(head.weight.requires_grad for head in heads):
                raise InputError(f"The head is not saved with this adapter. {_WRAP_INSTEAD}")
        wrapper = self._wrapper(model, kwargs)
        if isinstance(self.data, Iterator):  # it can be read only once, so only the options are checked
            FitOptions(wrapper.class_counts, self.options["method"], self.options["target_prior"])
        else:
            rehearsal = _Rehearsal(wrapper)
            rehearsal.config = wrapper.config
            with torch.random.fork_rng(devices=[]):
                rehearsal.fit(self.data, **self.options)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        model = unwrapped(kwargs["model"])
        try:
            self._calibrate_(model, kwargs)
        except Exception as error:
            if not args.should_save:
                raise
            # The line that would have saved the model is never reached.
            folder = _saved_uncalibrated(model, Path(args.output_dir))
            kind = InputError if isinstance(error, InputError) else RuntimeError
            raise kind(f"The trained model is saved in {folder}, but could not be calibrated. {error}") from error

    def _calibrate_(self, model: Any, trainer_parts: dict[str, Any]) -> None:
        # Each process runs all the data itself: the Trainer's predict() would leave them unsynchronised.
        self.calibration = calibration = self._wrapper(model, trainer_parts).fit(self.data, **self.options).calibration
        assert calibration is not None
        if isinstance(model, CDATemperatureWrapper):
            if calibration.multi_label:
                model.config.problem_type = MULTI_LABEL
            return
        try:
            fold_in_place_(_foldable(model, trainer_parts), calibration)
        except NotFoldable as reason:
            raise InputError(
                f"Nothing is folded, because {reason}. Export it with "
                "CDATemperatureWrapper(model, calibration=callback.calibration).save_pretrained(folder)."
            ) from reason

    def _wrapper(self, model: nn.Module, trainer_parts: dict[str, Any]) -> CDATemperatureWrapper:
        if not isinstance(model, CDATemperatureWrapper):
            return CDATemperatureWrapper(model, self.class_counts, image_processor=_processor(trainer_parts))
        if self.class_counts is not None:
            model.class_counts = self.class_counts
        return model


class _Rehearsal(CDATemperatureWrapper):
    """Its `fit` reads every row and checks every argument. The logits of an untrained model do not count."""

    def _fit_to(self, predictions: Predictions, *_: Any, **__: Any) -> None:
        checked_scores(torch.zeros_like(predictions.logits), None, predictions.labels, predictions.task.multi_label)


def _is_drawn_from(data: Any, dataset: Any) -> bool:
    """Through any DataLoader or Subset."""
    return data is not None and (data is dataset or _is_drawn_from(getattr(data, "dataset", None), dataset))


def _saved_uncalibrated(model: Any, output: Path) -> Path:
    model = model.model if isinstance(model, CDATemperatureWrapper) else model
    folder = next(path for number in count(1) if not (path := output / f"uncalibrated-{number}").exists())
    with staged_folder(folder) as scratch:
        if hasattr(model, "save_pretrained"):
            type(model).save_pretrained(model, scratch)
        else:
            save_model(model, str(scratch / "model.safetensors"))
    return folder


def _processor(trainer_parts: dict[str, Any]) -> BaseImageProcessor | None:
    processor = trainer_parts.get("processing_class")
    return processor if isinstance(processor, BaseImageProcessor) else None


def _foldable(model: nn.Module, trainer_parts: dict[str, Any]) -> Classifier:
    classifier = Classifier.of(model, _processor(trainer_parts))
    if classifier.adapter is None:
        raise InputError(f"A {type(model).__name__} has no head to fold a calibration into. {_WRAP_INSTEAD}")
    return classifier
