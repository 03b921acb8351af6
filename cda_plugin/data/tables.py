"""Find the table in a CSV file as spreadsheets and people save it."""

import csv
from collections import Counter
from collections.abc import Iterable

# In order of preference, since a file with decimal commas splits evenly on the comma too.
_SEPARATORS = "\t;,|"


def cells(lines: Iterable[str], separator: str) -> list[list[str]]:
    return [
        [cell.strip() for cell in row]
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)
    ]


def find_separator(lines: list[str]) -> str:
    """The separator that cuts the most lines into equally many cells. A title line cannot outvote them."""

    def agreement(separator: str) -> int:
        widths = Counter(len(row) for row in cells(lines, separator) if len(row) > 1 and any(row))
        return max(widths.values(), default=0)

    best = max(_SEPARATORS, key=agreement)
    return (
        best if agreement(best) else next((s for s in _SEPARATORS if any(s in line for line in lines)), ",")
    )
