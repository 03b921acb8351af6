"""`predictions.npz`, and users' own files of scores, as `Predictions` in a model's class order."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._core.checks import checked_scores, score_matrix
from .._core.errors import InputError, listed
from .._core.probabilities import check_not_probabilities, sums_to_one
from .._core.tensors import as_tensor, working_dtype
from ..task import HeldOut, LabelMap, Labels, Predictions, Task, match
from ..task.amounts import checked_counts
from .score_columns import LOGIT_NAMES, PROBABILITY_NAMES, SCORE_NAMES, Columns
from .score_files import read_arrays
from .tables import LABEL_COLUMNS

FILE_NAME = "predictions.npz"
FORMAT_VERSION = 2


class _Part(NamedTuple):
    """The rows under one prefix, as the file has them."""

    scores: Tensor
    are_probs: bool
    labels: Any
    row_ids: Any


def write_predictions(path: Path, held_out: HeldOut[Predictions]) -> None:
    task = held_out.task
    arrays: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "fingerprint": held_out.scored.fingerprint,
        "multi_label": task.multi_label,
        "class_names": task.names if task.named else None,
        "class_counts": held_out.class_counts,
        "balanced": held_out.scored.balanced or None,
    }
    for prefix, rows in (("test", held_out.scored), ("val", held_out.calibration)):
        arrays |= {f"{prefix}_{name}": getattr(rows, name, None) for name in ("logits", "labels", "row_ids")}
    np.savez(path, **{name: values for name, values in arrays.items() if values is not None})


def read_predictions(
    path: Path, asked: Columns, model: Task | None = None, label_map: LabelMap | None = None
) -> HeldOut[Predictions]:
    """A file's rows, in the class order of the `model` that made them if that is given."""
    path = path / FILE_NAME if path.is_dir() else path  # a command's output folder
    arrays = read_arrays(path, asked, model)
    if arrays.get("format_version", 1) > FORMAT_VERSION:
        raise InputError(f"{path} has a newer format than this release reads. Upgrade cda_plugin.")
    whole, test, val = (_part(arrays, prefix, asked, path) for prefix in ("", "test_", "val_"))
    parts = [part for part in (whole or test, val) if part is not None]  # the first is scored
    if not parts:
        raise InputError(f"{path} holds {listed(arrays)}. Name the scores 'logits' or 'probs', with 'labels'.")
    if len({part.scores.shape[1] for part in parts}) > 1:
        raise InputError(f"The parts of {path} differ in their classes. Save them from one model.")

    columns = Task.of(parts[0].scores.shape[1], arrays.get("class_names"))
    task, order, label_map = _arranged(columns, model or columns, label_map, path)
    labels = [_labels(part.labels, arrays.get("label_names"), columns, label_map) for part in parts]
    sigmoids = parts[0].are_probs and labels[0].values.ndim == 2 and not sums_to_one(parts[0].scores)
    stated = bool(arrays["multi_label"]) if "multi_label" in arrays else sigmoids or None
    task = match(task, labels, label_map, stated if task.multi_label is None else None)

    origins = [f"the {role} rows of {path.name}" for role in ("test", "validation")] if parts[1:] else [path.name]
    fingerprint = str(arrays["fingerprint"]) if "fingerprint" in arrays else None
    scored, *calibration = (
        _predictions(part._replace(scores=part.scores[:, order]), own.in_task(task), task, origin, fingerprint)
        for part, own, origin in zip(parts, labels, origins, strict=True)
    )
    held_out = HeldOut(path.name, task, next(iter(calibration), None), scored)
    if "format_version" in arrays and "balanced" in arrays:
        held_out = held_out.map(partial(replace, balanced=True))
    if "class_counts" not in arrays:
        return held_out
    counts = checked_counts(arrays["class_counts"], task.classes)[order]
    return replace(held_out, class_counts=counts, counts_origin=path.name)


