"""The one affine map that every method fits."""

import dataclasses
import json
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .._core import products
from .._core.errors import InputError, explained
from .._core.kernels import chunk_size, joined
from .._core.masks import centred, masks_in
from .._core.probabilities import BEYOND_LUCK_ROWS, check_not_probabilities
from .._core.tensors import ArrayLike, as_tensor, without_autocast, working_dtype
from ..decisions import RULES, Rule
from ..task import Task
from ..task.arrays import in_order
from ..task.priors import Prior, checked_prior, prior_logits
from .stored import ADVICE, read_stored, write_stored

_MAP = ("temperature", "bias", "mixing", "basis", "diagonal")
_ARRAYS = (*_MAP, "prior", "class_counts", "label_counts", "fitted_rows")
_SETTINGS = ("method", "center", "prior_source", "fingerprint")
_ROWS_TO_MULTIPLY = 512
"""Enough to pay for reading a large matrix."""


class Calibration(nn.Module):
    """The frozen map `x / temperature + x @ mixing.T + bias`, where `x` is the raw logits, centred.

    Call it on logits to get calibrated logits, in at least float32.

    Attributes:
        temperature: One value per class, from the per-class map.
        bias: One value per class, for the whole map.
        mixing: (K, K), what each logit says of the other classes; or None.
        basis, diagonal: With thousands of classes, `mixing` and `basis` are (K, rank), and the matrix is
            `mixing @ basis.T + diag(diagonal)`. Otherwise None.
        task: The classes that it was fitted for.
        prior: The class shares (multi-label: positive rates) that the probabilities are meant for.
        prior_source: Where `prior` came from: "calibration", "held-out", "uniform", "given" or "estimated".
        class_counts: The training counts, if they were known.
        label_counts: The calibration rows of each class.
        fitted_rows: A hash of each of those rows, if they were known.
        fingerprint: A hash of the uncalibrated weights, if they were known.
        rules: Its decision rules by name: "shortlist", "acceptance" or "tags". A changed map has none.

    >>> Calibration(temperature=[2.0, 2.0], bias=[0.0, 1.0])([[3.0, -1.0]]).tolist()
    [[1.0, 0.0]]
    """

    temperature: Tensor
    bias: Tensor
    mixing: Tensor | None
    basis: Tensor | None
    diagonal: Tensor | None
    prior: Tensor | None
    class_counts: Tensor | None
    label_counts: Tensor | None
    fitted_rows: Tensor | None

    def __init__(
        self,
        temperature: ArrayLike,
        bias: ArrayLike = None,
        *,
        mixing: ArrayLike = None,
        basis: ArrayLike = None,
        diagonal: ArrayLike = None,
        method: str = "custom",
        center: bool = True,
        multi_label: bool = False,
        task: Task | None = None,
        prior: ArrayLike = None,
        prior_source: str = "calibration",
        class_counts: ArrayLike = None,
        label_counts: ArrayLike = None,
        fitted_rows: Tensor | None = None,
        fingerprint: str | None = None,
        rules: Iterable[Rule] = (),
    ) -> None:
        super().__init__()
        temperature = as_tensor(temperature, "temperature")
        self.task = task or Task.of(temperature.numel(), multi_label=bool(multi_label))
        self.method, self.prior_source, self.fingerprint = method, prior_source, fingerprint
        self.center = bool(center) and not self.multi_label
        bias = torch.zeros_like(temperature) if bias is None else bias
        if (basis is None) != (diagonal is None) or (basis is not None and mixing is None):
            raise InputError("basis and diagonal are parts of a matrix. Pass both, with mixing, or neither.")
        rank = (self.num_classes,) if basis is None else as_tensor(basis, "basis").shape[-1:]
        arrays = temperature, bias, mixing, basis, diagonal, prior, class_counts, label_counts
        for name, values in zip(_ARRAYS, arrays, strict=False):
            shape = (self.num_classes, *rank) if name in ("mixing", "basis") else (self.num_classes,)
            self.register_buffer(name, None if values is None else _checked(values, name, shape, temperature))
        if not (self.temperature > 0).all():
            raise InputError(f"temperature holds {self.temperature.min().item()}. Pass positive values.")
        self.rules = {rule.name: self._checked_rule(rule) for rule in rules}
        self.register_buffer("fitted_rows", None if fitted_rows is None else fitted_rows.to(temperature.device))

    def _checked_rule(self, rule: Rule) -> Rule:
        names = self.task.names if self.task.named else rule.names
        reordered = rule.names != names and self.task.has_in_another_order(rule.names or ())
        if reordered or (tuple(rule.thresholds.shape), rule.multi_label) != ((self.num_classes,), self.multi_label):
            raise InputError(f"The {rule.name} rule was fitted for other outputs. Fit it on this calibration's logits.")
        return rule if rule.names == names else dataclasses.replace(rule, names=names)

    def __setattr__(self, name: str, value: Any) -> None:
        built = "fitted_rows" in vars(self).get("_buffers", ()) and not hasattr(self, "_is_replica")
        if built and name in (*_ARRAYS, *_SETTINGS, "task", "rules"):
            raise AttributeError(f"A Calibration is frozen. Make another with replace({name}=...).")
        super().__setattr__(name, value)

    @property
    def num_classes(self) -> int:
        return len(self.task.names)

    @property
    def multi_label(self) -> bool:
        return bool(self.task.multi_label)

    @property
    def class_names(self) -> list[str] | None:
        return list(self.task.names) if self.task.named else None

    def forward(self, logits: ArrayLike) -> Tensor:
        if not isinstance(logits, Tensor):
            logits = in_order(logits, self.class_names, "logits")
            check_not_probabilities(logits, "logits", self.multi_label, BEYOND_LUCK_ROWS)
        if logits.shape[-1:] != self.temperature.shape:
            raise InputError(
                f"logits has shape {tuple(logits.shape)}, but there are {self.num_classes} classes. "
                "Pass logits from the model that this was fitted for."
            )
        # Many rows go in blocks, whose temporaries stay small. A compiled graph must not depend on their number.
        size = max(_ROWS_TO_MULTIPLY, chunk_size(logits.device) // self.num_classes)
        if torch.compiler.is_compiling() or logits.ndim != 2 or logits.shape[0] <= size:
            return self._mapped(logits)
        return joined(map(self._mapped, logits.split(size)), len(logits))

    def _mapped(self, logits: Tensor) -> Tensor:
        mapped = self.linear(logits.to(working_dtype(logits)))
        return mapped + self.bias.to(mapped.device)

    def linear(self, logits: Tensor) -> Tensor:
        """The map without its bias. A masked logit stays masked, and says nothing of other classes."""
        masks = masks_in(logits) if self.center or self.mixing is not None else None
        features = centred(logits, masks) if self.center else logits
        mapped = features / self.temperature.to(logits.device)
        if self.mixing is None:
            return mapped
        features = features if masks is None else features.masked_fill(masks, 0)
        with without_autocast(logits.device):
            if self.basis is not None and self.diagonal is not None:
                mapped = torch.addcmul(mapped, features, _like(logits, self.diagonal))
                features = products.linear(features, _like(logits, self.basis).T)
            return mapped + products.linear(features, _like(logits, self.mixing))

    def probabilities(self, logits: ArrayLike) -> Tensor:
        """The calibrated probabilities: a softmax, or a sigmoid for a multi-label calibration."""
        return self(logits).sigmoid() if self.multi_label else self(logits).softmax(-1)

    def with_prior(self, prior: Prior, *, source: str | None = None) -> "Calibration":
        """The same map aimed at other class shares: "uniform", or a share or count for each class.

        Under "uniform", a class with neither a training nor a calibration row keeps the share that it has.
        """
        target = checked_prior(prior, self.task)
        if isinstance(prior, str) and self.prior is not None and (rowless := self._rowless).any():
            target = checked_prior(target.where(~rowless, target.minimum(self.prior.cpu())), self.task)
        source = source or ("uniform" if isinstance(prior, str) else "given")
        return self.replace(bias=self.bias.cpu() + self.shift_to(target), prior=target, prior_source=source)

    @property
    def _rowless(self) -> Tensor:
        """The classes of a softmax that had neither a training nor a calibration row."""
        if self.multi_label or self.class_counts is None or self.label_counts is None:
            return torch.zeros(self.num_classes, dtype=torch.bool)
        return (self.class_counts + self.label_counts == 0).cpu()

    def shift_to(self, prior: Tensor) -> Tensor:
        """What aiming at these class shares adds to the calibrated logits, on the CPU."""
        if self.prior is None:
            raise InputError("This calibration has no prior to move from. Fit it, or build it with prior=.")
        new, old = (prior_logits(shares.cpu().double(), self.multi_label) for shares in (prior, self.prior))
        return new - old

    def with_rules(self, *rules: Rule) -> "Calibration":
        """The same map with these decision rules too, to be saved and exported with it."""
        return self.replace(rules=[*self.rules.values(), *rules])

    def replace(self, **changes: Any) -> "Calibration":
        """Another calibration. Thresholds belong to the probabilities they were fitted on, so a new map drops them."""
        rules = () if changes.keys() & {*_MAP, "center"} else self.rules.values()
        kept: dict[str, Any] = {name: getattr(self, name) for name in (*_ARRAYS, *_SETTINGS, "task")} | {"rules": rules}
        return Calibration(**kept | changes)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Its settings, which JSON can hold, and its arrays."""
        settings = {name: getattr(self, name) for name in (*_SETTINGS, "multi_label", "class_names")}
        settings["rules"] = {name: dict(rule.settings) for name, rule in self.rules.items()}
        thresholds = {f"{name}_thresholds": rule.thresholds for name, rule in self.rules.items()}
        return settings, dict(self.named_buffers(remove_duplicate=False)) | thresholds

    @classmethod
    def from_state(cls, settings: Mapping[str, Any], arrays: Mapping[str, Tensor]) -> "Calibration":
        with explained("This is not a saved calibration", ADVICE, also=(KeyError, TypeError)):
            task = Task.of(len(arrays["temperature"]), settings.get("class_names"), settings["multi_label"])
            known: dict[str, Any] = {name: settings[name] for name in _SETTINGS if name in settings}
            known |= {name: arrays[name] for name in _ARRAYS if name in arrays}
            rules = [
                RULES[name](arrays[f"{name}_thresholds"].cpu().clone(), aims, bool(task.multi_label))
                for name, aims in dict(settings.get("rules", {})).items()
            ]
            return cls(task=task, rules=rules, **known)

    def save(self, path: str | Path) -> None:
        """Write a JSON file, and its arrays beside it under the same name with .safetensors."""
        write_stored(Path(path), *self.state())

    @classmethod
    def load(cls, path: str | Path) -> "Calibration":
        """Read a `calibration.json`, or the one in a folder."""
        return cls.from_state(*read_stored(Path(path)))

    # Settings travel in state dicts as bytes, since safetensors stores nothing but tensors.
    def get_extra_state(self) -> Tensor:
        return torch.tensor(list(json.dumps(self.state()[0]).encode()), dtype=torch.uint8)

    def _save_to_state_dict(self, destination: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination |= {prefix + name: array for name, array in self.state()[1].items()}

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        """Take the stored map whole, whichever arrays it has."""
        arrays = {name.removeprefix(prefix): array for name, array in state_dict.items() if name.startswith(prefix)}
        if "_extra_state" not in arrays:
            return super()._load_from_state_dict(state_dict, prefix, *args)
        stored = Calibration.from_state(json.loads(bytes(arrays["_extra_state"].tolist())), arrays)
        vars(self).update({name: getattr(stored, name) for name in (*_SETTINGS, "task", "rules")})
        self._buffers.update(stored.to(self.bias.device)._buffers)
        return None

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Calibration":
        # Follow a model to its device, but not into half precision, which would change the map.
        return super()._apply(lambda array: array.to(fn(array).device), recurse)

    def extra_repr(self) -> str:
        low, high = self.temperature.aminmax()
        return f"method={self.method!r}, classes={self.num_classes}, temperature={low:.4g} to {high:.4g}"


def _like(logits: Tensor, array: Tensor) -> Tensor:
    return array.to(logits.device).to(logits.dtype)  # Apple's GPUs refuse both steps at once


def _checked(values: ArrayLike, name: str, shape: tuple[int, ...], like: Tensor) -> Tensor:
    array = as_tensor(values, name).to(dtype=torch.float32, copy=True, memory_format=torch.contiguous_format)
    if array.shape != shape or not all(map(math.isfinite, array.aminmax())):
        raise InputError(f"{name} has shape {tuple(array.shape)}. Pass finite values of shape {shape}.")
    return array.to(like.device)
