"""Logits and labels from whatever a user passes as held-out data."""

from collections.abc import Mapping
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from ..calibration.fit import check_options
from ..calibration.priors import Prior
from ..counts import class_names_of, column_values
from ..data.labels import LabelCodec
from ..errors import InputError, check_choice, listed
from .adapter import Adapter, logits_for
from .folding import evaluating
from .inference import inputs_and_labels, predict_batches, predict_images


def check_fit(
    class_counts: Tensor | None, method: str, target_prior: Prior, options: Mapping[str, Any]
) -> None:
    """Refuse what can be refused before the model has run."""
    for name in options:
        check_choice("option", name, ["gamma", "center"])
    prior = target_prior if isinstance(target_prior, str) else None
    check_options(
        2 if class_counts is None else len(class_counts),
        False,
        class_counts,
        method,
        prior,
        options.get("gamma", 0),
    )


def output_width(adapter: Adapter) -> int:
    with evaluating(adapter.model):
        return logits_for(adapter.model, adapter.sample_inputs()).shape[1]


def held_out_logits(
    model: nn.Module,
    adapter: Adapter | None,
    data: Any,
    batch_size: int,
    image_column: str | None = None,
    label_column: str | None = None,
) -> tuple[Tensor, Tensor, list[str] | None]:
    """Raw logits, labels in the model's order, and the class names if the data has any."""
    if isinstance(data, Mapping):
        raise InputError(f"data has the splits {listed(data)}. Pass one that the model was not trained on.")
    if not hasattr(data, "select_columns"):
        batches = _loader(data, batch_size) if _holds_single_rows(data, label_column) else data
        return *predict_batches(model, batches, label_column), None

    from ..data.examples import Examples, codec_for

    model_names = adapter.label_names() if adapter else None
    transformed = getattr(data, "format", {}).get("type") == "custom"
    features = data.features or {}
    if transformed or ("pixel_values" in features and not hasattr(features["pixel_values"], "decode")):
        # The rows hold model inputs already, as those given to the Trainer do.
        rows = _loader(data if transformed else data.with_format("torch"), batch_size)
        logits, labels = predict_batches(model, rows, label_column)
        codec = LabelCodec(logits.shape[1], model_names, _names_behind(labels, data, label_column))
        return logits, codec.encode(labels.tolist()), codec.names
    if adapter is None:
        raise InputError(
            "A plain module has no preprocessing for these images. Pass a DataLoader of tensors."
        )
    examples = Examples.of(data, "data", image_column, label_column)
    codec = codec_for([examples], output_width(adapter), model_names)
    if not examples.streamed:
        examples.labels(codec)  # a wrong label is refused before the slow part
    logits, raw_labels = predict_images(adapter, examples, batch_size)
    return logits, examples.labels(codec, raw_labels), codec.names


def _holds_single_rows(data: Any, label_column: str | None) -> bool:
    """A list may hold rows, as the Trainer allows, or batches. A row has one image, or one class id."""
    if not isinstance(data, list | tuple) or not data:
        return isinstance(data, torch.utils.data.Dataset)
    inputs, labels = inputs_and_labels(data[0], label_column)
    return getattr(inputs, "ndim", None) == 3 or torch.as_tensor(labels).ndim == 0


def _names_behind(labels: Tensor, dataset: Any, label_column: str | None) -> list[str] | None:
    """The data set's class names, unless a transform has put the labels in the model's terms already."""
    for column, feature in dataset.features.items():
        names = class_names_of(feature)
        if names and label_column in (None, column) and column_values(dataset, column) == labels.tolist():
            return names
    return None


def _loader(rows: Any, batch_size: int) -> torch.utils.data.DataLoader[Any]:
    def without_images(batch: list[Any]) -> Any:
        """A transform usually leaves the decoded image beside its tensor, and images cannot be stacked."""
        if isinstance(batch[0], Mapping):
            batch = [
                {
                    key: torch.as_tensor(value)
                    for key, value in row.items()
                    if not isinstance(value, Image | str)
                }
                for row in batch
            ]
        return torch.utils.data.default_collate(batch)

    return torch.utils.data.DataLoader(
        rows, batch_size, collate_fn=without_images, generator=torch.Generator()
    )
