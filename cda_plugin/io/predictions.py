"""Saved logits with their labels: written as npz; read from npz, safetensors, Parquet or CSV."""

import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.checks import check_not_probabilities, checked_scores, score_matrix, sums_to_one
from .._core.errors import InputError, check_choice, explained, listed
from .._core.files import check_readable
from .._core.tensors import as_tensor, working_dtype
from ..task import HeldOut, LabelMap, Labels, Predictions, Task, match
from ..task.amounts import checked_counts
from .score_tables import LOGIT_NAMES, PROBABILITY_NAMES, SCORE_NAMES, Columns, read_score_table
from .tables import LABEL_COLUMNS, TABLE_SUFFIXES

FILE_NAME = "predictions.npz"
FORMAT_VERSION = 2
MAX_BYTES = 16 << 30


def write_predictions(path: Path, held_out: HeldOut[Predictions]) -> None:
    task = held_out.task
    arrays = {
        "format_version": FORMAT_VERSION,
        "fingerprint": held_out.scored.fingerprint,
        "multi_label": task.multi_label,
        "class_names": task.names if task.named else None,
        "class_counts": held_out.class_counts,
    }
    for prefix, rows in (("test", held_out.scored), ("val", held_out.calibration)):
        if rows is not None:
            arrays |= {f"{prefix}_{name}": getattr(rows, name) for name in ("logits", "labels", "row_ids")}
    stored: dict[str, Any] = {
        name: np.asarray(values) for name, values in arrays.items() if values is not None
    }
    np.savez(path, **stored)


def read_predictions(
    path: Path,
    columns: Columns,
    model: Task | None = None,
    label_map: LabelMap | None = None,
) -> HeldOut[Predictions]:
    """A file's rows, in the class order of the `model` that made them if that is given."""
    arrays = _read_arrays(path, columns, model)
    parts = {
        prefix: found for prefix in ("", "test_", "val_") if (found := _part(arrays, prefix, columns, path))
    }
    if not parts:
        raise InputError(
            f"{path} holds {listed(arrays)}. Name the scores 'logits' or 'probs', with 'labels'."
        )
    scored = next(iter(parts))
    kind, values, _ = parts[scored]
    in_file = Task.of(values.shape[1], arrays.get("class_names"))
    names = in_file.names if in_file.named and in_file.classes > 1 else None
    task, order, label_map = _in_order_of(model, in_file, names, label_map, path)

    labels = {
        prefix: _labels(raw, arrays.get("label_names"), names, task, label_map)
        for prefix, (*_, raw) in parts.items()
    }
    sigmoids = kind == "probs" and labels[scored].values.ndim == 2 and not sums_to_one(values)
    stated = bool(arrays["multi_label"]) if "multi_label" in arrays else sigmoids or None
    task = match(task, list(labels.values()), label_map, stated if task.multi_label is None else None)

    def predictions(prefix: str, origin: str) -> Predictions:
        kind, values, _ = parts[prefix]
        if values.shape[1] != task.classes:
            raise InputError(
                f"The parts of {path} differ in their number of classes. Save them from one model."
            )
        values, encoded = values if order is None else values[:, order], labels[prefix].in_task(task)
        if kind == "probs":
            checked_scores(None, values, encoded, task.multi_label)
            values = _as_logits(values, bool(task.multi_label))
        check_not_probabilities(values, path.name)
        row_ids = (
            as_tensor(arrays[f"{prefix}row_ids"], "row_ids")
            if f"{prefix}row_ids" in arrays
            else _ids_of(values)
        )
        fingerprint = str(arrays["fingerprint"]) if "fingerprint" in arrays else None
        rows = Predictions(values, encoded, task, origin, row_ids, fingerprint)
        rows.scores  # noqa: B018 (what is wrong with them is said now)
        return rows

    counts = checked_counts(arrays["class_counts"], task.classes) if "class_counts" in arrays else None
    divided = "val_" in parts and scored != "val_"
    return HeldOut(
        path.name,
        task,
        predictions("val_", f"the validation rows of {path.name}") if divided else None,
        predictions(scored, f"the test rows of {path.name}" if divided else path.name),
        counts if counts is None or order is None else counts[order],
        None if counts is None else path.name,
    )


def _read_arrays(path: Path, columns: Columns, model: Task | None) -> dict[str, Any]:
    check_readable(path, MAX_BYTES)
    suffix = path.suffix.lower()
    check_choice("predictions file type", suffix, [".npz", ".safetensors", *TABLE_SUFFIXES])
    with explained(
        f"Cannot read {path}", "Save plain numbers: scores with one column per class, and labels."
    ):
        if suffix in TABLE_SUFFIXES:
            return read_score_table(path, columns, model, MAX_BYTES)
        if suffix == ".safetensors":
            from safetensors.torch import load_file

            return {name.lower(): values for name, values in load_file(path).items()}
        with zipfile.ZipFile(path) as archive:
            if (size := sum(entry.file_size for entry in archive.infolist())) > MAX_BYTES:
                raise InputError(
                    f"{path} unpacks to {size:,} bytes; the limit is {MAX_BYTES:,}. Use fewer rows."
                )
        with np.load(path, allow_pickle=False) as stored:
            arrays = {name.lower(): stored[name] for name in stored}
        if arrays.get("format_version", 1) > FORMAT_VERSION:
            raise InputError(f"{path} has a newer format than this release reads. Upgrade cda_plugin.")
        return arrays


