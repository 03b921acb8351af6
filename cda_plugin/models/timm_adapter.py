"""timm models."""

import json
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from timm.data import create_transform, resolve_input_data_config
from timm.models._hub import save_for_hf
from torch import Tensor

from .._core.files import read_text
from ..task import Task
from .adapter import MULTI_LABEL, Adapter, Pixels


class TimmAdapter(Adapter):
    library = "timm"

    def label_names(self) -> list[str] | None:
        names = self.model.pretrained_cfg.get("label_names")
        return [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else names

    def may_be_imagenet(self) -> bool:
        return True  # timm's own checkpoints name no class

    def origin(self) -> str | None:
        config = self.model.pretrained_cfg
        return config.get("file") or config.get("hf_hub_id")

    def preprocess(self, images: list[Image.Image]) -> Tensor:
        config = resolve_input_data_config(self.model)
        if config["input_size"][0] == 1:
            images = [image.convert("L") for image in images]
        transform = create_transform(**config)
        return torch.stack([transform(image) for image in images])

    def pixels(self) -> Pixels:
        config = resolve_input_data_config(self.model)
        mean, std = torch.tensor(config["mean"]), torch.tensor(config["std"])
        return Pixels(tuple(config["input_size"][1:]), mean, std, config["interpolation"])

    def resized(self, size: int | None, crop: bool) -> Adapter:
        config = self.model.pretrained_cfg
        if size:
            if hasattr(self.model, "set_input_size"):
                self.model.set_input_size(img_size=(size, size))
            config.update(input_size=(config["input_size"][0], size, size), test_input_size=None)
        if not crop:
            config.update(crop_pct=1.0, test_crop_pct=None)
        return self

    def state_(self, task: Task) -> None:
        self.model.pretrained_cfg["label_names"] = list(task.names) if task.named else None

    def save(self, folder: Path, task: Task) -> None:
        self.state_(task)
        # timm ignores problem_type; `pipeline` reads it to choose a sigmoid.
        extras = {"label_names": self.label_names()} | ({"problem_type": MULTI_LABEL} if task.multi_label else {})
        save_for_hf(self.model, str(folder), model_config=extras, safe_serialization=True)
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        # A path in here would name the user's machine, and send every loader back to the base weights.
        for key in ("pretrained_cfg", "pretrained_cfg_overlay"):
            config.get("model_args", {}).pop(key, None)
        (folder / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path, classes: int | None = None, pretrained: bool = True, **args: Any) -> "TimmAdapter":
        model = timm.create_model(f"local-dir:{folder}", pretrained=pretrained, num_classes=classes, **args)
        return cls(model, problem_type=json.loads(read_text(folder / "config.json")).get("problem_type"))

    @classmethod
    def create(cls, architecture: str, classes: int | None, **args: Any) -> "TimmAdapter":
        """A new model with random weights, which owes nothing to the checkpoint that timm would name."""
        model = timm.create_model(architecture, num_classes=classes, **args)
        model.pretrained_cfg.update(hf_hub_id=None, license=None, tag=None, origin_url=None)
        return cls(model)
