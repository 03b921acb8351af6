"""Run a model once over some rows, and keep only its logits."""

from collections.abc import Callable
from functools import partial
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm

from .._core.errors import InputError
from .._core.tensors import working_dtype
from ..data.batches import Batching, image_batches
from ..data.loaders import Loader
from ..data.split import Split
from ..task import LabelMap, Labels, Predictions, Task, match
from .adapter import Inputs, logits_for
from .classifier import Classifier
from .probing import evaluating


class Outputs(NamedTuple):
    values: Tensor
    labels: list[Any]
    """As the data has them."""
    row_ids: Tensor | None


def predict(
    classifier: Classifier,
    rows: Split | Loader,
    task: Task | None,
    batching: Batching,
    label_map: LabelMap | None = None,
    multi_label: bool | None = None,
) -> Predictions:
    """The one way from a model to `Predictions`.

    `task` is None for a loader, whose classes are only seen as it runs. They are then matched here.
    """
    logits, raw, row_ids = forward_pass(classifier, rows, batching)
    stated = task or classifier.task_of(logits.shape[1])
    names = rows.class_names if isinstance(rows, Split) else rows.class_names(raw, stated)
    labels = Labels.of(raw, names, stated.classes)
    task = task or match(stated, [labels], label_map, multi_label)
    return Predictions(logits, labels.in_task(task), task, rows.origin, row_ids, classifier.fingerprint)


def forward_pass(
    classifier: Classifier, rows: Split | Loader, batching: Batching, forward: Callable[[Inputs], Tensor] | None = None
) -> Outputs:
    """The logits, or what `forward` makes of each batch. Each process runs a share, and all get every row."""
    forward = forward or partial(logits_for, classifier.model)
    batches, total = (
        (rows, None) if isinstance(rows, Loader) else image_batches(rows, classifier.library.preprocess, batching)
    )
    quiet: dict[str, Any] = {} if batching.process.is_main else {"disable": True}
    with evaluating(classifier.model):
        parts = [
            (_kept(forward(batch.inputs)), batch.labels, batch.row_ids)
            for batch in tqdm(batches, rows.name, total, leave=False, unit="batch", **quiet)
        ]
    if batching.process.world_size > 1:
        from accelerate.utils import gather_object

        parts = [part for part in chain.from_iterable(zip_longest(*gather_object([parts]))) if part]
    if not parts:
        raise InputError(f"There are no rows in {rows.origin}. Pass some held-out examples.")
    values, labels, row_ids = zip(*parts, strict=True)
    ids = list(chain(*row_ids))
    return Outputs(torch.cat(values), list(chain(*labels)), torch.tensor(ids) if ids else None)


def _kept(outputs: Tensor) -> Tensor:
    # A copy, since a view would keep a whole batch of activations alive.
    return outputs.to("cpu", working_dtype(outputs) if outputs.is_floating_point() else None, copy=True)
