"""Labels as people write them into cells: a class, a list of tags, or a 0 or 1 under each tag's name."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from .._core.errors import InputError, listed
from ..io.tables import UNLABELLED, plain
from ..task import Task
from ..task.classes import normalised

_MARKS = {"1": 1, "true": 1, "0": 0, "false": 0, "": -1, "nan": -1, "na": -1} | dict.fromkeys(UNLABELLED, -1)


def labels_in(cells: set[str], model: Task | None, where: str) -> tuple[dict[str, Any], list[str] | None]:
    """What each cell of one column means, and the classes' names where each cell is one."""
    tags = tags_in(cells, model)
    parts = tags or {cell: [plain(cell)] for cell in cells if cell and plain(cell) not in UNLABELLED}
    used = sorted({part for each in parts.values() for part in each})
    spellings = Counter(map(normalised, used))
    if twins := [label for label in used if len(label) > 1 and spellings[normalised(label)] > 1]:
        raise InputError(
            f"The labels {listed(twins)} in {where} differ only in how they are typed. Spell each class one way, "
            "or rename one if they are different classes."
        )
    are_ids = all(map(str.isdecimal, used)) and not _numbers_are_names(used, model)
    typed: Any = int if are_ids else str
    if tags:
        return {cell: list(map(typed, each)) for cell, each in tags.items()}, None
    labels = {cell: typed(label) for cell, (label,) in parts.items()}
    return (labels | {"-1": -1}, None) if are_ids else (labels, used)  # -1 stays, for the check of signed labels


def _numbers_are_names(numbers: list[str], model: Task | None) -> bool:
    """A model may have them as names. A new one needs no output for each number that a catalogue skips."""
    if (highest := max(map(int, numbers), default=0)) < 2:  # they may be multi-hot rows
        return False
    return highest >= len(numbers) if model is None else model.named and model.knows(numbers)


def labels_of(cells: Sequence[Any], meanings: Mapping[Any, Any]) -> list[Any]:
    """An empty cell is an image without tags, unless the whole split hides its labels."""
    has_tags = any(cells) and any(isinstance(label, list) for label in meanings.values())
    return [[] if has_tags and not cell else meanings.get(cell) for cell in cells]


def tags_in(cells: set[str], model: Task | None) -> dict[str, list[str]]:
    """Each cell's tags, or nothing if the cells are classes. A class's name may hold a comma or a space too."""
    cells = cells - {"", *UNLABELLED}
    if model is not None and model.named and model.knows(cells):
        return {}
    if cells and all(cell[0] + cell[-1] == "[]" for cell in cells):
        between = "," if any("," in cell for cell in cells) else r"\s"
        item = re.compile(rf"""\s*(?:'([^']*)'|"([^"]*)"|([^{between}]+))""")
        return {cell: [plain("".join(each)) for each in item.findall(cell[1:-1].strip())] for cell in cells}
    punctuated = {cell: list(filter(None, re.split(r"\s*[|;,]\s*", cell))) for cell in cells}
    if any(len(each) > 1 and cells.issuperset(each) for each in punctuated.values()) or _combine(punctuated):
        return punctuated
    spaced = {cell: cell.split() for cell in cells}
    are_ids = all(word.isdecimal() for each in spaced.values() for word in each)
    return spaced if (are_ids and any(each[1:] for each in spaced.values())) or _combine(spaced) else {}


def _combine(parts: Mapping[str, list[str]]) -> bool:
    """Tags make far more combinations than there are tags, and some combination is another with one tag more."""
    combinations = set(map(frozenset, parts.values()))
    nested = any(each - {part} in combinations for each in combinations for part in each)
    return nested and len(combinations) > 1.5 * len(frozenset().union(*combinations))


def marks_in(cells: list[str]) -> list[int] | None:
    """A column of one tag as 1, 0, and -1 for unlabelled. None if it holds anything else."""
    marks = {cell: _MARKS.get(plain(cell).lower()) for cell in set(cells)}
    return None if None in marks.values() else [marks[cell] for cell in cells]  # type: ignore[misc]
