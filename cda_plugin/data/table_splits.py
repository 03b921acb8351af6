"""Images on disk as splits, with the labels that tables give them."""

import re
from collections import defaultdict
from typing import Any

from .._core.errors import InputError, listed
from ..io.score_columns import columns_matching
from ..io.tables import LABEL_COLUMNS
from ..task.classes import normalised
from .label_cells import labels_in, labels_of, marks_in
from .listing import Listing, Wanted
from .manifests import Images, Manifest

_TAG_PREFIX = re.compile(r"^label[\s_-]+", re.IGNORECASE)


def label_columns(table: Manifest, asked: str | None) -> list[str]:
    """Those asked for, or that a header marks as labels."""
    if asked is not None:
        return columns_matching(list(table.columns), asked, "--label-column")
    by_name = {normalised(name): name for name in table.columns}
    usual = [by_name[name] for name in map(normalised, LABEL_COLUMNS) if name in by_name]
    prefixed = [name for name in table.columns if _TAG_PREFIX.match(name)]
    return usual[:1] or (prefixed if _are_tags(table, prefixed) else [])


def list_tables(tables: list[Manifest], images: Images, wanted: Wanted) -> dict[str, Listing]:
    """`train.csv` and the like, or one table with a `split` column."""
    columns = _chosen_columns(_one_a_split(tables), wanted)
    by_split: dict[str, list[tuple[str, Any]]] = defaultdict(list)
    for table, names in columns:
        cells = zip(*(_marks(table, name) for name in names), strict=True) if names[1:] else table.columns[names[0]]
        for split, path, cell in zip(table.splits(), table.paths(images), cells, strict=True):
            by_split[split].append((path, cell))
    if not by_split:
        return {}
    distinct = {cell for rows in by_split.values() for _, cell in rows}
    if (names := columns[0][1])[1:]:
        labels, classes = {row: list(row) for row in distinct}, [_TAG_PREFIX.sub("", name) for name in names]
    else:
        labels, classes = labels_in(distinct, wanted.model, str(images.folder))  # type: ignore[assignment]
    listings = {}
    for split, rows in by_split.items():
        paths, cells = zip(*rows, strict=True)
        listing = Listing(list(paths), labels_of(cells, labels), classes)
        _check_one_label_an_image(listing)
        listings[split] = listing._replace(
            image_column=wanted.image_column or "image", label_column=wanted.label_column or "label"
        )
    return listings


def _one_a_split(tables: list[Manifest]) -> list[Manifest]:
    tables = [table for table in tables if table.split] or tables
    if len({table.split for table in tables}) < len(tables):
        raise InputError(
            f"There are several tables of images: {listed(str(each.file) for each in tables)}. Keep one a split."
        )
    return tables


def _chosen_columns(tables: list[Manifest], wanted: Wanted) -> list[tuple[Manifest, list[str]]]:
    """Each table that has labels, with their columns. The widest decides, since a test table may lack them."""
    widest = max(tables, key=lambda table: len(table.columns))
    names = label_columns(widest, wanted.label_column)
    if not names and (len(widest.columns) == 1 or _are_tags(widest, list(widest.columns))):
        names = list(widest.columns)
    if not names and wanted.labelled:
        raise InputError(
            f"Cannot tell which column of {widest.file} has labels. Set label_column (--label-column) to one of "
            f"{listed(widest.columns)}, or to a,b,c where each tag has a column of 0 and 1."
        )
    chosen = []
    for table in tables:
        by_name = {normalised(name): name for name in table.columns}
        own = [by_name[name] for name in map(normalised, names) if name in by_name]
        own = own or ([] if wanted.label_column or not names else label_columns(table, None))
        if own and len(own) != len(names):
            raise InputError(f"{table.file} and {widest.file} have different columns of labels. Give both the same.")
        chosen += [(table, own)] * bool(own)
    return chosen


def _are_tags(table: Manifest, names: list[str]) -> bool:
    return len(names) > 1 and all(marks_in(table.columns[name]) for name in names)


def _marks(table: Manifest, name: str) -> list[int]:
    if (marks := marks_in(table.columns[name])) is None:
        raise InputError(
            f"The column {name!r} of {table.file} holds more than 0 and 1. Leave it out of --label-column."
        )
    return marks


def _check_one_label_an_image(listing: Listing) -> None:
    """Two rows could be two tags, two people's opinions, or a slip."""
    first: dict[str, Any] = {}
    for path, label in zip(listing.paths, listing.labels or (), strict=True):
        if first.setdefault(path, label) != label:
            raise InputError(
                f"{path} is listed with the labels {first[path]!r} and {label!r}. Keep one row for each image, "
                "with any tags in one cell, as in sky|sea."
            )
