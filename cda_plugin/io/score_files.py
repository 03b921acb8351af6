"""One reader for each format of saved scores. Each gives the arrays that an npz file would hold."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import load_file

from .._core.errors import InputError, check_choice, explained
from .._core.files import check_readable
from ..task import Task
from ..task.classes import normalised
from .score_columns import NAME_THEM, SCORE_NAMES, Columns, score_columns
from .tables import LABEL_COLUMNS, TABLE_SUFFIXES, UNLABELLED, numbers_in, read_table, text_of

MAX_BYTES = 16 << 30
_LABEL_NAMES = (*map(normalised, LABEL_COLUMNS), "y", "y true", "true label", "references")


def read_arrays(path: Path, asked: Columns, model: Task | None) -> dict[str, Any]:
    check_readable(path, MAX_BYTES)
    suffix = path.suffix.lower()
    check_choice("predictions file type", suffix, [".npz", ".safetensors", *TABLE_SUFFIXES])
    with explained(f"Cannot read {path}", "Save plain numbers: one column of scores per class, and labels."):
        if suffix in TABLE_SUFFIXES:
            return _read_table(path, asked, model)
        arrays = load_file(path) if suffix == ".safetensors" else _read_npz(path)
    return {name.lower(): values for name, values in arrays.items()}


def _read_npz(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        if (size := sum(entry.file_size for entry in archive.infolist())) > MAX_BYTES:
            raise InputError(f"{path} unpacks to {size:,} bytes; the limit is {MAX_BYTES:,}. Use fewer rows.")
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def _read_table(path: Path, asked: Columns, model: Task | None) -> dict[str, Any]:
    def label_columns(header: list[str]) -> list[str]:
        """One column of labels, or the `label_...` columns of multi-hot labels."""
        by_name = {normalised(name): name for name in header}
        for wanted in [normalised(asked.label_column)] if asked.label_column else _LABEL_NAMES:
            if wanted in by_name:
                return [by_name[wanted]]
        several = [name for key, name in by_name.items() if key.startswith("label ")]
        return several if len(several) > 1 and not asked.label_column else []

    def is_header(cells: list[str]) -> bool:
        return sum(map(bool, cells)) > 1 and bool(label_columns(cells))

    frame = read_table(path, is_header, lambda name: bool(label_columns([name])), MAX_BYTES)
    if not (of_labels := label_columns(list(map(str, frame)))):
        wanted = asked.label_column or "label"
        raise InputError(f"{path} has no header with a column {wanted!r}. Add one, or set --label-column.")
    if not len(frame):
        raise InputError(f"{path} has no rows. Write one row for each image.")
    arrays, frame = _labels(frame[of_labels], path), frame.drop(columns=of_labels)
    if lists := [name for name in frame if normalised(name) in SCORE_NAMES and np.ndim(frame[name].iloc[0])]:
        return arrays | {normalised(name): np.stack(frame[name].tolist()) for name in lists}
    occurring = arrays.get("label_names") or [label for label in arrays["labels"] if isinstance(label, str)]
    kind, columns, names = score_columns(frame, asked, model, set(occurring))
    return arrays | {kind: _numbers(frame[columns], path, NAME_THEM), "class_names": names}


def _labels(frame: Any, path: Path) -> dict[str, Any]:
    if frame.shape[1] > 1:  # an empty cell is an entry that nobody labelled
        hot = _numbers(frame.astype(object).mask(frame.isna() | frame.isin(["nan", "NaN", "NA"]), "-100"), path)
        return {"labels": hot, "label_names": [name[len("label") :].lstrip(" _-") for name in frame]}
    column = frame.iloc[:, 0]
    if np.ndim(column.iloc[0]):
        return {"labels": column.tolist()}
    if "" in (text := text_of(column)):
        raise InputError(f"{path}, row {text.index('') + 1}, has no label. Fill it in, or write -100.")
    if set(text) == {"-1", "1"}:  # more likely two classes than one, which the check of the ids will say
        return {"labels": np.array(text, dtype=int)}
    return {"labels": [None if label in UNLABELLED else label for label in text]}


def _numbers(frame: Any, path: Path, advice: str = "") -> np.ndarray:
    values = numbers_in(frame)
    for row, column in np.argwhere(np.isnan(values))[:1]:
        place, cell = (f"row {row + 1} of column {frame.columns[column]!r}", text_of(frame.iloc[:, column])[row])
        raise InputError(f"{path}, {place}, holds {cell[:60]!r}. Write a number there. {advice}".strip())
    return values
