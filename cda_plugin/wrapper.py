"""Calibrate any classifier by wrapping it."""

import copy
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ._core.errors import InputError, check_choice, warn
from ._core.files import staged_folder
from ._core.probabilities import check_not_probabilities
from ._core.process import Process
from ._core.tensors import ArrayLike
from .calibration import Calibration
from .calibration.cross_fitting import cross_fitted
from .calibration.deciding import Levels, fit_rules
from .calibration.fit import FitOptions, fit_with_weights
from .calibration.repeats import grouped
from .data.batches import Batching
from .data.loaders import Loader, rows_of
from .decisions import Rule
from .export.card import Card
from .export.folder import Export, ModelSource, export
from .export.preprocessing import Transformed
from .losses import label_smoothing_loss, multi_label_bce_loss
from .losses.base import ItemCount, logits_of
from .models.adapter import MULTI_LABEL, call, unsqueezed
from .models.classifier import Classifier
from .models.credit import credit_for
from .models.loading import unwrapped
from .models.outputs import ClassifierOutput, with_logits
from .models.predict import predict
from .task import LabelMap, Predictions, match
from .task.amounts import named_as_counted
from .task.doubts import check_matching
from .task.priors import Prior


class CDATemperatureWrapper(nn.Module):
    """A classifier whose logits are calibrated. It shares the model's parameters, and never changes them.

    Args:
        model: A timm model, a transformers model, or any module that returns logits.
        class_counts: Training examples per class, if known: in the model's order, or by id or name.
        calibration: One fitted elsewhere. Until there is one, no logit changes.
        image_processor: For a transformers model whose own cannot be found by its name.
    """

    calibration: Calibration | None
    class_counts: ArrayLike
    image_processor: Any
    _fitted_on = Transformed()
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
            raise InputError(f"model is {model!r:.60}. Pass a loaded model, or use from_pretrained for an export.")
        if isinstance(model, CDATemperatureWrapper):
            calibration, image_processor = (calibration or model.calibration, image_processor or model.image_processor)
            class_counts, model = model.class_counts if class_counts is None else class_counts, model.model
        self.model: nn.Module = model
        self.class_counts, self.image_processor = class_counts, image_processor
        self.register_module("calibration", None)
        if calibration is not None:
            self._classifier().agreed_task(calibration.task)
            self._use(calibration)
        self.training = model.training
        self.register_state_dict_post_hook(_make_contiguous)

    def _classifier(self) -> Classifier:
        return Classifier.of(self.model, self.image_processor)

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
        from transformers import PretrainedConfig

        return PretrainedConfig()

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
            squeezed = logits.ndim < 2 and self.calibration.num_classes == 1
            logits = self.calibration(logits[..., None])[..., 0] if squeezed else self.calibration(logits)
        if (pixel_values is not None or labels is not None) and not hasattr(output, "logits"):
            output = ClassifierOutput(logits=logits)
        elif self.calibration is not None:
            output = with_logits(output, logits)
        if labels is None:
            return output
        stated, rows = self._stated_multi_label(), unsqueezed(logits, len(labels))
        if rows.shape[1] == 1 or (labels.shape == rows.shape if stated is None else stated):
            loss = multi_label_bce_loss(rows, labels, num_items_in_batch=num_items_in_batch)
        else:
            loss = label_smoothing_loss(rows, labels, None, num_items_in_batch=num_items_in_batch)
        fields = output if isinstance(output, Mapping) else {"logits": logits}
        return (type(output) if hasattr(output, "loss") else ClassifierOutput)(**{"loss": loss, **fields})

    def _stated_multi_label(self) -> bool | None:
        config = vars(self).get("config") or getattr(unwrapped(self.model), "config", None)
        problem_type = getattr(config, "problem_type", None)
        return None if problem_type is None else problem_type == MULTI_LABEL

    def fit(
        self,
        data: Any,
        method: str = "auto",
        target_prior: Prior = None,
        *,
        multi_label: bool | None = None,
        label_map: LabelMap | None = None,
        decisions: bool = False,
        batch_size: int | None = None,
        workers: int | None = None,
        channels_last: bool | None = None,
        image_column: str | None = None,
        label_column: str | None = None,
        **options: Any,
    ) -> "CDATemperatureWrapper":
        """Run the uncalibrated model once over held-out data, and fit a calibration in place of any earlier one.

        Args:
            data: A DataLoader of tuples or dicts with the model's class ids, or a `datasets` split of images,
                which get the model's own preprocessing and have their classes matched to its by name.
            method, target_prior, options: As in `fit_calibration`.
            multi_label: By default, from the model's `problem_type`, or else from the labels.
            label_map: From the data's name for a class to the model's name or id, where they differ.
            decisions: Also fit the `rules`, on cross-fitted rows. The options `coverage`, `precision` and
                `confidence` imply it.
            batch_size, channels_last: By default, whatever proves fastest on the first batches.
            workers: Processes that decode images. The default is safe in a script without a main guard.
        """
        for name in options:
            check_choice("option", name, ["gamma", "center", *asdict(Levels())])
        asked = {name: options.pop(name) for name in asdict(Levels()) if name in options}
        levels = Levels(**asked) if asked or decisions else None
        settings = FitOptions(self.class_counts, method, target_prior, **options)
        classifier, rows = self._classifier(), rows_of(data, batch_size or 64, image_column, label_column)
        multi_label = self._stated_multi_label() if multi_label is None else multi_label
        device = next((weight.device for weight in self.model.parameters() if not weight.is_meta), "cpu")
        batching, task = Batching(batch_size, workers, Process(device=torch.device(device)), channels_last), None
        if not isinstance(rows, Loader):  # whatever is wrong is refused before the slow part
            labels = rows.known_labels(classifier.task.classes)
            stated = named_as_counted(classifier.task, self.class_counts, labels.names)
            task = match(stated, [labels], label_map, multi_label)
            labels.in_task(task)
            settings = settings.for_task(task)
        predictions = predict(classifier, rows, task, batching, label_map, multi_label, self.class_counts)
        self._fit_to(predictions, settings.for_task(predictions.task), levels, hasattr(data, "select_columns"))
        self._fitted_on = Transformed.of(rows) if isinstance(rows, Loader) else Transformed()
        return self

    def _fit_to(
        self, predictions: Predictions, settings: FitOptions, levels: Levels | None, matched_for_user: bool
    ) -> None:
        """The part of `fit` whose outcome depends on the weights."""
        predictions, advice = grouped(predictions), "Wrap the model without its last softmax or sigmoid."
        check_not_probabilities(predictions.logits, "the model's output", predictions.task.multi_label, advice=advice)
        check_matching([predictions], stop=matched_for_user)
        calibration, weights = fit_with_weights(predictions, settings)
        if levels is not None:
            unseen = cross_fitted(predictions, settings, weights)
            calibration = calibration.with_rules(*fit_rules(calibration, unseen, predictions, levels))
        self._use(calibration)

    @property
    def rules(self) -> Mapping[str, Rule]:
        """The decision rules by name, to call on the wrapper's logits. A new fit or a new prior drops them."""
        return {} if self.calibration is None else self.calibration.rules

    def with_prior(self, prior: Prior) -> "CDATemperatureWrapper":
        """A wrapper of the same model, aimed at other class shares. Its `rules` must be fitted again."""
        twin = copy.copy(self)
        twin._modules = dict(self._modules)
        return twin._use(self._fitted().with_prior(prior))

    def _use(self, calibration: Calibration) -> "CDATemperatureWrapper":
        weight = next(self.model.parameters(), None)
        self.calibration = calibration if weight is None or weight.is_meta else calibration.to(weight.device)
        return self

    def _fitted(self) -> Calibration:
        if self.calibration is None:
            raise InputError("This wrapper is not fitted. Call fit(held_out_data) first, or pass calibration=.")
        return self.calibration

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        if self.calibration is None and (stored := state_dict.get(f"{prefix}calibration.temperature")) is not None:
            self._use(Calibration(stored))
        super()._load_from_state_dict(state_dict, prefix, *args)

    def save_pretrained(self, save_directory: str | Path, *, repo_id: str | None = None) -> Export:
        """Write a model, with its card, that timm or transformers loads without this package.

        The folder must be new or empty. The result says whether the calibration could be folded.
        """
        classifier, calibration = self._classifier(), self._fitted()
        if classifier.has_changed_since(calibration.fingerprint):
            warn("The model's weights have changed since the calibration was fitted. Fit it again, then save.")
        with staged_folder(Path(save_directory)) as folder:
            written = export(classifier, calibration, folder, Card(credit_for(classifier.adapter), repo_id))
        self._fitted_on.warn_if_unlike(classifier.adapter)
        if written.placement == "beside":
            warn(f"The calibration is saved beside the weights, because {written.reason}. Use from_pretrained.")
        return replace(written, path=Path(save_directory))

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool | None = None,
        revision: str | None = None,
        create_pr: bool = False,
        token: str | None = None,
        commit_message: str | None = None,
    ) -> str:
        """Upload what `save_pretrained` writes, in one commit, and return the commit's URL.

        A new repo is private unless `private=False`. With `private=True`, one that is public stops the push.
        """
        from .export.hub import Destination

        self._fitted()
        destination = Destination(repo_id, private, revision, create_pr, token, commit_message).checked()
        with tempfile.TemporaryDirectory() as scratch:
            written = self.save_pretrained(Path(scratch) / "model", repo_id=destination.repo_id)
            return destination.push(written.path, retry="Call push_to_hub again; the wrapper is unchanged.")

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
        classifier, calibration = ModelSource(source, revision, token=token).load(model)
        if calibration is None:
            raise InputError(
                f"{source} has no calibration.json. Load an uncalibrated model with its own library and wrap it."
            )
        return cls(classifier.model, calibration.class_counts, calibration=calibration)


def _make_contiguous(_: nn.Module, state_dict: dict[str, Any], prefix: str, __: Any) -> None:
    """The Trainer saves state dicts with safetensors, which refuses channels_last weights."""
    for name, value in state_dict.items():
        if name.startswith(prefix) and isinstance(value, Tensor) and not value.is_contiguous():
            state_dict[name] = value.contiguous()
