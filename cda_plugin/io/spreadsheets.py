"""Write rows as they come: as Parquet, or as CSV that a spreadsheet opens without running anyone's text."""

import codecs
import csv
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import IO, Any

from .._core.errors import InputError
from .._core.files import staged_file

Rows = Iterable[Mapping[str, Any]]
_ROW_GROUP = 2048


def check_new_table(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"The output {path} is neither .csv nor .parquet. Give it one of those endings.")
    if path.exists():
        raise InputError(f"The output {path} exists. Choose another name, or remove it.")


def write_table(path: Path, columns: Mapping[str, Any], rows: Rows) -> None:
    """`columns` gives each one's Python type, in a list if it holds lists.

    The rows gather in a file without a name, so even a process that is killed leaves nothing.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=path.parent) as gathered:
        (_write_csv if path.suffix.lower() == ".csv" else _write_parquet)(gathered, columns, rows)
        gathered.seek(0)
        with staged_file(path) as scratch, scratch.open("wb") as whole:
            shutil.copyfileobj(gathered, whole)


def _write_csv(file: IO[bytes], columns: Mapping[str, Any], rows: Rows) -> None:
    writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: Any) -> Any:
    """A list is joined by " | ", since some spreadsheets start a new cell at a semicolon."""
    if isinstance(value, list):
        return _cell(" | ".join(map(str, value)))
    if isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(tuple("\t\r\n"))):
        return f"'{value}"
    return value


def _write_parquet(file: IO[bytes], columns: Mapping[str, Any], rows: Rows) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {str: pa.string(), float: pa.float64(), bool: pa.bool_()}
    schema = pa.schema(
        {name: pa.list_(types[kind[0]]) if isinstance(kind, list) else types[kind] for name, kind in columns.items()}
    )
    waiting = iter(rows)
    with pq.ParquetWriter(file, schema) as writer:
        while group := list(islice(waiting, _ROW_GROUP)):
            writer.write_table(pa.Table.from_pylist(group, schema))
