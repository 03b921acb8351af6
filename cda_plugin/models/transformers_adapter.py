"""transformers models."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from .._core.errors import InputError, explained, listed
from ..task import Task
from .adapter import MULTI_LABEL, Adapter, Inputs, Pixels
from .pinned import loaded_revision


class TransformersAdapter(Adapter):
    library = "transformers"

    def label_names(self) -> list[str] | None:
        # The transformers guide writes the ids as text, where "10" sorts before "2".
        by_id = {int(index): str(name) for index, name in (self.model.config.id2label or {}).items()}
        return [by_id[index] for index in sorted(by_id)]

    def origin(self) -> str | None:
        return self.model.config.name_or_path or None

    @cached_property
    def processor(self) -> Any:
        if self.image_processor is not None:
            return self.image_processor
        if hasattr(self.model, "timm_model"):
            return transformers.TimmWrapperImageProcessor(self._timm_config())
        if not self.origin():
            raise InputError("This model was built from a config, so it has no preprocessing. Pass image_processor=.")
        advice = "Copy the preprocessor_config.json of its base model there, or in Python pass image_processor=."
        with explained(f"Cannot load the image processor of {self.origin()}", advice):
            revision = None if Path(str(self.origin())).is_dir() else loaded_revision(self.model, str(self.origin()))
            return transformers.AutoImageProcessor.from_pretrained(
                self.origin(), revision=revision, trust_remote_code=False
            )

    def _timm_config(self) -> dict[str, Any]:
        """A wrapped timm model's preprocessing, without the folder that its weights came from."""
        config = getattr(self.model.config, "pretrained_cfg", None) or self.model.timm_model.pretrained_cfg
        return {key: value for key, value in config.items() if key not in ("file", "source", "num_classes")}

    def prepare(self, image: Image.Image) -> Image.Image:
        return image.convert("L") if getattr(self.model.config, "num_channels", 3) == 1 else image

    def collate(self, prepared: list[Image.Image]) -> Inputs:
        return dict(self.processor(prepared, return_tensors="pt"))

    def with_weights(self, state: dict[str, torch.Tensor], arguments: dict[str, Any]) -> Adapter:
        origin = self.origin()
        options = {
            "config": self.model.config,
            "state_dict": state,
            "dtype": torch.float32,
            "output_loading_info": True,
        }
        model, report = type(self.model).from_pretrained(None, **options)  # it knows the weights' older names
        if report["missing_keys"]:
            raise ValueError(f"it has no weights for {listed(sorted(report['missing_keys']), 3)}")
        model.config.name_or_path = origin
        return replace(self, model=model)

    def sample_inputs(self) -> Inputs:
        if self._has_processor():
            return super().sample_inputs()
        config = getattr(self.model.config, "vision_config", self.model.config)
        size = getattr(config, "image_size", None) or 224
        shape = (2, getattr(config, "num_channels", 3), *(size if isinstance(size, list | tuple) else [size] * 2))
        return torch.randn(shape, generator=torch.Generator().manual_seed(0))

    def _has_processor(self) -> bool:
        if self.image_processor is not None or hasattr(self.model, "timm_model"):
            return True
        origin = self.origin()
        return origin is not None and (not Path(origin).is_dir() or any(Path(origin).glob("*processor_config.json")))

    def pixels(self) -> Pixels:
        processor, sample = self.processor, self.sample_inputs()
        if not isinstance(sample, dict) or set(sample) != {"pixel_values"}:
            raise InputError(f"This model takes {listed(sample)}, not pixels alone. Train it with mode: head.")
        timm_config = getattr(processor, "data_config", {})
        mean, std = (timm_config.get(key) or getattr(processor, f"image_{key}", None) for key in ("mean", "std"))
        if mean is None or std is None or getattr(processor, "do_normalize", True) is False:
            mean, std = 0.0, 1.0
        channels, height, width = sample["pixel_values"].shape[1:]
        return Pixels(
            (height, width), torch.tensor(mean).expand(channels), torch.tensor(std).expand(channels), "bicubic"
        )

    def resized(self, size: int | None, crop: bool) -> Adapter:
        if not size and crop:
            return self
        if hasattr(self.model, "timm_model"):
            raise InputError("image_size cannot change a TimmWrapper. Use the timm model that it wraps.")
        settings, old = self.processor.to_dict(), self.pixels().size[0]
        zoom = (size or old) / old
        for key in ("size", "crop_size"):
            if sides := settings.get(key):
                settings[key] = {
                    name: round(side * zoom) if crop else size or old for name, side in sides.items() if side
                }
        if not crop and settings.get("crop_pct"):
            settings["crop_pct"] = 1.0
        return replace(self, image_processor=type(self.processor).from_dict(settings))

    def state_(self, task: Task) -> None:
        config = self.model.config
        config.id2label = dict(enumerate(task.names))
        config.label2id = {name: index for index, name in enumerate(task.names)}
        # A custom loss leaves it unset, and `pipeline` then applies a softmax.
        if task.multi_label or config.problem_type == MULTI_LABEL:
            config.problem_type = MULTI_LABEL if task.multi_label else None

    def save(self, folder: Path, task: Task) -> None:
        self.state_(task)
        if hasattr(self.model, "timm_model"):  # its processor is rebuilt from this, and saves nothing itself
            self.model.config.pretrained_cfg = self._timm_config() | self.processor.data_config
        type(self.model).save_pretrained(self.model, folder)
        self.save_preprocessing(folder)

    def save_preprocessing(self, folder: Path) -> None:
        if self._has_processor():
            self.processor.save_pretrained(folder)

    @classmethod
    def load(
        cls, folder: Path, classes: int | None = None, pretrained: bool = True, **args: Any
    ) -> "TransformersAdapter":
        auto = transformers.AutoModelForImageClassification
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False, **args)
        if classes is not None:
            config.num_labels = classes
        if not pretrained:
            return cls(auto.from_config(config, trust_remote_code=False, dtype=torch.float32))
        model, report = auto.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            weights_only=True,
            trust_remote_code=False,
            ignore_mismatched_sizes=classes is not None,
            output_loading_info=True,
        )
        if classes is None and report["missing_keys"]:
            raise InputError(
                f"The model has no trained weights for {listed(sorted(report['missing_keys']), 3)}, so it is "
                "not a classifier yet. Train it first, for example with `cda train`."
            )
        return cls(model)
