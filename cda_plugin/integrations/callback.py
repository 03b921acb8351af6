"""Calibrate when the Trainer finishes."""

from typing import Any

import torch
from torch import nn
from transformers import BaseImageProcessor, TrainerCallback

from ..calibration import Calibration
from ..calibration.priors import Prior
from ..errors import InputError
from ..models.adapter import MULTI_LABEL, Adapter
from ..models.folding import NotFoldable, fold_, probe
from ..models.held_out import check_fit
from ..models.loading import adapter_for, unwrapped
from ..models.wrapper import CDATemperatureWrapper
from ..tensors import ArrayLike

_WRAP_INSTEAD = "Give the Trainer CDATemperatureWrapper(model), and save with its save_pretrained."


class CalibrationCallback(TrainerCallback):
    """Fits on held-out `data` when training ends, so that the model saved or pushed next is calibrated.

    A `CDATemperatureWrapper` gets the calibration attached. Any other model has it folded into its head, in
    float32. The arguments are those of `CDATemperatureWrapper` and its `fit`.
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
        wrapper = model if isinstance(model, CDATemperatureWrapper) else CDATemperatureWrapper(model)
        if self.class_counts is not None:
            wrapper.set_class_counts(self.class_counts)
        check_fit(wrapper.class_counts, self.options["method"], self.options["target_prior"], {})
        if wrapper is not model:
            heads = probe(model, _adapter(model, kwargs).sample_inputs()).heads
            # A PEFT model saves only what it trains, so a fold into a frozen head would be lost.
            if hasattr(model, "peft_config") and not all(head.weight.requires_grad for head in heads):
                raise InputError(f"The head is not saved with this adapter. {_WRAP_INSTEAD}")

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Each process runs all the data itself: the Trainer's predict() would leave them unsynchronised.
        model = unwrapped(kwargs["model"])
        if isinstance(model, CDATemperatureWrapper):
            calibration = model.fit(self.data, **self.options).calibration
        else:
            adapter = _adapter(model, kwargs)
            wrapper = CDATemperatureWrapper(model, self.class_counts, image_processor=adapter.image_processor)
            calibration = wrapper.fit(self.data, **self.options).calibration
            assert calibration is not None
            device = next(model.parameters()).device
            try:  # on the CPU, since a GPU's TF32 rounding would look like a wrong fold
                fold_(probe(model.to("cpu", torch.float32), adapter.sample_inputs()), calibration)
            except NotFoldable as reason:
                self.calibration = calibration
                raise InputError(
                    f"The trained model is intact but not calibrated, because {reason}. Save it with "
                    "CDATemperatureWrapper(model, calibration=callback.calibration).save_pretrained(folder)."
                ) from reason
            finally:
                model.to(device)
        self.calibration = calibration
        if calibration is not None and calibration.multi_label:
            config: Any = model.config
            config.problem_type = (
                MULTI_LABEL  # a custom loss leaves it unset, and `pipeline` then uses softmax
            )


def _adapter(model: nn.Module, trainer_parts: dict[str, Any]) -> Adapter:
    processor = trainer_parts.get("processing_class")
    adapter = adapter_for(model, processor if isinstance(processor, BaseImageProcessor) else None)
    if adapter is None:
        raise InputError(f"A {type(model).__name__} has no head to fold a calibration into. {_WRAP_INSTEAD}")
    return adapter
