"""The typed settings of each workflow."""

import re
import reprlib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ..calibration.methods import METHODS
from ..errors import InputError, check_choice, suggestion
from ..metrics.binning import MAX_BINS


def _as_text(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value) if isinstance(value, Path) else value


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Text = Annotated[str, BeforeValidator(_as_text)]
AnyCase = BeforeValidator(_lowered)
Positive = Annotated[int, Field(gt=0)]
Bins = Annotated[int, Field(gt=0, le=MAX_BINS)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]


class Settings(BaseModel):
    """Refuses unknown keys and wrong values with an InputError of one line."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, protected_namespaces=()
    )

    def __init__(self, /, **values: Any) -> None:
        for key in values.keys() - type(self).model_fields.keys():
            raise InputError(f"Unknown setting {key!r}. {suggestion(key, type(self).model_fields)}")
        try:
            super().__init__(**values)
        except ValidationError as error:
            first = error.errors()[0]
            key = str(first["loc"][0])
            if first["type"] == "missing":
                raise InputError(f"The setting {key!r} is missing. Pass --{key.replace('_', '-')}.") from None
            wanted = " or ".join(
                re.sub("^Input (should be|is not) ", "", e["msg"])
                for e in error.errors()
                if e["loc"][0] == key
            )
            raise InputError(
                f"The setting {key!r} is {reprlib.repr(first['input'])}. Expected {wanted}."
            ) from None
        if hasattr(self, "method"):
            check_choice("method", self.method, METHODS)


class DataSettings(Settings):
    dataset: Text | None = None
    dataset_config: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    train_split: str | None = None
    test_split: str | None = None
    batch_size: Positive = 64
    workers: Annotated[int, Field(ge=0)] | None = None
    n_bins: Bins = 10
    tace_bins: Bins | None = None
    uce_bins: Bins | None = None
    seed: Seed = 0


class FitSettings(DataSettings):
    output: Path
    calibration_split: str | None = None
    method: Annotated[str, AnyCase] = "auto"
    gamma: float | Literal["fit"] = 0.1
    target_prior: Text | None = None
    """A file, shares such as 0.7,0.2,0.1, or the word uniform."""
    unlabelled: Text | None = None
    push_to_hub: str | None = None
    public: bool = False
    revision: str | None = None
    create_pr: bool = False


class EvaluateConfig(DataSettings):
    model: Text | None = None
    predictions: Path | None = None
    scores: Annotated[Literal["logits", "probs"] | None, AnyCase] = None
    class_counts: Text | None = None
    streaming: bool = False
    output: Path | None = None


class CalibrateConfig(FitSettings, EvaluateConfig):
    output: Path


class TrainConfig(FitSettings):
    """A recipe. docs/recipes.md describes each key."""

    dataset: Text
    split_files: Path | None = None
    long_tail_ratio: Annotated[float, Field(ge=1)] | None = None
    long_tail_profile: Annotated[Literal["exponential", "step"], AnyCase] = "exponential"
    calibration_from_train: Annotated[float, Field(gt=0, lt=1)] | None = None
    data_seed: Seed = 0

    model: Text
    mode: Annotated[Literal["scratch", "finetune", "head"], AnyCase] = "finetune"
    model_args: dict[str, Any] = {}
    cifar_stem: bool = False
    image_size: Annotated[int, Field(gt=0, le=4096)] | None = None
    center_crop: bool = True
    crop_padding: Annotated[int, Field(ge=0)] = 4
    flip: bool = True
    auto_augment: str | None = None

    loss: Annotated[Literal["ce", "ls", "cda-ls", "balanced-softmax", "bce"] | None, AnyCase] = None
    smoothing_alpha: float | None = None
    smoothing_gamma: float | None = None
    teacher: Text | None = None
    temperature: Annotated[Annotated[float, Field(gt=0)] | Literal["optimal", "cda-optimal"], AnyCase] = (
        "cda-optimal"
    )
    distillation_weight: Annotated[float, Field(ge=0)] = 1.0

    epochs: Positive = 10
    max_steps: Positive | None = None
    accumulation_steps: Positive = 1
    eval_batch_size: Positive = 64
    optimizer: Annotated[str, AnyCase] = "adamw"
    lr: Annotated[float, Field(gt=0)] = 1e-4
    momentum: Annotated[float, Field(ge=0)] = 0.9
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    scheduler: Annotated[Literal["cosine", "step", "poly", "tanh", "none"], AnyCase] = "cosine"
    warmup_epochs: Annotated[float, Field(ge=0)] = 0
    max_grad_norm: Annotated[float, Field(gt=0)] | None = None
    mixed_precision: Annotated[Literal["no", "fp16", "bf16"] | None, AnyCase] = None
    compile: bool = False
    log_with: str | None = None
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 60
