"""timm models."""

import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from timm.data import create_transform, resolve_data_config, resolve_input_data_config
from timm.models._hub import save_for_hf
from torch import Tensor, nn

from .._core.errors import listed
from .._core.files import read_text
from ..task import Task
from .adapter import MULTI_LABEL, Adapter, Pixels
from .checkpoints import read_checkpoint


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

    @cached_property
    def _resize(self) -> Any:
        return create_transform(**resolve_input_data_config(self.model), use_prefetcher=True)  # stops at uint8

    def prepare(self, image: Image.Image) -> np.ndarray:
        return self._resize(image.convert("L") if self._pixels.mean.numel() == 1 else image)

    def collate(self, prepared: list[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(prepared))

    def normalized(self, collated: Tensor) -> Tensor:
        mean, std = torch.stack([self._pixels.mean, self._pixels.std])[..., None, None].to(collated.device)
        return collated.float().div_(255).sub_(mean).div_(std)

    @cached_property
    def _pixels(self) -> Pixels:
        return self.pixels()

    def with_weights(self, state: dict[str, Tensor], arguments: dict[str, Any]) -> Adapter:
        config = resolve_data_config(arguments, model=self.model)
        if config["input_size"] != resolve_data_config(model=self.model)["input_size"]:
            self.model.pretrained_cfg.update(test_input_size=None, test_crop_pct=None)
        self.model.pretrained_cfg.update(config)
        missing, unexpected = self.model.load_state_dict(state, strict=False)
        if missing or unexpected:
            raise ValueError(
                f"it lacks {listed(missing, 2) or 'nothing'}, and adds {listed(unexpected, 2) or 'nothing'}"
            )
        return replace(self)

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
        return replace(self)  # without what this one has cached

    def state_(self, task: Task) -> None:
        self.model.pretrained_cfg["label_names"] = list(task.names) if task.named else None

    def save(self, folder: Path, task: Task) -> None:
        self.state_(task)
        self._adopt_head_(task.classes)
        # timm ignores problem_type; `pipeline` reads it to choose a sigmoid.
        extras = {"label_names": self.label_names()} | ({"problem_type": MULTI_LABEL} if task.multi_label else {})
        save_for_hf(self.model, str(folder), model_config=extras, safe_serialization=True)
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        # A path in here would name the user's machine, and send every loader back to the base weights.
        for key in ("pretrained_cfg", "pretrained_cfg_overlay"):
            config.get("model_args", {}).pop(key, None)
        (folder / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")

    def _adopt_head_(self, classes: int) -> None:
        """People assign a new last layer, alone or behind a dropout, and timm does not hear of it."""
        self.model.num_classes, head = classes, self.model.get_classifier()
        if type(head) is nn.Sequential:
            layers = [layer for layer in head if not isinstance(layer, nn.Dropout | nn.Identity)]
            if len(layers) == 1:
                name = next(name for name, module in self.model.named_modules() if module is head)
                self.model.set_submodule(name, layers[0])

    @classmethod
    def load(cls, folder: Path, classes: int | None = None, pretrained: bool = True, **args: Any) -> "TimmAdapter":
        if pretrained and not (folder / "model.safetensors").exists():  # a pickle is never left to a library
            args["pretrained_cfg_overlay"] = {"state_dict": read_checkpoint(folder / "pytorch_model.bin").state}
        model = timm.create_model(f"local-dir:{folder}", pretrained=pretrained, num_classes=classes, **args)
        model.pretrained_cfg.pop("state_dict", None)
        return cls(model, problem_type=json.loads(read_text(folder / "config.json")).get("problem_type"))

    @classmethod
    def create(cls, architecture: str, classes: int | None, **args: Any) -> "TimmAdapter":
        """A new model with random weights, which owes nothing to the checkpoint that timm would name."""
        model = timm.create_model(architecture, num_classes=classes, **args)
        model.pretrained_cfg.update(hf_hub_id=None, license=None, tag=None, origin_url=None)
        return cls(model)
