"""The base of our `evaluate` modules, which call the functions in `cda_plugin.metrics`."""

import inspect
import io
from difflib import get_close_matches
from typing import Any, ClassVar

import datasets
import evaluate
import numpy as np
import pandas as pd

from .. import metrics
from .._core.errors import InputError, check_choice, listed
from .._core.tensors import ArrayLike, as_tensor, working_dtype
from ..task.arrays import column_names, given_labels, in_order

_INPUTS = """
Args:
    predictions: Probabilities of shape (rows, classes), or logits with `from_logits=True`.
    references: Class ids, or multi-hot rows for a multi-label model.
    Other keywords go to the function of the same name in `cda_plugin.metrics`.
"""
# As the Hub's own f1 and roc_auc name them.
_CONFIGS: dict[str, dict[str, Any]] = {"multilabel": {"multi_label": True}, "multiclass": {"multi_label": False}}


class Metric(evaluate.Metric):
    """Stores each batch as one binary value, since Arrow's round trip of number lists is the slow part."""

    function: ClassVar[str]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # On disk, a second live instance would wait for the first one's lock.
        super().__init__(*args, **kwargs | {"keep_in_memory": kwargs.get("num_process", 1) == 1})
        self._columns: tuple[str, ...] | None = None
        self._defaults = _CONFIGS.get(self.config_name, {}) | self._options(kwargs)

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description=inspect.getdoc(getattr(metrics, self.function)),
            citation="",
            inputs_description=_INPUTS,
            features=datasets.Features(
                {name: datasets.Value("large_binary") for name in ("predictions", "references")}
            ),
        )

    def add_batch(self, *, predictions: ArrayLike = None, references: ArrayLike = None, **kwargs: Any) -> None:
        """Add rows of predictions and references."""
        scores = _as_array(in_order(predictions, None, "predictions"), "predictions")
        columns = column_names(predictions)
        earlier = None if self.writer is None else self._columns  # each compute ends its writer
        if columns and earlier and columns != earlier:
            raise InputError(
                f"predictions has the columns {listed(columns)}, but an earlier batch had {listed(earlier)}. "
                "Use one order for all batches."
            )
        self._columns = columns or earlier
        if scores.ndim == 2:
            references = given_labels(references, scores.shape[1], self._columns, None)
        labels = _as_array(references, "references")
        if scores.shape[:1] != labels.shape[:1]:
            raise InputError(
                f"predictions has shape {scores.shape} but references {labels.shape}. Pass one label per row."
            )
        super().add_batch(predictions=[_packed(scores)], references=[_packed(labels)], **kwargs)

    def add(self, *, prediction: ArrayLike = None, reference: ArrayLike = None, **kwargs: Any) -> None:
        """Add one row. `evaluate.combine` passes it under the plural names."""
        scores = _as_array(kwargs.pop("predictions", prediction), "prediction")
        labels = _as_array(kwargs.pop("references", reference), "reference")
        self.add_batch(predictions=scores.reshape(1, -1), references=labels[None], **kwargs)

    def _options(self, keywords: dict[str, Any]) -> dict[str, Any]:
        """Those of the keywords that are meant for this metric."""
        if keywords.get("sample_weight") is not None:
            raise InputError("These metrics take no sample_weight. Pass target_prior to weigh the classes.")
        own = inspect.signature(getattr(metrics, self.function)).parameters.keys() - {"rows"}
        accepted = own | {"from_logits", "multi_label", "target_prior"}
        # `combine` sends every keyword to every metric, so only a near miss can be taken for a mistake.
        for name in keywords.keys() - accepted:
            if get_close_matches(name, accepted, cutoff=0.8):
                check_choice("option", name, accepted)
        return {name: keywords[name] for name in accepted & keywords.keys()}

    def _finalize(self) -> None:
        if self.keep_in_memory and self.buf_writer is None:
            raise InputError("There are no rows, since each compute uses up those before it. Add some.")
        super()._finalize()

    def _compute(self, predictions: list[bytes], references: list[bytes], **keywords: Any) -> dict[str, float]:
        options, scores = self._defaults | self._options(keywords), _joined(predictions, "predictions")
        kind = "logits" if options.pop("from_logits", False) else "probs"
        options[kind] = scores if self._columns is None else pd.DataFrame(scores, columns=self._columns)
        result = getattr(metrics, self.function)(labels=_joined(references, "references"), **options)
        return result if isinstance(result, dict) else {self.function: result}


def _as_array(values: ArrayLike, argument: str) -> np.ndarray:
    tensor = as_tensor(values, argument).cpu()
    return (tensor.to(working_dtype(tensor)) if tensor.is_floating_point() else tensor).numpy()


def _packed(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def _joined(batches: list[bytes], argument: str) -> np.ndarray:
    arrays = [array for batch in batches if (array := np.load(io.BytesIO(batch))).size]
    if len(shapes := {array.shape[1:] for array in arrays}) > 1:
        raise InputError(f"{argument} came with rows of the shapes {sorted(shapes)}. Use one for all batches.")
    return np.concatenate(arrays) if arrays else np.empty(0)