def _part(arrays: dict[str, Any], prefix: str, asked: Columns, path: Path) -> _Part | None:
    own = {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}
    usual = (*LABEL_COLUMNS, "targets", "references", "y")
    label_keys = [
        key for key in ((asked.label_column.lower(), "labels") if asked.label_column else usual) if key in own
    ]
    said = dict.fromkeys(LOGIT_NAMES, "logits") | dict.fromkeys(PROBABILITY_NAMES, "probs")
    kinds = {name: said.get(name, asked.scores) for name in SCORE_NAMES if name in own}
    if not kinds or not label_keys:
        return None
    name = next((name for name, kind in kinds.items() if kind and asked.scores in (None, kind)), None)
    if name is None and asked.scores:
        raise InputError(f"{path} calls its scores {listed(kinds)}, but --scores is {asked.scores}. Change one.")
    if name is None:
        raise InputError(f"{path} does not say what its scores are. Pass --scores logits or --scores probs.")
    values = as_tensor(own[name], name)
    values = score_matrix(values.reshape(len(values), -1) if values.ndim and values.numel() else values, name)
    return _Part(values.to(working_dtype(values)), kinds[name] == "probs", own[label_keys[0]], own.get("row_ids"))


def _arranged(
    columns: Task, model: Task, label_map: LabelMap | None, path: Path
) -> tuple[Task, Tensor | slice, LabelMap | None]:
    """The task, the file's column for each of its classes, and the label map if it is about the labels."""
    if model.classes != columns.classes:
        raise InputError(
            f"{path.name} has {columns.classes} classes but the model has {model.classes}. "
            "Use its own logits, or name their columns with --score-columns."
        )
    if not columns.named or columns.classes == 1:
        return model if model.named else replace(model, names=columns.names), slice(None), label_map
    about_labels = model.knows(columns.names) or set(map(str, (label_map or {}).values())) <= set(columns.names)
    task = model.matched(columns.names, None if about_labels else label_map)
    ids = task.ids(columns.names, path.name)
    if len(set(ids)) < len(ids):
        raise InputError(f"The label map sends two score columns of {path.name} to one class. Correct it.")
    order = slice(None) if ids == sorted(ids) else torch.tensor(ids).argsort()
    return task, order, label_map if about_labels else None


def _labels(raw: Any, hot_names: list[str] | None, columns: Task, label_map: LabelMap | None) -> Labels:
    """Ids count the score columns. Text is a name, unless it is all numbers that name no column."""
    labels = Labels.of(raw, hot_names, columns.classes)
    if labels.names and all(map(str.isdecimal, labels.names)) and not columns.knows(labels.names):
        ids = torch.tensor(list(map(int, labels.names)))
        values = labels.values
        labels = Labels(
            values[:, ids.argsort()] if values.ndim == 2 else ids[values.clamp(min=0)].where(values >= 0, values)
        )
    mapped_by_id = label_map and not set(map(str, label_map)) & set(columns.names)
    if labels.names or mapped_by_id or not columns.named or columns.classes == 1:
        return labels
    return Labels.of(labels.values, columns.names)


def _predictions(part: _Part, labels: Tensor, task: Task, origin: str, fingerprint: str | None) -> Predictions:
    scores = {"probs" if part.are_probs else "logits": part.scores}
    checked_scores(**scores, labels=labels, multi_label=task.multi_label)  # type: ignore[arg-type]
    logits = _as_logits(part.scores, bool(task.multi_label)) if part.are_probs else part.scores
    check_not_probabilities(logits, origin, task.multi_label)
    row_ids = _ids_of(logits) if part.row_ids is None else as_tensor(part.row_ids, "row_ids")
    return Predictions(logits, labels, task, origin, row_ids, fingerprint)


def _as_logits(probs: Tensor, multi_label: bool) -> Tensor:
    """A stored 0 or 1 was rounded, so it becomes half of the nearest distance that the file can show."""
    low = float(probs.masked_fill(probs == 0, 1).min().clamp(max=1e-6)) / 2 or torch.finfo(probs.dtype).tiny
    logits = probs.clamp(min=low).log()
    return logits - (1 - probs).clamp(min=low).log() if multi_label else logits


def _ids_of(logits: Tensor) -> Tensor:
    """Rows that come without images are told apart by their scores, in whatever order the classes are."""
    bits = (part.float().contiguous().view(torch.int32) for part in logits.split(4096))
    return torch.cat([(part.amax(1).long() << 32) ^ part.sum(1) for part in bits])
