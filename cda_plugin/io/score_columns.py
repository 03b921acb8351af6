"""Which columns of a table hold scores, and for which classes."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from .._core.errors import InputError, listed
from ..task import Task
from ..task.classes import normalised
from .tables import numbers_in

LOGIT_NAMES = ("logits", "logit")
PROBABILITY_NAMES = ("probs", "prob", "probabilities", "probability")
SCORE_NAMES = (*LOGIT_NAMES, *PROBABILITY_NAMES, "scores", "score", "predictions")
NAME_THEM = "Name the score columns, in the model's order, with --score-columns."
_IDENTIFIER = re.compile(r"|unnamed: \d+|(image |sample |row )?(id|idx|index)|row|(file|image)? ?(name|path)?")
_NUMBERED = re.compile(r"(?!unnamed:)(.*?) ?(\d+)")


@dataclass(frozen=True)
class Columns:
    """What the user says of a file. `scores` is "logits" or "probs", and `score_columns` may hold `*`."""

    scores: str | None = None
    label_column: str | None = None
    score_columns: str | None = None


def score_columns(
    frame: Any, asked: Columns, model: Task | None, labels: set[str]
) -> tuple[str, list[str], list[str] | None]:
    """What the scores are called, their columns in order, and the class names if those have any."""
    header = list(frame)
    chosen = columns_matching(header, asked.score_columns, "--score-columns") or _marked(header, asked.scores, model)
    chosen = chosen or _all_but_identifiers(frame, labels, model, asked.scores)
    kind = next((kind for kind in SCORE_NAMES if len(_prefixed(kind, chosen)) == len(chosen)), None)
    names = _prefixed(kind, chosen) if kind else dict(zip(chosen, chosen, strict=True))
    if model is not None and model.named and model.knows(names.values()):
        return kind or "scores", chosen, list(names.values())
    numbers = _numbering(chosen, prefixed=True)
    if numbers and not asked.score_columns and (min(numbers.values()) == 0 or kind):
        if model and not model.named and chosen == sorted(chosen) != sorted(chosen, key=numbers.__getitem__):
            raise InputError(f"The columns {listed(chosen, 4)} may only be sorted as text. {NAME_THEM}")
        names = {column: str(numbers[column]) for column in sorted(chosen, key=numbers.__getitem__)}
    nameless = len(names) == 1 or list(names.values()) == list(map(str, range(len(names))))
    return kind or "scores", list(names), None if nameless else list(names.values())


def columns_matching(header: list[str], patterns: str | None, option: str) -> list[str]:
    """The columns that an option names, as `a,b,c` or `p_*`."""
    by_name = {normalised(name): name for name in header}
    chosen: list[str] = []
    for typed in map(normalised, patterns.split(",") if patterns else ()):
        found = [typed] if typed in by_name else [key for key in by_name if fnmatchcase(key, typed)]
        if not found:
            raise InputError(f"There is no column {typed!r}. Choose {option} from {listed(header)}.")
        chosen += map(by_name.__getitem__, found)
    return list(dict.fromkeys(chosen))


def _marked(header: list[str], scores: str | None, model: Task | None) -> list[str]:
    """The columns that have the model's names, or else a prefix such as `logit_`, or else numbers from 0."""
    named = [name for name in header if model is not None and model.find(name) is not None]
    if model is not None and len(named) == model.classes:
        return named
    for kind in PROBABILITY_NAMES + SCORE_NAMES if scores == "probs" else SCORE_NAMES:
        if prefixed := _prefixed(kind, header):
            return list(prefixed)
    numbers = _numbering([name for name in header if _NUMBERED.fullmatch(normalised(name))])
    return list(numbers) if 0 in numbers.values() else []


def _all_but_identifiers(frame: Any, labels: set[str], model: Task | None, scores: str | None) -> list[str]:
    """These are taken only if each is a class that occurs, or at least looks like one that does not."""
    values, occurring = numbers_in(frame), set(map(normalised, labels))
    names = [normalised(name) for name in frame]
    numeric, fractional = ~np.isnan(values).all(0), (np.nan_to_num(values, posinf=0, neginf=0) % 1 > 0).any(0)
    is_class = numeric & [name in occurring for name in names]
    kept = is_class | fractional | [not _IDENTIFIER.fullmatch(name) for name in names]
    # Folds, patients and ages are whole numbers or never negative, and a class's logits are neither.
    negative = (values < 0).any(0)
    odd = ~numeric | (~fractional & fractional.any())
    odd |= ~negative & negative.any() & (len(values) >= 10) & (scores != "probs")
    doubtful = frame.columns[kept & odd & ~is_class]
    ids = [int(label) for label in labels if label.isdecimal()]
    if not kept.any() or (len(doubtful) and kept.sum() != (model.classes if model else max(ids or [-1]) + 1)):
        raise InputError(f"Cannot tell whether the columns {listed(doubtful)} hold scores. {NAME_THEM}")
    return list(frame.columns[kept])


def _prefixed(prefix: str, columns: list[str]) -> dict[str, str]:
    """The columns that start with this word, each with what follows it."""
    pattern = re.compile(rf"{prefix}(?:[\s_-]+|(?=\d)|$)(.*)", re.IGNORECASE | re.DOTALL)
    return {column: match[1] for column in columns if (match := pattern.fullmatch(column))}


def _numbering(columns: list[str], prefixed: bool = False) -> dict[str, int]:
    """Each column's number, if they share the rest of their names and count up from 0 or 1."""
    parts = [match for column in columns if (match := _NUMBERED.fullmatch(normalised(column)))]
    numbers, prefixes = [int(part[2]) for part in parts], {part[1] for part in parts}
    counting = sorted(numbers) in ([*range(len(columns))], [*range(1, len(columns) + 1)])
    alike = len(prefixes) == 1 and len(columns) > 1 and not (prefixed and "" in prefixes)
    return dict(zip(columns, numbers, strict=True)) if counting and alike else {}
