"""The typed settings of each workflow. Those with help are also the commands' options."""

import json
import re
import reprlib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from .._core.errors import InputError, suggestion

Part = TypeVar("Part")


def _as_text(value: Any) -> Any:
    if isinstance(value, Mapping):
        return json.dumps({str(key): amount for key, amount in value.items()}, default=float)
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value) if isinstance(value, Path) else value


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Text = Annotated[str, BeforeValidator(_as_text)]
AnyCase = BeforeValidator(_lowered)
Positive = Annotated[int, Field(gt=0)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]


def _option(default: Any, help: str, panel: str | None = "Data") -> Any:
    return Field(default, description=help, title=panel)


class Settings(BaseModel):
    """Refuses unknown keys and wrong values with an InputError of one line."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, protected_namespaces=())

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
                re.sub("^Input (should be|is not) ", "", e["msg"]) for e in error.errors() if e["loc"][0] == key
            )
            raise InputError(f"The setting {key!r} is {reprlib.repr(first['input'])}. Expected {wanted}.") from None

    def part(self, kind: type[Part], **others: Any) -> Part:
        """The few settings that one step needs: a dataclass, filled by its fields' names."""
        names = {field.name for field in fields(kind)} & type(self).model_fields.keys()  # type: ignore[arg-type]
        return kind(**{name: getattr(self, name) for name in names} | others)


class ModelSettings(Settings):
    model: Text | None = _option(None, "A timm or transformers model: a Hub id or a folder.", None)
    model_revision: str | None = _option(None, "The Hub branch, tag or commit of the model.", "Hub")
    dataset_revision: str | None = _option(None, "The Hub branch, tag or commit of the data set.", "Hub")
    dataset_config: str | None = _option(None, "The data set's configuration.")
    image_column: str | None = _option(None, "The column of images, where there is a choice.")
    batch_size: Positive | None = _option(None, "Images in a forward pass. Default: what proves fastest.", "Speed")
    channels_last: bool | None = _option(None, "true or false. Default: what proves fastest.", "Speed")
    workers: Annotated[int, Field(ge=0)] | None = _option(None, "Processes that decode images.", "Speed")


class PredictConfig(ModelSettings):
    model: Text = _option(..., "An export, or any timm or transformers model: a Hub id or a folder.", None)
    images: Text = _option(..., "An image, a folder of images at any depth, or a data set.", None)
    output: Path = _option(..., "A new .csv or .parquet file.", None)
    split: str | None = _option(None, "The data set's split. Default: unlabelled or test.")
    streaming: bool = _option(False, "Stream the data set instead of downloading it.")


class DataSettings(ModelSettings):
    dataset: Text | None = _option(None, "A Hub id, a data set folder or an image folder.", None)
    label_map: Path | dict[Any, int | str] | None = _option(
        None, "From the data's classes to the model's: a JSON object, or a table of two columns."
    )
    target_prior: Text | None = _option(None, "Class shares in use: uniform, a file, 0.8,0.2 or cat=0.8,dog=0.2.")
    label_column: str | None = _option(None, "The column of labels, where there is a choice.")
    train_split: str | None = _option(None, "The split that class counts come from.")
    test_split: str | None = _option(None, "The split to score.")
    n_bins: Positive = _option(10, "Bins of the calibration errors.", "Report")
    tace_bins: Positive | None = None
    uce_bins: Positive | None = None
    seed: Seed = _option(0, "Seed for dividing a split and for the bootstrap.", "Report")


class FitSettings(DataSettings):
    output: Path = _option(..., "A new or empty folder, or that of a training run to resume.", None)
    calibration_split: str | None = _option(None, "The split to fit on.")
    method: Annotated[str, AnyCase] = _option("auto", "auto, or another method such as ts or cda-ts.", "Fit")
    gamma: float | Literal["fit"] = _option(0.1, "For cda-ts: a number, or fit.", "Fit")
    unlabelled: Text | None = _option(None, "Images from deployment, to estimate those shares.", "Fit")
    cross_fit: bool = _option(False, "With one held-out split, fit on all of it and score it fold by fold.", "Fit")
    coverage: float = _option(0.9, "How often a shortlist holds the true class.", "Decisions")
    precision: float | None = _option(
        None, "The share of accepted answers, or of tags, that is right. Default: 0.95, or the best F1.", "Decisions"
    )
    confidence: float = _option(0.9, "How sure that precision of accepted answers must be.", "Decisions")
    push_to_hub: str | None = _option(None, "Upload the model to this repo, as one commit.", "Hub")
    public: bool = _option(False, "Make a new repo public.", "Hub")
    private: bool = _option(False, "Stop if the repo exists and is public.", "Hub")
    revision: str | None = _option(None, "The branch to push to.", "Hub")
    create_pr: bool = _option(False, "Open a pull request instead of committing.", "Hub")


class EvaluateConfig(DataSettings):
    predictions: Path | None = _option(None, "Saved scores and labels: npz, safetensors, Parquet, CSV.", None)
    output: Path | None = _option(None, "A new or empty folder for the report and the logits.", None)
    weights: Path | None = _option(None, "A checkpoint for --model, such as model_best.pth.tar.", None)
    scores: Annotated[Literal["logits", "probs"] | None, AnyCase] = _option(
        None, "What --predictions holds: logits or probs."
    )
    score_columns: Text | None = _option(None, "The columns of --predictions that hold scores: a,b,c or p_*.")
    class_counts: Text | None = _option(None, "Training images per class: JSON, CSV, or 500,50,5.")
    streaming: bool = _option(False, "Stream the data set instead of downloading it.")


class CalibrateConfig(FitSettings, EvaluateConfig):
    output: Path = _option(..., "A new or empty folder for the model and the report.", None)


class TrainConfig(FitSettings):
    """A recipe. docs/recipes.md describes each key."""

    dataset: Text = _option(..., "A Hub id, a data set folder or an image folder.", None)
    split_files: Path | None = None
    long_tail_ratio: Annotated[float, Field(ge=1)] | None = None
    long_tail_profile: Annotated[Literal["exponential", "step"], AnyCase] = "exponential"
    calibration_from_train: Annotated[float, Field(gt=0, lt=1)] | None = None
    data_seed: Seed = 0

    mode: Annotated[Literal["scratch", "finetune", "head", "lora"], AnyCase] = "finetune"
    lora_rank: Positive = 16
    cache_features: bool = True
    model_args: dict[str, Any] = {}
    cifar_stem: bool = False
    image_size: Annotated[int, Field(gt=0, le=4096)] | None = None
    center_crop: bool = True
    crop_padding: Annotated[int, Field(ge=0)] = 4
    smallest_crop: Annotated[float, Field(gt=0, le=1)] = 0.08
    flip: bool = True
    auto_augment: str | None = None

    loss: Annotated[str | None, AnyCase] = None
    smoothing_alpha: float | None = None
    smoothing_gamma: float | None = None
    teacher: Text | None = _option(None, "A model folder, a run's output folder or a Hub id.", None)
    temperature: Annotated[Annotated[float, Field(gt=0)] | Literal["optimal", "cda-optimal"], AnyCase] = "cda-optimal"
    teacher_sees_augmentation: bool = True
    distillation_weight: Annotated[float, Field(ge=0)] = 1.0

    epochs: Positive = 10
    max_steps: Positive | None = None
    accumulation_steps: Positive = 1
    batch_size: Positive = 64
    eval_batch_size: Positive | None = None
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
