"""What a frozen model's head sees of each image, kept between runs."""

import uuid
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import torch
import xxhash
from PIL import Image
from torch import Tensor

from .._core.errors import InputError, explained
from .._core.process import in_turn
from ..data.batches import Batching
from ..data.split import Split
from ..models.classifier import Classifier, fingerprint_of
from ..models.predict import forward_pass
from ..models.probing import full_precision
from .checkpoint import load_checkpoint, save_checkpoint
from .last_layers import LastLayers

_ROWS_IN_A_FILE = 4096


@dataclass(frozen=True, eq=False)
class Backbone:
    """A model up to its head. If `cached`, features are stored by image, under a hash of all that shapes them."""

    classifier: Classifier
    batching: Batching
    cached: bool

    @cached_property
    def last(self) -> LastLayers:
        return LastLayers.of(self.classifier.probe())

    def features(self, split: Split) -> Tensor:
        process, known = self.batching.process, self._stored(split.row_ids)
        own = [row for row, image in enumerate(split.row_ids.tolist()) if image not in known]
        missing = sorted(set(chain(*in_turn(iter([own]), process))))  # machines may have stored different rows
        for rows in torch.tensor(missing).split(_ROWS_IN_A_FILE) if missing else ():
            found = forward_pass(self.classifier, split.take(rows), self.batching, self.last.features)
            known.update(zip(split.row_ids[rows].tolist(), found.values, strict=True))
            if self.cached and process.is_main:
                file = self._folder / f"{uuid.uuid4().hex}.safetensors"
                save_checkpoint(file, {"images": split.row_ids[rows], "features": found.values})
        features = torch.stack([known[image] for image in split.row_ids.tolist()])
        if not features.isfinite().all():
            raise InputError(f"The model's features of {split.origin} are not finite. Use bf16 or no mixed_precision.")
        return features.to(process.device)

    def _stored(self, images: Tensor) -> dict[int, Tensor]:
        known: dict[int, Tensor] = {}
        for file in self._folder.glob("*.safetensors") if self.cached else ():
            part = load_checkpoint(file)
            wanted = torch.isin(part["images"], images)
            known.update(zip(part["images"][wanted].tolist(), part["features"][wanted], strict=True))
        return known

    @cached_property
    def _folder(self) -> Path:
        from huggingface_hub import cached_assets_path

        model, device = self.classifier.model, self.batching.process.device.type
        own = {weight.data_ptr() for layer in self.last.shares for weight in layer.parameters()}
        weights = (weight for weight in model.state_dict().values() if weight.data_ptr() not in own)
        oblong = np.random.default_rng(0).integers(256, size=(300, 500, 3), dtype=np.uint8)
        inputs = self.classifier.library.preprocess([Image.fromarray(oblong)])
        # A setting can change the features and no weight, so the key holds some too, roughly.
        with full_precision(model):
            sample = self.last.features(inputs)[0].cpu()
        key = (
            fingerprint_of(weights),
            fingerprint_of(inputs.values() if isinstance(inputs, dict) else [inputs]),
            (sample > sample.mean()).tolist(),
            torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device),
        )
        with explained("Cannot make the folder for features", "Set HF_HOME, or cache_features: false."):
            return cached_assets_path("cda_plugin", "features", xxhash.xxh3_128_hexdigest(repr(key).encode()))
