"""Files and typed lists that say one thing about each class: its count, its share, or its class in the model."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .._core.errors import InputError, explained, listed
from .._core.files import read_bytes
from ..task import LabelMap, Task
from ..task.amounts import per_label
from ..task.classes import normalised
from .tables import text_rows

_VALUE_HEADERS = ("count", "counts", "class count", "class counts", "n", "images", "frequency", "share", "prior")
_NAME_HEADERS = ("name", "class name", "label name", "class", "label", "category")
_INDEX_HEADER = re.compile(r"|index|unnamed: \d+")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")
Pairs = tuple[list[str] | None, list[Any]]


def read_class_values(source: str, task: Task, argument: str, needed: frozenset[int] | None = None) -> Tensor:
    """Amounts in the task's order, from a file, or typed as `500,50,5`, `cat=500,dog=50` or a JSON object.

    Those that go by class must list the classes `needed`, by default all. The others get 0.
    """
    path = Path(source).expanduser()
    if typed := _typed_pairs(source, argument):
        where, (keys, cells) = argument, typed
    elif not path.is_file():
        raise InputError(
            f"There is no file {path}. For {argument}, check the path, or type numbers such as 9,1 or cat=9,dog=1."
        )
    else:
        where = f"{argument} ({path})"
        keys, cells = (
            _json_pairs(read_bytes(path), path) if path.suffix.lower() == ".json" else _table_pairs(path, task)
        )
    values = torch.tensor([_number(cell, where) for cell in cells], dtype=torch.float64)
    if keys is None:
        return per_label(values, task, where)
    ids = task.ids(keys, where)
    _check_once(where, [index for index in ids if index not in task.mapped], task.label_names)
    _check_once(where, keys)
    wanted = {1} if task.classes == 1 else set(range(task.classes)) if needed is None else needed
    if lacking := sorted(wanted - set(ids)):
        raise InputError(f"{where} lacks {listed(task.label_names[index] for index in lacking)}. List each class once.")
    return per_label(dict(zip(keys, values.tolist(), strict=True)), task, where)


def _typed_pairs(source: str, argument: str) -> Pairs | None:
    if source.startswith("{"):
        return _json_pairs(source, argument)
    keys, signs, cells = zip(*(part.rpartition("=") for part in source.strip("[]").split(",")), strict=True)
    numbers = [cell.strip().removesuffix("%") for cell in cells]
    if len(set(signs)) > 1 or not all(map(_NUMBER.fullmatch, numbers)):
        return None
    amounts = [float(number) / (100 if "%" in cell else 1) for number, cell in zip(numbers, cells, strict=True)]
    return [key.strip() for key in keys] if signs[0] else None, amounts


def read_label_map(path: Path | LabelMap | None) -> LabelMap | None:
    """A JSON object, or a table with the data's classes in its first column and the model's in its second."""
    if not isinstance(path, Path):
        return path
    if path.suffix.lower() == ".json":
        keys, targets = _json_pairs(read_bytes(path), path)
    else:
        rows = text_rows(path)
        indexed = any(
            len(row) == 3 and all(row[1:]) and _INDEX_HEADER.fullmatch(normalised(row[0])) for row in rows[:5]
        )
        pairs = [row[indexed:] for row in rows if any(row[indexed + 1 :])]
        two_columns = bool(pairs) and not any(pairs[-1][2:])
        keys, targets = [row[0] for row in pairs] if two_columns else None, [row[1] for row in pairs]
    if not keys:
        raise InputError(
            f"{path} is not a label map. Write a JSON object or two columns: the data's class, then the model's."
        )
    _check_once(path, keys)
    return dict(zip(keys, targets, strict=True))


def _check_once(where: str | Path, keys: list[Any], names: tuple[str, ...] | None = None) -> None:
    if repeated := [names[key] if names else key for key, uses in Counter(keys).items() if uses > 1]:
        raise InputError(f"{where} repeats {listed(repeated)}. List each class once.")


def _json_pairs(text: str | bytes, where: str | Path) -> Pairs:
    with explained(
        f"Cannot read {where}", "Write a JSON list, or an object with one value for each class.", also=(TypeError,)
    ):
        # Pairs, since a dict would silently drop a repeated class.
        stored = json.loads(text, object_pairs_hook=tuple)
        if isinstance(stored, tuple):
            nested = (
                value for key, value in stored if normalised(key) in _VALUE_HEADERS and isinstance(value, list | tuple)
            )
            stored = next(nested, stored)
        if isinstance(stored, tuple):
            return [key.strip() for key, _ in stored], [value for _, value in stored]
        return None, list(stored)


def _table_pairs(path: Path, task: Task) -> Pairs:
    rows = text_rows(path)
    across = _across(rows, task)
    if across is not None:
        return across
    # Above the numbers lie any titles, and then the header if there is one.
    first = next((index for index, row in enumerate(rows) if any(map(_NUMBER.fullmatch, row))), None)
    if first is None:
        raise InputError(f"{path} has no rows of numbers. Give each class's id or name and one number.")
    headers = [index for index in range(first) if set(map(normalised, rows[index])) & set(_VALUE_HEADERS)]
    first += not rows[first][0] and rows[first][1:] == ["0"]  # how pandas heads a Series without a name
    first = max(headers, default=first - 1) + 1
    titles = [normalised(cell) for cell in rows[first - 1]] if first else []
    columns = {place: list(cells) for place, cells in enumerate(zip(*rows[first:], strict=True)) if any(cells)}
    titled = {titles[place]: place for place in columns if titles}
    value = next((titled[title] for title in _VALUE_HEADERS if title in titled), None)
    if value is not None and max(columns) > value and not titles[max(columns)]:
        raise InputError(f"{path} has a row with more cells than the header. Quote or remove its separators.")
    others = [place for place in columns if not (titles and _INDEX_HEADER.fullmatch(titles[place]))]
    if value is None and len(others) > 2:
        raise InputError(f"{path} has {len(columns)} columns. Name the one with the numbers 'count'.")
    value = max(columns) if value is None else value
    keys = [titled[title] for title in _NAME_HEADERS if title in titled] + others + list(columns)
    return next((columns[place] for place in keys if place != value), None), columns[value]


def _across(rows: list[list[str]], task: Task) -> Pairs | None:
    """The last row, where it holds all the numbers: under the classes' names or ids, or alone."""
    if not rows:
        return None
    pairs = zip(rows[-2] if len(rows) > 1 else rows[-1], rows[-1], strict=True)
    named = [(name, cell) for name, cell in pairs if not _INDEX_HEADER.fullmatch(normalised(name))]
    if any(map(_NUMBER.fullmatch, (cell for row in rows[:-2] for cell in row))):
        return None
    if len(rows) > 1 and len(named) > 1:
        keys = [name for name, _ in named]
        if all(task.find(key) is not None for key in keys) or set(keys) == set(map(str, range(len(task.label_names)))):
            return keys, [cell for _, cell in named]
    cells = [cell for cell in rows[-1] if cell]
    above = rows[-2] if len(rows) > 1 else []
    if len(above) < 2 or not all(above[: len(cells)]):
        return (None, cells) if all(map(_NUMBER.fullmatch, cells)) and not any(map(_NUMBER.fullmatch, above)) else None
    return None


def _number(value: Any, where: str) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    text = str(value).strip()
    if _THOUSANDS.fullmatch(text):
        raise InputError(f"{where} holds {text!r}, which may be a fraction or thousands. Remove the separator.")
    if not _NUMBER.fullmatch(text):
        raise InputError(f"{where} holds {text[:60]!r} where a number belongs. Write plain numbers.")
    return float(text.replace(",", "."))
