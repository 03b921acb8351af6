"""Scores and labels in a table: one column per class, or one column of lists."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.errors import InputError, listed
from ..task import Task
from ..task.classes import normalised
from .tables import LABEL_COLUMNS, numbers_in, read_table, text_of

if TYPE_CHECKING:
    import pandas as pd

LOGIT_NAMES = ("logits", "logit")
PROBABILITY_NAMES = ("probs", "prob", "probabilities", "probability")
SCORE_NAMES = (*LOGIT_NAMES, *PROBABILITY_NAMES, "scores", "score", "predictions")
_LABEL_NAMES = (*map(normalised, LABEL_COLUMNS), "y", "y true", "true label", "references")
_IDENTIFIER = re.compile(
    r"|unnamed: \d+|(image |sample |row )?(id|idx|index)|row|(file|image) ?(name|path)?|path"
)
_NUMBERED = re.compile(r"(.*?) ?(\d+)")
_NAME_THEM = "Name the score columns, in the model's order, with --score-columns."


@dataclass(frozen=True)
class Columns:
    """What the user says of a file's columns: `scores` is "logits" or "probs", and patterns may hold `*`."""

    scores: str | None = None
    label_column: str | None = None
    score_columns: str | None = None

    def of_labels(self, header: list[str]) -> list[str]:
        """One column of labels, or the `label_...` columns of multi-hot labels."""
        by_name = {normalised(name): name for name in header}
        for wanted in [normalised(self.label_column)] if self.label_column else _LABEL_NAMES:
            if wanted in by_name:
                return [by_name[wanted]]
        several = [name for key, name in by_name.items() if key.startswith("label ")]
        return several if len(several) > 1 and not self.label_column else []


def read_score_table(path: Path, columns: Columns, model: Task | None, limit: int) -> dict[str, Any]:
    """The arrays that an npz file would hold, and `label_names` if each label has a column."""
    frame = read_table(
        path,
        is_header=lambda cells: sum(map(bool, cells)) > 1 and bool(columns.of_labels(cells)),
        is_text=lambda name: bool(columns.of_labels([name])),
        limit=limit,
    ).rename(columns=str)
    if not (label_columns := columns.of_labels(list(frame))):
        raise InputError(
            f"{path} has no header with a column {columns.label_column or 'label'!r}. Add one, or set --label-column."
        )
    if not len(frame):
        raise InputError(f"{path} has no rows. Write one row for each image.")
    arrays = _labels(frame[label_columns], path)
    frame = frame.drop(columns=label_columns)
    if lists := [name for name in frame if normalised(name) in SCORE_NAMES and np.ndim(frame[name].iloc[0])]:
        return arrays | {normalised(name): np.stack(frame[name].tolist()) for name in lists}
    labels = arrays.get("label_names") or [label for label in arrays["labels"] if isinstance(label, str)]
    chosen = _asked_for(frame, columns.score_columns, path) or _found(
        frame, columns.scores, model, set(labels), path
    )
    kind = next(
        (kind for kind in SCORE_NAMES if all(_without(kind, name) is not None for name in chosen)), None
    )
    names = [name if kind is None else str(_without(kind, name)) for name in chosen]
    if not columns.score_columns and (order := _order_of_ids(chosen, names, model, path)):
        chosen, names = [chosen[place] for place in order], [str(_number_in(names[place])) for place in order]
    arrays[kind or "scores"] = _numbers(frame[chosen], path)
    nameless = len(names) == 1 or names == list(map(str, range(len(names))))
    return arrays | ({} if nameless and not _knows(model, names) else {"class_names": names})


def _asked_for(frame: "pd.DataFrame", patterns: str | None, path: Path) -> list[str]:
    chosen: dict[str, None] = {}
    for pattern in patterns.split(",") if patterns else ():
        wanted = normalised(pattern)
        found = [
            name
            for name in frame
            if normalised(name) == wanted or fnmatchcase(name.lower(), pattern.strip().lower())
        ]
        if not found:
            raise InputError(
                f"{path} has no column {pattern!r}. Choose --score-columns from {listed(frame)}."
            )
        chosen |= dict.fromkeys(found)
    return list(chosen)


