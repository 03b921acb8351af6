"""Images on disk as splits, from folders of classes."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

from .._core.errors import InputError, listed, warn
from ..io.tables import LABEL_COLUMNS, text_rows
from ..task.classes import normalised
from .listing import SPLIT_NAMES, UNSPLIT, Listing, Wanted, images_under, split_named_by, visible, words_of
from .manifests import TABLES, Images, manifests_in
from .split_files import list_split_files
from .table_splits import label_columns, list_tables


def list_folder(folder: Path, wanted: Wanted) -> dict[str, Listing]:
    """Its splits by name, or nothing if it holds no images."""
    folder = folder.absolute()
    if any(folder.glob("*_LT_*.txt")):
        return list_split_files(folder, folder)
    children = _folders(folder)
    if splits := _from_tables(folder, children, wanted):
        return splits
    if _has_splits(folder):
        return _from_class_folders({child.name: child for child in children})
    if nested := [child for child in children if _has_splits(child)]:
        if len(nested) > 1:
            raise InputError(f"{folder} holds several data sets: {listed(each.name for each in nested)}. Pass one.")
        return list_folder(nested[0], wanted)
    if not _only_hold_images(children) or _is_wrapped(folder):
        return _from_class_folders({UNSPLIT: folder})
    unlabelled: dict[str, Listing] = {}
    for child in children:
        unlabelled.setdefault(split_named_by(child.name) or UNSPLIT, Listing([])).paths.extend(images_under(child))
    return {split: listing for split, listing in unlabelled.items() if listing.paths}


def _from_tables(folder: Path, children: list[Path], wanted: Wanted) -> dict[str, Listing]:
    """Unless a column is asked for, splits of class folders come first, and then a table that says it has labels."""
    asked, images = wanted.label_column not in (None, "label"), Images(folder)
    if not asked and _has_splits(folder) and any(_folders(_unwrapped(child))[1:] for child in children):
        return {}
    tables = manifests_in(images, wanted.image_column)
    if tables and not asked and children[1:] and not _has_splits(folder) and not _only_hold_images(children):
        first, tables = tables[0], [table for table in tables if label_columns(table, None)]
        if not tables and wanted.labelled:
            warn(f"The folders are read as the classes. If {first.file} has them instead, pass --label-column.")
    return list_tables(tables, images, wanted) if tables else {}


def _only_hold_images(folders: list[Path]) -> bool:
    """`train` and `bus` are classes. `train` and `test1` are not, and nor are `images_1` and `images_2`."""
    words = [set(words_of(folder.name)) for folder in folders]
    alike = len({frozenset(each - SPLIT_NAMES) for each in words}) == 1
    return alike and all(each & {"images", "imgs", *SPLIT_NAMES} for each in words)


def _folders(folder: Path) -> list[Path]:
    return [entry for entry in visible(folder) if entry.is_dir()]


def _has_splits(folder: Path) -> bool:
    """A class may be called "train" too, but it holds no folders."""
    return any(child.name.lower() in SPLIT_NAMES and _folders(child) for child in _folders(folder))


def _from_class_folders(roots: dict[str, Path]) -> dict[str, Listing]:
    by_split = {split: _classes_in(root) for split, root in roots.items()}
    usual = _usual_spellings(list(by_split.values()))
    names = sorted(set(usual.values()))
    splits = {}
    for split, classes in by_split.items():
        if paths := [path for found in classes.values() for path in found]:
            splits[split] = Listing(paths, [usual[name] for name, found in classes.items() for _ in found], names)
        elif paths := images_under(roots[split]):
            splits[split] = Listing(paths)
    return splits


def _usual_spellings(splits: list[Collection[str]]) -> dict[str, str]:
    """`train/Cat` and `test/cat` are one class. `A` and `a` side by side are two."""
    apart = {key for names in splits for key, uses in Counter(map(normalised, names)).items() if uses > 1}
    first: dict[str, str] = {}
    return {
        name: name if normalised(name) in apart else first.setdefault(normalised(name), name)
        for names in splits
        for name in names
    }


def _is_wrapped(root: Path) -> bool:
    """A lone folder that archives wrap images in, such as `images`, is no class."""
    children = _folders(root)
    return len(children) == 1 and children[0].name.lower() in ("images", "imgs", "data", root.name.lower())


def _unwrapped(root: Path) -> Path:
    while _is_wrapped(root) and _folders(_folders(root)[0]):
        root = _folders(root)[0]
    return root


def _classes_in(root: Path) -> dict[str, list[str]]:
    """Each class's images, by their folders or by one table beside them."""
    if not _is_wrapped(root := _unwrapped(root)):
        return {child.name: images_under(child) for child in _folders(root)}
    notes = [file for file in visible(root) if file.suffix.lower() in (".txt", *TABLES)]
    rows = text_rows(notes[0]) if notes else []
    column = next((place for row in rows for place, cell in enumerate(row) if cell.lower() in LABEL_COLUMNS), 1)
    labels = {row[0]: row[column] for row in rows if row[column:]}
    classes: dict[str, list[str]] = {}
    for path in images_under(_folders(root)[0]) if notes else ():
        if len(notes) > 1 or not labels.get(Path(path).name):
            raise InputError(f"{root} must have one table with the class of each file, such as {Path(path).name}.")
        classes.setdefault(labels[Path(path).name], []).append(path)
    return classes
