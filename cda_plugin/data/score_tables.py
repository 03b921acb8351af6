"""Scores and labels in a table: one column per class, or one column of lists."""

import re
import warnings
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..counts import LABEL_COLUMNS
from ..errors import InputError, explained, listed
from .labels import normalised
from .tables import cells, find_separator

LOGIT_NAMES = ("logits", "logit")
PROBABILITY_NAMES = ("probs", "prob", "probabilities", "probability")
SCORE_NAMES = (*LOGIT_NAMES, *PROBABILITY_NAMES, "scores", "score", "predictions")
_LABEL_NAMES = (*map(normalised, LABEL_COLUMNS), "y", "y true", "true label", "references")
_NOT_SCORES = re.compile(
    r"|unnamed: \d+|(image |sample |row )?(id|idx|index)|row"
    r"|(file|image) ?(name|path)?|path|split|pred(iction|icted)?( label| class)?|confidence"
)
_NUMBERED = re.compile(r"(.*?) ?(\d+)")


def read_parquet(path: Path, label_column: str | None) -> dict[str, Any]:
    return _arrays(pd.read_parquet(path), label_column, path)


def read_csv(path: Path, label_column: str | None) -> dict[str, Any]:
    with explained(f"Cannot read {path}", "Save it as UTF-8 text."), path.open(encoding="utf-8-sig") as file:
        lines = list(islice(file, 100))
    # The header is the first line that some separator cuts into a label column and others.
    for number, line in enumerate(lines):  # noqa: B007
        separator = find_separator([line])
        header = cells([line], separator)[0]
        if len(list(filter(None, header))) > 1 and _label_columns(header, label_column):
            break
    else:
        raise InputError(
            f"{path} has no header with a column {label_column or 'label'!r}. Add one, or set --label-column."
        )
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise InputError(f"{path} has the columns {listed(repeated)} twice. Rename or remove one.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.ParserWarning)  # extra cells are refused below
        frame = pd.read_csv(
            path,
            sep=separator,
            encoding="utf-8-sig",
            skiprows=number + 1,
            names=range(len(header) + 1),  # one spare, since pandas drops cells past the last name
            index_col=False,
            skipinitialspace=True,
            keep_default_na=False,  # "NA" and "None" can be class names
            na_values=[""],
            low_memory=False,
        )
    if frame.pop(len(header)).notna().any():
        raise InputError(
            f"{path} has a row with more cells than the header. With decimal commas, separate by ';'."
        )
    return _arrays(frame.set_axis(header, axis=1).dropna(how="all"), label_column, path)


def _label_columns(columns: list[str], label_column: str | None) -> list[str]:
    """One column of labels, or the `label_...` columns of multi-hot labels."""
    for wanted in [normalised(label_column)] if label_column else _LABEL_NAMES:
        if found := [name for name in columns if normalised(name) == wanted]:
            return found[:1]
    several = [name for name in columns if normalised(name).startswith("label ")]
    return several if len(several) > 1 and not label_column else []


def _arrays(frame: pd.DataFrame, label_column: str | None, path: Path) -> dict[str, Any]:
    frame = frame.rename(columns=str)
    label_columns = _label_columns(list(frame), label_column)
    if not label_columns:
        raise InputError(f"{path} has no label column among {listed(frame)}. Set --label-column.")
    if not len(frame):
        raise InputError(f"{path} has no rows. Write one row for each image.")
    others = [
        name for name in frame if name not in label_columns and not _NOT_SCORES.fullmatch(normalised(name))
    ]
    arrays: dict[str, Any]
    if lists := [name for name in others if normalised(name) in SCORE_NAMES and np.ndim(frame[name].iloc[0])]:
        arrays = {normalised(name): np.stack(frame[name].tolist()) for name in lists}
    else:
        kind, others, names = _score_columns(others, path)
        arrays = {kind: _numbers(frame[others], path)} | ({"class_names": names} if names else {})
    if len(label_columns) == 1:
        return arrays | {"labels": _labels(frame[label_columns[0]], arrays.get("class_names"), path)}
    by_class = {normalised(name).removeprefix("label "): name for name in label_columns}
    wanted = [
        normalised(name) for name in arrays.get("class_names") or sorted(by_class, key=lambda n: (len(n), n))
    ]
    if set(wanted) != set(by_class):
        raise InputError(
            f"{path} has labels for {listed(by_class)} but scores for {listed(wanted)}. Name them alike."
        )
    return arrays | {"labels": _numbers(frame[[by_class[name] for name in wanted]], path)}


def _score_columns(columns: list[str], path: Path) -> tuple[str, list[str], list[str] | None]:
    """What the scores are called, their columns in class order, and the class names if they have any."""
    if not columns:
        raise InputError(f"{path} has no score columns. Write one column for each class.")
    numbered = {name: match for name in columns if (match := _NUMBERED.fullmatch(normalised(name)))}
    prefixes = {match[1] for match in numbered.values()}
    if len(prefixes) == 1 and len(numbered) > 1:
        ordered, prefix = sorted(numbered, key=lambda name: int(numbered[name][2])), prefixes.pop()
        numbers = [int(numbered[name][2]) for name in ordered]
        consecutive = numbers[0] <= 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
        if consecutive and (prefix in SCORE_NAMES or numbers[0] == 0 or len(ordered) == len(columns)):
            names = ordered if numbers[0] and not prefix else None  # classes that are called 1, 2, 3
            return prefix if prefix in SCORE_NAMES else "scores", ordered, names
    for kind in SCORE_NAMES:
        if named := [name for name in columns if f"{normalised(name)} ".startswith(f"{kind} ")]:
            return kind, named, [name[len(kind) + 1 :] for name in named] if len(named) > 1 else None
    return "scores", columns, columns if len(columns) > 1 else None


def _numbers(frame: pd.DataFrame, path: Path) -> np.ndarray:
    def parsed(column: pd.Series) -> pd.Series:
        if pd.api.types.is_numeric_dtype(column):
            return column
        # No score reaches a thousand, so a comma in one is a decimal comma.
        text = column.astype(str).str.strip().str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
        return pd.to_numeric(text, errors="coerce")

    values = frame.apply(parsed).to_numpy(dtype=np.float64)
    for row, column in np.argwhere(np.isnan(values))[:1]:
        cell = "" if pd.isna(frame.iloc[row, column]) else frame.iloc[row, column]
        raise InputError(
            f"{path}, row {row + 1} of column {frame.columns[column]!r}, "
            f"holds {str(cell)[:60]!r}. "
            "Write a number there, or remove the column if it is not a score."
        )
    return values


def _labels(column: pd.Series, names: list[str] | None, path: Path) -> list[Any]:
    if column.isna().any():
        raise InputError(
            f"{path}, row {column.isna().argmax() + 1}, has no label. Fill it in, or write -100."
        )
    if np.ndim(column.iloc[0]):
        return [row.tolist() for row in column]
    text = column.astype(str).str.strip().str.replace(r"^(-?\d+)[.,]0*$", r"\1", regex=True).tolist()
    if all(re.fullmatch(r"-?\d+", label) for label in text) and not set(text) <= set(names or ()):
        return [int(label) for label in text]
    return [None if label == "-100" else label for label in text]