def _found(
    frame: "pd.DataFrame", scores: str | None, model: Task | None, labels: set[str], path: Path
) -> list[str]:
    """The columns with the model's names, else with one prefix, else all but identifiers if none is in doubt."""
    if model is not None and model.classes == len(
        named := [name for name in frame if model.find(name) is not None]
    ):
        return named
    for kind in (*(PROBABILITY_NAMES if scores == "probs" else ()), *SCORE_NAMES):
        if prefixed := [name for name in frame if _without(kind, name) is not None]:
            return prefixed
    numbered = [
        match for name in frame if (match := _NUMBERED.fullmatch(normalised(name))) and match[1] != "unnamed:"
    ]
    if len(numbered) > 1 and {(match[1], int(match[2])) for match in numbered} == {
        (numbered[0][1], n) for n in range(len(numbered))
    }:
        return [name for name in frame if normalised(name) in {match[0] for match in numbered}]
    values, classes = (
        numbers_in(frame.set_axis(map(str, range(frame.shape[1])), axis=1)),
        set(map(normalised, labels)),
    )
    fractional = (values % 1 > 0).any(0)
    kept = {
        place: name
        for place, name in enumerate(frame)
        if fractional[place]
        or (normalised(name) in classes and not np.isnan(values[:, place]).all())
        or not _IDENTIFIER.fullmatch(normalised(name))
    }
    # Folds, patients and ages are whole numbers or never negative; the logit of a class without rows is neither.
    doubtful = [
        name
        for place, name in kept.items()
        if normalised(name) not in classes
        and (
            (fractional.any() and not fractional[place])
            or np.isnan(values[:, place]).all()
            or _never_negative(values, place, scores)
        )
    ]
    by_id = [int(label) for label in labels if label.isdecimal()]
    if not kept or (doubtful and len(kept) != (model.classes if model else max(by_id, default=-1) + 1)):
        raise InputError(
            f"Cannot tell whether the columns {listed(doubtful or frame)} of {path} hold scores. {_NAME_THEM}"
        )
    return list(kept.values())


def _never_negative(values: np.ndarray, place: int, scores: str | None) -> bool:
    return (
        scores != "probs" and len(values) >= 10 and bool((values < 0).any() and (values[:, place] >= 0).all())
    )


def _without(prefix: str, name: str) -> str | None:
    match = re.fullmatch(rf"{prefix}(?:[\s_-]+|(?=\d)|$)(.*)", name, re.IGNORECASE | re.DOTALL)
    return match[1] if match else None


def _number_in(name: str) -> int:
    return int(re.findall(r"\d+", name)[-1])


def _knows(model: Task | None, names: list[str]) -> bool:
    return model is not None and model.named and all(model.find(name) is not None for name in names)


def _order_of_ids(columns: list[str], names: list[str], model: Task | None, path: Path) -> list[int] | None:
    """The numeric order of columns such as `logit_2` or `c2`. Bare numbers are names, and stay as they are."""
    parts = [_NUMBERED.fullmatch(normalised(column)) for column in columns]
    prefixes = {part and part[1] for part in parts}
    if len(prefixes) > 1 or not all(prefixes) or _knows(model, names):
        return None
    numbers = list(map(_number_in, columns))
    if sorted(numbers) != list(range(len(numbers))) and not (
        all(map(str.isdecimal, names)) and min(numbers) == 1
    ):
        return None
    if (
        model is not None
        and not model.named
        and len(numbers) > 9
        and sorted(numbers) != numbers == sorted(numbers, key=str)
    ):
        raise InputError(
            f"The columns {listed(columns, 4)} of {path} may be in the model's order, or sorted as text. {_NAME_THEM}"
        )
    return np.argsort(numbers).tolist()


def _numbers(frame: "pd.DataFrame", path: Path, blanks: bool = False) -> np.ndarray:
    values = numbers_in(frame)
    for row, column in np.argwhere(np.isnan(values) & (frame.notna().to_numpy() if blanks else True))[:1]:
        raise InputError(
            f"{path}, row {row + 1} of column {frame.columns[column]!r}, holds "
            f"{text_of(frame.iloc[row : row + 1, column])[0][:60]!r}. Write a number there. {_NAME_THEM}"
        )
    return values


def _labels(frame: "pd.DataFrame", path: Path) -> dict[str, Any]:
    if frame.shape[1] > 1:  # an empty cell is an entry that nobody labelled
        hot = _numbers(frame.replace(["nan", "NaN", "NA"], None), path, blanks=True)
        return {"labels": hot, "label_names": [_without("label", name) for name in frame]}
    column = frame.iloc[:, 0]
    if np.ndim(column.iloc[0]):
        return {"labels": column.tolist()}
    if "" in (text := text_of(column)):
        raise InputError(f"{path}, row {text.index('') + 1}, has no label. Fill it in, or write -100.")
    return {"labels": [None if label in ("-100", "-1") else label for label in text]}
