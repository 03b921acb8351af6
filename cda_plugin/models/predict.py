"""Run a model once over some rows, and keep only its logits."""

import math
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm

from .._core.errors import InputError
from .._core.heap import reusing_memory
from .._core.process import in_turn
from .._core.tensors import ArrayLike
from ..data.batches import Batch, Batching, Reader
from ..data.loaders import Loader
from ..data.split import Split
from ..task import HeldOut, LabelMap, Labels, Predictions, Task, match
from ..task.amounts import named_as_counted
from .adapter import Forward, Inputs, inputs_for, logits_for
from .classifier import Classifier
from .pacing import Pacer, usual_size
from .probing import evaluating

_VALUES_TO_READ, _MIB_FOR_A_BATCH = 10_000_000, 512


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
    class_counts: ArrayLike = None,
) -> Predictions:
    """The one way from a model to `Predictions`.

    `task` is None for a loader, whose classes are only seen as it runs. They are then matched here.
    """
    logits, raw, row_ids = forward_pass(classifier, rows, batching)
    names = rows.class_names if isinstance(rows, Split) else rows.class_names(raw)
    stated = task or named_as_counted(classifier.task_of(logits.shape[1]), class_counts, names)
    by_name = names and (isinstance(rows, Split) or rows.goes_by(names, stated))
    labels = Labels.of(raw, names if by_name else None, stated.classes)
    task = task or match(stated, [labels], label_map, multi_label)
    return Predictions(logits, labels.in_task(task), task, rows.origin, row_ids, classifier.fingerprint)


class Timed(NamedTuple):
    """A model's predictions, and how fast it made them."""

    classifier: Classifier
    predictions: HeldOut[Predictions]
    images_per_second: float

    @classmethod
    def of(cls, classifier: Classifier, rows: HeldOut[Split], batching: Batching) -> "Timed":
        start = time.perf_counter()
        found = rows.map(lambda split: predict(classifier, split, rows.task, batching))
        return cls(classifier, found, sum(len(part.labels) for part in found.parts) / (time.perf_counter() - start))


def forward_pass(
    classifier: Classifier, rows: Split | Loader, batching: Batching, forward: Forward | None = None
) -> Outputs:
    """The logits, or what `forward` makes of each batch. Each process runs a share, and all get every row."""
    batches = forward_batches(classifier, rows, batching, forward)
    own = ((values, batch.labels, batch.row_ids) for values, batch in batches)
    parts = list(in_turn(own, batching.process))
    if not parts:
        raise InputError(f"There are no rows in {rows.origin}. Pass some held-out examples.")
    values, labels, row_ids = zip(*parts, strict=True)
    ids = list(chain(*row_ids))
    return Outputs(torch.cat(values), list(chain(*labels)), torch.tensor(ids) if ids else None)


def forward_batches(
    classifier: Classifier,
    rows: Split | Loader,
    batching: Batching,
    forward: Forward | None = None,
    tolerant: bool = False,
) -> Iterator[tuple[Any, Batch]]:
    """The one engine: this process's batches, each with its outputs. A batch without inputs has None."""
    total = None if isinstance(rows, Loader) or rows.streamed else -(-len(rows) // batching.process.world_size)
    batches: Iterable[Batch]
    if isinstance(rows, Loader):
        batches, size = rows, batching.batch_size or sys.maxsize  # as they come, until a smaller size proves faster
    else:
        reader = Reader(rows, classifier.library, batching.batch_size or _rows_to_read(classifier, batching), tolerant)
        batches, size = reader.batches(batching), usual_size(batching)

    def placed(inputs: Inputs) -> Inputs:
        inputs = inputs_for(classifier.model, inputs)  # a GPU changes their memory format far faster than a CPU
        return inputs if isinstance(rows, Loader) else classifier.library.normalized(inputs)

    pacer = Pacer(forward or partial(logits_for, classifier.model), batching, size, total or math.inf)
    quiet: dict[str, Any] = {} if batching.process.is_main else {"disable": True}
    bar = tqdm(None, rows.name, total, leave=False, unit="image", **quiet)
    with bar, closing(pacer), evaluating(classifier.model), reusing_memory(_MIB_FOR_A_BATCH):
        for batch in batches:
            values = None if batch.inputs is None else pacer(placed(batch.inputs))
            bar.update(0 if values is None else len(values))
            yield values, batch


def _rows_to_read(classifier: Classifier, batching: Batching) -> int:
    """As many as the largest batch that could pay: 64 images of 224 pixels on a CPU, and 128 on a GPU."""
    sample = classifier.library.sample_inputs()
    values = sum(part[0].numel() for part in (sample.values() if isinstance(sample, Mapping) else [sample]))
    budget = _VALUES_TO_READ * (1 if batching.process.device.type == "cpu" else 2)
    return min(max(2 ** int(math.log2(budget / values)), 16), 512)
