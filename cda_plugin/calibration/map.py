"""The one map that every method fits: `z -> centre(z) / temperature + bias`."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError, explained
from ..files import read_text, write_text
from ..scores import MASKED
from ..tensors import ArrayLike, as_tensor, working_dtype
from .priors import Prior, checked_prior, prior_logits

FORMAT_VERSION = 1
FILE_NAME = "calibration.json"
_SETTINGS = ("method", "center", "multi_label", "prior_source")
_VECTORS = ("temperature", "bias", "prior", "class_counts", "label_counts")


def row_means(logits: Tensor) -> Tensor:
    """The mean of each row, leaving out classes that are masked."""
    present = logits > MASKED
    return torch.where(present, logits, 0).sum(-1, keepdim=True) / present.sum(-1, keepdim=True)


def centred(logits: Tensor) -> Tensor:
    """Softmax ignores a constant added to a row, but division by a temperature vector does not."""
    return logits - row_means(logits)


class Calibration(nn.Module):
    """A fitted calibration. Call it on logits to get calibrated logits, in at least float32.

    Attributes:
        temperature, bias: One value per class.
        prior: The class shares (multi-label: positive rates) that the probabilities are meant for.
        prior_source: Where `prior` came from: "calibration", "uniform", "given" or "estimated".
        class_counts: The training counts, if they were known.
        label_counts: The calibration rows of each class.

    >>> Calibration(temperature=[2.0, 2.0], bias=[0.0, 1.0])([[3.0, -1.0]]).tolist()
    [[1.0, 0.0]]
    """

    temperature: Tensor
    bias: Tensor
    prior: Tensor | None
    class_counts: Tensor | None
    label_counts: Tensor | None

    def __init__(
        self,
        temperature: ArrayLike,
        bias: ArrayLike = None,
        *,
        method: str = "custom",
        center: bool = True,
        multi_label: bool = False,
        prior: ArrayLike = None,
        prior_source: str = "calibration",
        class_counts: ArrayLike = None,
        label_counts: ArrayLike = None,
    ) -> None:
        super().__init__()
        temperature = as_tensor(temperature, "temperature")
        bias = torch.zeros_like(temperature) if bias is None else bias
        for name, values in zip(
            _VECTORS, (temperature, bias, prior, class_counts, label_counts), strict=True
        ):
            vector = None if values is None else _checked_vector(values, name, temperature)
            self.register_buffer(name, vector)
        if not (self.temperature > 0).all():
            raise InputError(f"temperature holds {self.temperature.min().item()}. Pass positive values.")
        self.method, self.prior_source = method, prior_source
        self.multi_label = bool(multi_label) or len(temperature) == 1
        self.center = bool(center) and not self.multi_label

    @property
    def num_classes(self) -> int:
        return len(self.temperature)

    def forward(self, logits: ArrayLike) -> Tensor:
        if not isinstance(logits, Tensor):
            logits = as_tensor(logits, "logits")
        if logits.shape[-1:] != self.temperature.shape:
            raise InputError(
                f"logits has shape {tuple(logits.shape)}, but there are {self.num_classes} classes. "
                "Pass logits from the model that this was fitted for."
            )
        logits = logits.to(working_dtype(logits))
        if self.center:
            logits = centred(logits)
        return torch.addcdiv(self.bias.to(logits), logits, self.temperature.to(logits))

    def probabilities(self, logits: ArrayLike) -> Tensor:
        """The calibrated probabilities: a softmax, or a sigmoid for a multi-label calibration."""
        return self(logits).sigmoid() if self.multi_label else self(logits).softmax(-1)

    def with_prior(self, prior: Prior, *, source: str | None = None) -> "Calibration":
        """The same map aimed at other class shares: "uniform", or one share or count per class."""
        if self.prior is None:
            raise InputError("This calibration has no prior to move from. Fit it, or build it with prior=.")
        target = checked_prior(prior, self.num_classes, self.multi_label)
        shift = prior_logits(target, self.multi_label) - prior_logits(
            self.prior.cpu().double(), self.multi_label
        )
        source = source or ("uniform" if isinstance(prior, str) else "given")
        return self.replace(bias=self.bias.cpu() + shift, prior=target, prior_source=source)

    def then(self, second: "Calibration") -> "Calibration":
        """This map followed by `second`, which must not centre, as one map."""
        if second.center:
            raise InputError("The second calibration centres its input. Fit it with center=False.")
        temperature = self.temperature.to(second.temperature) * second.temperature
        return second.replace(temperature=temperature, bias=second(self.bias), center=self.center)

    def replace(self, **changes: Any) -> "Calibration":
        return Calibration(**{name: getattr(self, name) for name in _VECTORS + _SETTINGS} | changes)

    def to_dict(self) -> dict[str, Any]:
        vectors = {name: getattr(self, name) for name in _VECTORS}
        return {
            "format_version": FORMAT_VERSION,
            **{name: getattr(self, name) for name in _SETTINGS},
            **{name: None if vector is None else vector.tolist() for name, vector in vectors.items()},
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Calibration":
        with explained("This is not a saved calibration", f"Use a {FILE_NAME} written by cda_plugin."):
            if stored["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"This calibration has format version {stored['format_version']}, newer than "
                    f"version {FORMAT_VERSION} that this release reads. Upgrade cda_plugin."
                )
            return cls(**{name: stored[name] for name in _VECTORS + _SETTINGS})

    def save(self, path: str | Path) -> None:
        write_text(Path(path), json.dumps(self.to_dict()))

    @classmethod
    def load(cls, path: str | Path) -> "Calibration":
        """Read a `calibration.json`, or the one in a folder."""
        return cls.from_dict(read_stored(Path(path)))

    # Settings travel in state dicts as bytes, since safetensors stores nothing but tensors.
    def get_extra_state(self) -> Tensor:
        settings = json.dumps({name: getattr(self, name) for name in _SETTINGS})
        return torch.tensor(list(settings.encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        settings = json.loads(bytes(state.tolist()))
        for name in _SETTINGS:
            setattr(self, name, settings[name])

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        if prefix + "temperature" in state_dict:
            for name in _VECTORS:
                stored = state_dict.get(prefix + name)
                setattr(self, name, None if stored is None else self.bias.new_empty(stored.shape))
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Calibration":
        # Follow a model to its device, but not into half precision, which would change the map.
        return super()._apply(lambda vector: vector.to(fn(vector).device), recurse)

    def extra_repr(self) -> str:
        low, high = self.temperature.aminmax()
        return f"method={self.method!r}, classes={self.num_classes}, temperature={low:.4g} to {high:.4g}"


def read_stored(path: Path) -> dict[str, Any]:
    file = path / FILE_NAME if path.is_dir() else path
    with explained(f"Cannot read {file}", f"Use a {FILE_NAME} written by cda_plugin."):
        return dict(json.loads(read_text(file)))


def _checked_vector(values: ArrayLike, name: str, like: Tensor) -> Tensor:
    vector = as_tensor(values, name).to(like.device, torch.float32, copy=True)
    if vector.ndim != 1 or vector.shape != like.shape or not vector.isfinite().all():
        raise InputError(f"{name} (shape {tuple(vector.shape)}) must hold one finite value per class.")
    return vector
