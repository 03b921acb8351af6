"""Calibrate any classifier by wrapping it."""

import copy
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ..calibration import Calibration, fit_calibration
from ..calibration.priors import Prior
from ..counts import checked_counts
from ..data.labels import LabelCodec
from ..errors import CalibrationWarning, InputError
from ..files import staged_folder
from ..losses import label_smoothing_loss, multi_label_bce_loss
from ..losses.base import ItemCount, logits_of
from ..tensors import ArrayLike
from .adapter import MULTI_LABEL, call
from .export import Export, read_export, write_export
from .held_out import check_fit, held_out_logits
from .loading import Credit, adapter_for, credit_for, local_folder, unwrapped
from .outputs import ClassifierOutput, with_logits


class CDATemperatureWrapper(nn.Module):
    """A classifier whose logits are calibrated. It shares the model's parameters, and never changes them.

    Args:
        model: A timm model, a transformers model, or any module that returns logits.
        class_counts: Training examples per class, if known.
        calibration: One fitted elsewhere. Until there is one, no logit changes.
        image_processor: For a transformers model whose own cannot be found by its name.
    """

    calibration: Calibration | None
    image_processor: Any
    # The Trainer reads these.
    accepts_loss_kwargs = True
    _keys_to_ignore_on_save = None

    def __init__(
        self,
        model: nn.Module,
        class_counts: ArrayLike = None,
        *,
        calibration: Calibration | None = None,
        image_processor: Any = None,
    ) -> None:
        super().__init__()
        if not isinstance(model, nn.Module):
            raise InputError(
                f"model is {model!r:.60}. Pass a loaded model, or use from_pretrained for an export."
            )
        # What a model already had counts as part of it: a new fit builds on that.
        # It is kept in a list so that torch does not register it as a second submodule.
        self._inherited: list[Calibration] = []
        if isinstance(model, CDATemperatureWrapper):
            self._inherited = [model.calibration] if model.calibration else []
            image_processor, model = image_processor or model.image_processor, model.model
            if calibration and self._inherited:
                raise InputError(
                    "The model is calibrated already. Wrap wrapper.model to replace its calibration."
                )
        self.model: nn.Module = model
        self.register_module("calibration", calibration or next(iter(self._inherited), None))
        self.set_class_counts(class_counts)
        self.image_processor = image_processor
        self.label_names: list[str] | None = None
        self.training = model.training
        self.register_state_dict_post_hook(_make_contiguous)

    def set_class_counts(self, class_counts: ArrayLike) -> None:
        """Counts in the model's class order, or from `count_classes`, whose names are matched in `fit`."""
        self.class_counts = None if class_counts is None else checked_counts(class_counts)
        self._count_names = getattr(class_counts, "class_names", None)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            # Anything that computes logits would skip the calibration if it were forwarded.
            if name.startswith(("_", "forward")) or name == "model":
                raise
            return getattr(self.model, name)

    @cached_property
    def config(self) -> Any:
        """The model's config, or a blank one, since the Trainer needs one."""
        if hasattr(unwrapped(self.model), "config"):
            return unwrapped(self.model).config
        from transformers import PreTrainedConfig

        return PreTrainedConfig()

    def forward(
        self,
        *inputs: Any,
        pixel_values: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: ItemCount = None,
        **kwargs: Any,
    ) -> Any:
        """What the model returns, with calibrated logits.

        Called with `pixel_values=` or `labels=`, it returns an output with `.logits`; given labels, also with
        `.loss`, the cross-entropy (binary for a multi-label model) of the calibrated logits.
        """
        if pixel_values is None:
            output = self.model(*inputs, **kwargs)
        else:
            output = call(self.model, {"pixel_values": pixel_values, **kwargs})
        logits = logits_of(output)
        if self.calibration is not None:
            logits = self.calibration(logits)
        if (pixel_values is not None or labels is not None) and not hasattr(output, "logits"):
            output = ClassifierOutput(logits=logits)
        elif self.calibration is not None:
            output = with_logits(output, logits)
        if labels is None:
            return output
        if self._is_multi_label(logits, labels):
            loss = multi_label_bce_loss(logits, labels, num_items_in_batch=num_items_in_batch)
        else:
            loss = label_smoothing_loss(logits, labels, None, num_items_in_batch=num_items_in_batch)
        fields = output if isinstance(output, Mapping) else {"logits": logits}
        return (type(output) if hasattr(output, "loss") else ClassifierOutput)(**{"loss": loss, **fields})

    def _is_multi_label(self, logits: Tensor, labels: Tensor) -> bool:
        """As transformers decides: by `config.problem_type`, or else by whether the labels are rows."""
        config = vars(self).get("config") or getattr(unwrapped(self.model), "config", None)
        problem_type = getattr(config, "problem_type", None)
        by_type = labels.shape == logits.shape if problem_type is None else problem_type == MULTI_LABEL
        return by_type or logits.shape[1] == 1

    def fit(
        self,
        data: Any,
        method: str = "auto",
        target_prior: Prior = None,
        *,
        multi_label: bool | None = None,
        batch_size: int = 64,
        image_column: str | None = None,
        label_column: str | None = None,
        **options: Any,
    ) -> "CDATemperatureWrapper":
        """Run the model once over held-out data, and fit the calibration.

        Args:
            data: A DataLoader of tuples or dicts, or a `datasets` split of images, which get the model's own
                preprocessing and have their labels matched to its by name.
            method, target_prior, options: As in `fit_calibration`.
            multi_label: By default, from the model's `problem_type` or from multi-hot labels.
        """
        adapter = adapter_for(self.model, self.image_processor)
        check_fit(self.class_counts, method, target_prior, options)
        logits, labels, names = held_out_logits(
            self.model, adapter, data, batch_size, image_column, label_column
        )
        if multi_label is None:
            multi_label = self._is_multi_label(logits, labels)
        self.label_names = names or self.label_names
        for first in self._inherited:
            logits, options = first(logits), options | {"center": False}
        counts = self.class_counts
        if counts is not None and names and self._count_names and len(names) > 1:
            counts = counts[LabelCodec(len(names), names, self._count_names).model_ids.argsort()]
        return self.attach(
            fit_calibration(logits, labels, counts, method, target_prior, multi_label, **options)
        )

    def attach(self, calibration: Calibration) -> "CDATemperatureWrapper":
        """Use a calibration of the logits that this wrapper gave when it was made or loaded."""
        for first in self._inherited:
            calibration = first.then(calibration)
        return self._use(calibration)

    def with_prior(self, prior: Prior) -> "CDATemperatureWrapper":
        """A wrapper of the same model, aimed at other class shares."""
        twin = copy.copy(self)
        twin._modules = dict(self._modules)
        return twin._use(self._fitted().with_prior(prior))

    def _use(self, calibration: Calibration) -> "CDATemperatureWrapper":
        weight = next(self.model.parameters(), None)
        self.calibration = calibration if weight is None else calibration.to(weight.device)
        return self

    def _fitted(self) -> Calibration:
        if self.calibration is None:
            raise InputError(
                "This wrapper is not fitted. Call fit(held_out_data) first, or pass calibration=."
            )
        return self.calibration

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        if (
            self.calibration is None
            and (stored := state_dict.get(f"{prefix}calibration.temperature")) is not None
        ):
            self._use(Calibration(stored))
        super()._load_from_state_dict(state_dict, prefix, *args)

    def write(self, folder: Path) -> Export:
        """The weights, config, preprocessing and `calibration.json`, into an empty folder."""
        return write_export(folder, self.model, self._fitted(), self.image_processor, self.label_names)

    def credit(self) -> Credit:
        return credit_for(adapter_for(self.model))

    def save_pretrained(self, save_directory: str | Path, *, repo_id: str | None = None) -> Export:
        """Write a model, with its card, that timm or transformers loads without this package.

        The folder must be new or empty. The result says whether the calibration could be folded.
        """
        from .card import model_card

        calibration = self._fitted()
        with staged_folder(Path(save_directory)) as folder:
            export = self.write(folder)
            model_card(export, calibration, self.credit(), repo_id).save(folder / "README.md")
        if export.placement == "beside":
            message = (
                f"The calibration is saved beside the weights, because {export.reason}. Use from_pretrained."
            )
            warnings.warn(message, CalibrationWarning, stacklevel=2)
        return replace(export, path=Path(save_directory))

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool = True,
        revision: str | None = None,
        create_pr: bool = False,
        token: str | None = None,
    ) -> str:
        """Upload what `save_pretrained` writes, in one commit, and return the commit's URL."""
        from .hub import Destination

        self._fitted()
        destination = Destination(repo_id, private, revision, create_pr, token).checked()
        with tempfile.TemporaryDirectory() as scratch:
            export = self.save_pretrained(Path(scratch) / "model", repo_id=destination.repo_id)
            return destination.push(export.path, retry="Call push_to_hub again; the wrapper is unchanged.")

    @classmethod
    def from_pretrained(
        cls,
        source: str | Path,
        model: nn.Module | None = None,
        *,
        revision: str | None = None,
        token: str | None = None,
    ) -> "CDATemperatureWrapper":
        """Load an export from a folder or the Hub. Pass the uncalibrated `model` if it was a plain module.

        `wrapper.model` is the uncalibrated model again, so the calibration applies exactly once.
        """
        model, calibration = read_export(local_folder(source, revision, token), model)
        return cls(cls(model, calibration=calibration), calibration.class_counts)


def _make_contiguous(_: nn.Module, state_dict: dict[str, Any], prefix: str, __: Any) -> None:
    """The Trainer saves state dicts with safetensors, which refuses channels_last weights."""
    for name, value in state_dict.items():
        if name.startswith(prefix) and isinstance(value, Tensor) and not value.is_contiguous():
            state_dict[name] = value.contiguous()
