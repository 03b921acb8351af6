"""The one reader of users' tables: Parquet, and CSV as spreadsheets and people save it."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .._core.errors import InputError, explained, listed
from .._core.files import MAX_TEXT_BYTES, check_readable

if TYPE_CHECKING:
    import pandas as pd

LABEL_COLUMNS = ("label", "labels", "fine_label", "target", "class")
UNLABELLED = ("-1", "-100")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
# In order of preference, since a file with decimal commas splits evenly on the comma too.
_SEPARATORS = "\t;,|"
_LINES_TO_LOOK_AT = 100


def read_table(
    path: Path,
    is_header: Callable[[list[str]], bool] = lambda _: False,
    is_text: Callable[[str], bool] = lambda _: True,
    limit: int = MAX_TEXT_BYTES,
) -> "pd.DataFrame":
    """The rows below the first line that `is_header`; without one, all rows, under numbered columns.

    Empty rows and nameless empty columns are dropped. Only empty cells are missing: "NA" can be a class.
    """
    import pandas as pd

    check_readable(path, limit)
    if path.suffix.lower() == ".parquet":
        with explained(f"Cannot read {path}", "Save it again as Parquet."):
            return pd.read_parquet(path).rename(columns=str)
    with explained(f"Cannot read {path}", "Save it as UTF-8 text."), path.open(encoding="utf-8-sig") as file:
        lines = list(islice(file, _LINES_TO_LOOK_AT))
        separator = _separator(lines)
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
    rows = [[row[0].removeprefix("# "), *row[1:]] if row else row for row in rows]  # as np.savetxt marks its header
    start = next((number for number, row in enumerate(rows) if is_header(row)), -1)
    header: list = rows[start] if start >= 0 else list(range(max(map(len, rows), default=1)))
    if repeated := [name for name, uses in Counter(header).items() if uses > 1 and name != ""]:
        raise InputError(f"{path} has the columns {listed(repeated)} twice. Rename or remove one.")
    with (
        explained(f"Cannot read {path}", "Save it as UTF-8 text, with one cell a column in each row."),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", pd.errors.ParserWarning)  # extra cells are refused below
        frame = pd.read_csv(
            path,
            sep=separator,
            encoding="utf-8-sig",
            skiprows=start + 1,
            names=range(len(header) + 1),  # one spare, since pandas drops cells past the last name
            dtype={place: object for place, name in enumerate(header) if is_text(str(name))},
            index_col=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )
    if frame.pop(len(header)).notna().any():
        raise InputError(f"{path} has a row with more cells than the header. Quote cells with a {separator!r}.")
    used = [place for place, name in enumerate(header) if (start >= 0 and name) or frame[place].notna().any()]
    return frame[used].set_axis([header[place] for place in used], axis=1).dropna(how="all")


def _separator(lines: list[str]) -> str:
    """The one that cuts the most lines into equally many cells. A title line cannot outvote them."""
    unquoted = [re.sub('"[^"]*"', "x", line) for line in lines if line.strip(f"{_SEPARATORS} \r\n")]

    def agreement(separator: str) -> int:
        return max(Counter(filter(None, (line.count(separator) for line in unquoted))).values(), default=0)

    best = max(_SEPARATORS, key=agreement)
    # A single column may still have a spreadsheet's rows of bare separators.
    return best if agreement(best) else max(",;", key="".join(lines).count)


def text_of(column: "pd.Series") -> list[str]:
    """Plain cells, and "" where they are empty."""
    cells = column.astype(object).fillna("").astype(str).tolist()
    return list(map({cell: plain(cell) for cell in set(cells)}.__getitem__, cells))


def plain(cell: str) -> str:
    """Without its padding, and a whole number without ".0" or an exponent."""
    cell = re.sub(r"^-?\d\.\d+[eE]\+\d\d$", lambda match: repr(float(match[0])), cell.strip())
    return re.sub(r"^(-?\d+)[.,]0*$", r"\1", cell)


def text_rows(path: Path) -> list[list[str]]:
    """Every row of a small table as text: titles, header and all."""
    frame = read_table(path)
    header = [list(frame)] if path.suffix.lower() == ".parquet" else []
    columns = (frame[name].astype(object).fillna("").astype(str).str.strip() for name in frame)
    return [list(row) for row in [*header, *zip(*columns, strict=True)] if any(row)]


def numbers_in(frame: "pd.DataFrame") -> np.ndarray:
    """The cells as floats, with NaN for those that hold none. A comma in one is a decimal comma."""
    import pandas as pd

    def parsed(column: pd.Series) -> pd.Series:
        text = column.astype(str).str.strip().str.lower().replace({"true": "1", "false": "0"})
        return pd.to_numeric(text.str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-"), errors="coerce")

    texts = {name: parsed(frame[name]) for name in frame.select_dtypes(exclude=["number", "bool"])}
    return frame.assign(**texts).to_numpy(dtype=np.float64, copy=True)