def _part(
    arrays: Mapping[str, Any], prefix: str, columns: Columns, path: Path
) -> tuple[str, Tensor, Any] | None:
    """What the scores with this prefix are, their values, and their labels."""
    asked = columns.label_column
    label_keys = (asked.lower(), "labels") if asked else (*LABEL_COLUMNS, "targets", "references", "y")
    label_key = next((prefix + name for name in label_keys if prefix + name in arrays), None)
    said = {
        name: "logits" if name in LOGIT_NAMES else "probs" if name in PROBABILITY_NAMES else columns.scores
        for name in SCORE_NAMES
        if prefix + name in arrays
    }
    if not said or label_key is None:
        return None
    name = next((name for name, kind in said.items() if kind and columns.scores in (None, kind)), None)
    if name is None and columns.scores:
        raise InputError(
            f"{path} calls its scores {next(iter(said))!r}, but --scores is {columns.scores}. Correct one of them."
        )
    if name is None:
        raise InputError(f"{path} does not say what its scores are. Pass --scores logits or --scores probs.")
    values = as_tensor(arrays[prefix + name], name)
    values = score_matrix(
        values[:, None] if values.ndim == 1 else values.flatten(1) if values.ndim else values, name
    )
    return str(said[name]), values.to(working_dtype(values)), arrays[label_key]


def _in_order_of(
    model: Task | None, in_file: Task, names: tuple[str, ...] | None, label_map: LabelMap | None, path: Path
) -> tuple[Task, Tensor | None, LabelMap | None]:
    """The task, the file's column for each of its classes unless they are in order, and the map for the labels."""
    if model is None:
        return in_file, None, label_map
    if model.classes != in_file.classes:
        raise InputError(
            f"{path.name} has {in_file.classes} classes but the model has {model.classes}. "
            "Use its own logits, or name their columns with --score-columns."
        )
    if names is None:
        return model if model.named else replace(model, names=in_file.names), None, label_map
    # A map is about the columns where it has to be. Otherwise it is about the labels.
    targets = {str(target) for target in (label_map or {}).values()}
    about_labels = targets <= set(names) or all(model.find(name) is not None for name in names)
    task = model.matched(names, None if about_labels else label_map)
    ids = torch.tensor(task.ids(names, path.name))
    if len(ids.unique()) < len(ids):
        raise InputError(f"The label map sends two score columns of {path.name} to one class. Correct it.")
    return (
        task,
        None if ids.equal(torch.arange(len(ids))) else ids.argsort(),
        label_map if about_labels else None,
    )


def _labels(
    raw: Any,
    label_names: list[str] | None,
    columns: tuple[str, ...] | None,
    task: Task,
    label_map: LabelMap | None,
) -> Labels:
    """Labels that are ids count the score columns. Text is a name, unless it is all numbers that name no column."""
    if label_names is not None:
        if all(name.isdecimal() and task.find(name) is None for name in label_names):
            return Labels.of(raw[:, np.argsort(list(map(int, label_names)))], columns, task.classes)
        return Labels.of(raw, label_names)
    labels = Labels.of(raw, None, task.classes)
    if (
        labels.names
        and all(map(str.isdecimal, labels.names))
        and not set(labels.names) <= set(columns or task.names)
    ):
        labels = Labels.of([None if label is None else int(label) for label in raw])
    by_id = label_map and not set(map(str, label_map)) & set(columns or ())
    return labels if labels.names or by_id or not columns else Labels.of(labels.values, columns)


def _as_logits(probs: Tensor, multi_label: bool) -> Tensor:
    """A stored 0 or 1 was rounded, so it becomes half of the nearest distance that the file can show."""
    low = float(probs.masked_fill(probs == 0, 1).min().clamp(max=1e-6)) / 2 or torch.finfo(probs.dtype).tiny
    logits = probs.clamp(min=low).log()
    return logits - (1 - probs).clamp(min=low).log() if multi_label else logits


def _ids_of(logits: Tensor) -> Tensor:
    """Rows that come without images are told apart by their scores, in whatever order the classes are."""
    parts = (
        part.float().contiguous().view(torch.int32) for part in logits.split(1 + (1 << 20) // logits.shape[1])
    )
    return torch.cat([(bits.amax(1).long() << 32) ^ bits.sum(1) for bits in parts])
