"""Read one number per class, such as training counts, from JSON or CSV, by id or by name."""

import json
import re
from collections import Counter
from itertools import zip_longest
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..counts import checked_counts
from ..errors import InputError, explained, listed
from ..files import MAX_TEXT_BYTES, check_readable, read_text
from .labels import NameIndex, normalised
from .tables import cells, find_separator

_VALUE_HEADERS = (
    "count",
    "counts",
    "class count",
    "class counts",
    "n",
    "images",
    "frequency",
    "share",
    "prior",
)
_NAME_HEADERS = ("name", "class name", "label name", "class", "label", "category")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")


def read_class_values(source: str, classes: int, names: list[str] | None, argument: str) -> Tensor:
    """Values in the model's class order, from a file or from numbers typed as `500,50,5`."""
    path = Path(source).expanduser()
    typed = [part.strip() for part in source.strip("[]").split(",")]
    if all(map(_NUMBER.fullmatch, typed)):
        return checked_counts([float(part) for part in typed], classes, argument)
    with explained(f"Cannot read {path}", "Give each class's id or name and one number, as JSON or CSV."):
        keys, values = _from_json(path) if path.suffix.lower() == ".json" else _from_csv(path)
    if keys is None:
        return checked_counts(values, classes, f"{argument} ({path})")
    ids = _class_ids(keys, classes, names, path)
    return checked_counts(torch.tensor(values)[torch.tensor(ids).argsort()], classes, f"{argument} ({path})")


def _class_ids(keys: list[str], classes: int, names: list[str] | None, path: Path) -> list[int]:
    if all(key.isdecimal() for key in keys) and not set(keys) <= set(names or ()):
        ids = [int(key) for key in keys]
    elif names:
        ids = NameIndex(names).ids(keys, str(path))
    else:
        raise InputError(
            f"{path} goes by name ({listed(keys, 3)}), but the classes have no names. Use class ids."
        )
    wanted = range(2 if classes == 1 and len(ids) == 2 else classes)
    problems = {
        "repeats": [index for index, uses in Counter(ids).items() if uses > 1],
        "has the unknown ids": [index for index in ids if index not in wanted],
        "lacks": sorted(set(wanted) - set(ids)),
    }
    for problem, found in problems.items():
        if found:
            shown = [names[index] if names and index < len(names) else index for index in found]
            raise InputError(
                f"{path} {problem} {listed(shown)}. List each of the {classes} classes once, from id 0."
            )
    return ids


def _from_json(path: Path) -> tuple[list[str] | None, list[float]]:
    check_readable(path, MAX_TEXT_BYTES)
    # Pairs, since a dict would silently drop a repeated class.
    stored = json.loads(path.read_bytes(), object_pairs_hook=tuple)
    if isinstance(stored, tuple):
        stored = next(
            (v for k, v in stored if normalised(k) in _VALUE_HEADERS and isinstance(v, list | tuple)), stored
        )
    if isinstance(stored, tuple):
        return [key.strip() for key, _ in stored], [_number(value, path) for _, value in stored]
    return None, [_number(value, path) for value in stored]


def _from_csv(path: Path) -> tuple[list[str] | None, list[float]]:
    lines = read_text(path).splitlines(keepends=True)
    rows = [row for row in cells(lines, find_separator(lines[:50] + lines[-50:])) if any(row)]
    # Above the numbers lie any titles, and then the header if there is one.
    start = next((index for index, row in enumerate(rows) if _is_data(row)), None)
    if start is None:
        raise InputError(f"{path} has no rows of numbers. Give each class's id or name and one number.")
    headers = (index for index in range(start) if set(map(normalised, rows[index])) & set(_VALUE_HEADERS))
    start = max(headers, default=start - 1) + 1
    titles = [normalised(cell) for cell in rows[start - 1]] if start else []
    columns = {
        index: list(column)
        for index, column in enumerate(zip_longest(*rows[start:], fillvalue=""))
        if any(column)
    }
    named = {titles[index]: index for index in columns if index < len(titles)}
    value = next((named[title] for title in _VALUE_HEADERS if title in named), None)
    if value is None:
        if len(rows) == start + 1 and all(_NUMBER.fullmatch(column[0]) for column in columns.values()):
            return None, [_number(column[0], path) for column in columns.values()]
        if len(columns) > 2:
            raise InputError(f"{path} has {len(columns)} columns. Name the one with the numbers 'count'.")
        value = max(columns)
    elif max(columns) >= len(titles):
        raise InputError(f"{path} has a row with more cells than the header. Quote or remove its separators.")
    keys = [named[title] for title in _NAME_HEADERS if title in named] + [i for i in columns if i != value]
    return columns[keys[0]] if keys else None, [_number(cell, path) for cell in columns[value]]


def _is_data(row: list[str]) -> bool:
    return any(_NUMBER.fullmatch(cell) or _THOUSANDS.fullmatch(cell) for cell in row)


def _number(value: Any, path: Path) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    text = str(value).strip()
    if _THOUSANDS.fullmatch(text):
        raise InputError(
            f"{path} holds {text!r}, which may be a fraction or thousands. Remove the separator."
        )
    if not _NUMBER.fullmatch(text):
        raise InputError(f"{path} holds {text[:60]!r} where a number belongs. Write plain numbers.")
    return float(text.replace(",", "."))
