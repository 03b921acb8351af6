"""Images on disk as splits, from tables and lists of their paths and labels."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from PIL import Image

from .._core.errors import InputError, listed
from .._core.files import read_text
from ..io.tables import LABEL_COLUMNS, UNLABELLED, read_table, text_of
from ..task.classes import normalised
from .listing import ROLES, SPLIT_NAMES, UNSPLIT, Listing, visible

TABLES = (".csv", ".tsv")
_PATH_HEADER = re.compile(r"((file|image|img) ?)?(path|name|id)?")
_BETWEEN_TAGS = re.compile(r"\s*(?:[|;]|,(?!\d))\s*")


def list_tables(folder: Path) -> dict[str, Listing]:
    """`train.csv` and the like, or one table with a `split` column. Tables that list no images are not ours."""
    tables = {
        file: rows for file in visible(folder) if file.suffix.lower() in TABLES and (rows := _read_manifest(file))
    }
    named = {file: role for file in tables if (role := _split_named_by(file))}
    if len(set(named.values())) < len(named) or (not named and len(tables) > 1):
        raise InputError(
            f"{folder} has several tables of images: {listed(file.name for file in tables)}. Keep one a split."
        )
    by_split: dict[str, list[tuple[str, str]]] = {}
    for file in named or tables:
        for path, label, split in tables[file]:
            by_split.setdefault(named.get(file, split).lower(), []).append((path, label))
    cells = {label for rows in by_split.values() for _, label in rows} - {"", *UNLABELLED}
    tags = _tags_in(cells)
    used = {tag for each in tags.values() for tag in each} or cells
    spellings = Counter(map(normalised, used))
    if twins := [label for label in sorted(used) if len(label) > 1 and spellings[normalised(label)] > 1]:
        raise InputError(
            f"The labels {listed(twins)} in {folder} differ only in how they are typed. Spell each class one way, "
            "or rename one if they are different classes."
        )
    are_ids = all(map(str.isdecimal, used))
    typed: Any = int if are_ids else str
    labels = {cell: list(map(typed, tags[cell])) if tags else typed(cell) for cell in cells}

    def listing(paths: tuple[str, ...], column: tuple[str, ...]) -> Listing:
        known = labels | {"": []} if tags and any(column) else labels  # a split with no tag at all hides its labels
        return Listing(list(paths), list(map(known.get, column)), None if are_ids or tags else sorted(used))

    return {split: listing(*zip(*rows, strict=True)) for split, rows in by_split.items()}


def _tags_in(cells: set[str]) -> dict[str, list[str]]:
    """Each cell's tags, if some cell lists labels that also stand alone. A class's name may hold a comma too."""
    parts = {cell: list(filter(None, _BETWEEN_TAGS.split(cell))) for cell in cells}
    return parts if any(len(each) > 1 and cells.issuperset(each) for each in parts.values()) else {}


def _split_named_by(file: Path) -> str | None:
    words = [word for word in normalised(file.stem).split() if word in SPLIT_NAMES]
    return words[0] if len(words) == 1 else None


def _read_manifest(file: Path) -> list[tuple[str, str, str]]:
    """The path, the label and the split of each row."""

    def is_header(cells: list[str]) -> bool:
        return any(cell and _PATH_HEADER.fullmatch(normalised(cell)) for cell in cells) and sum(map(bool, cells)) > 1

    try:
        frame = read_table(file, is_header)
    except InputError:
        if _split_named_by(file):
            raise
        return []
    columns = {normalised(str(name)): text_of(frame[name]) for name in frame}
    labels = next((columns[name] for name in map(normalised, LABEL_COLUMNS) if name in columns), None)
    suffixes = tuple(Image.registered_extensions())
    paths = next((cells for cells in columns.values() if cells and cells[0].lower().endswith(suffixes)), None)
    if paths is None or labels is None:
        return []
    roots = [file.parent, file.parent / file.stem, file.parent / "images"]
    splits = columns.get("split", [UNSPLIT] * len(paths))
    if "" in splits:
        raise InputError(f"{file}, row {splits.index('') + 1}, has no split. Fill it in.")
    found = [_existing(path, roots, f"{file}, row {row}") for row, path in enumerate(paths, 1)]
    return list(zip(found, labels, splits, strict=True))


def _existing(typed: str, roots: list[Path], where: str) -> str:
    path = typed.replace("\\", "/")
    places = [roots[0] / path.lstrip("/"), *(root / path for root in roots)]
    if (found := next(filter(Path.is_file, places), None)) is None:
        raise InputError(f"{where}: there is no image {places[0]}. Correct it, or point --dataset at the images.")
    return str(found)


def list_split_files(lists: Path, images: Path) -> dict[str, Listing]:
    """Splits from text files of `relative/path label` lines, as ImageNet-LT and Places-LT publish them."""
    splits = {}
    for role, names in ROLES.items():
        found = [file for file in sorted(lists.glob("*.txt")) if file.stem.lower().rpartition("_")[2] in names]
        if len(found) > 1:
            raise InputError(f"{lists} has several {role} lists: {listed(file.name for file in found)}. Keep one.")
        if found:
            splits[role] = _read_split_file(found[0], images.absolute())
    if not splits:
        raise InputError(f"{lists} has no split files. Name them like ImageNet_LT_train.txt, _val.txt and _test.txt.")
    return splits


def _read_split_file(file: Path, root: Path) -> Listing:
    paths, labels = [], []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        *name, label = line.strip().rsplit(maxsplit=1)
        if not name or not label.isdecimal():
            raise InputError(f"{file}, line {number}: {line[:80]!r} is not 'relative/path label'. Fix that line.")
        paths.append(_existing(name[0].strip('"'), [root], f"{file}, line {number}"))
        labels.append(int(label))
    if not paths:
        raise InputError(f"{file} has no rows. Write one 'relative/path label' line for each image.")
    return Listing(paths, labels)
