"""Images on disk as splits, from folders of classes."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

from .._core.errors import InputError, listed, warn
from ..io.tables import LABEL_COLUMNS, text_rows
from ..task.classes import normalised
from .disk import files_in, images_under, subfolders
from .listing import SPLIT_NAMES, UNSPLIT, Listing, Wanted, split_named_by, words_of
from .manifests import TABLES, Images, manifests_in
from .split_files import list_split_files
from .table_splits import label_columns, list_tables


def list_folder(folder: Path, wanted: Wanted) -> dict[str, Listing]:
    """Its splits by name, or nothing if it holds no images."""
    folder = folder.absolute()
    if any(folder.glob("*_LT_*.txt")):
        return list_split_files(folder, folder)
    children, roots = subfolders(folder), _split_folders(folder)
    if splits := _from_tables(folder, roots, wanted):
        return splits
    if roots:
        return _from_class_folders(roots)
    if nested := [child for child in children if _split_folders(child)]:
        if len(nested) > 1:
            raise InputError(f"{folder} holds several data sets: {listed(each.name for each in nested)}. Pass one.")
        return list_folder(nested[0], wanted)
    if len(children) == 1 and subfolders(children[0])[1:]:
        return list_folder(children[0], wanted)
    if _only_hold_images(children) and not _is_wrapped(folder, children):
        return _unlabelled(children)
    if wanted.labelled:
        _warn_of_classes_inside(children)
    return _from_class_folders({UNSPLIT: folder})


def _unlabelled(folders: list[Path]) -> dict[str, Listing]:
    splits: dict[str, Listing] = {}
    for folder in folders:
        splits.setdefault(split_named_by(folder.name) or UNSPLIT, Listing([])).paths.extend(images_under(folder))
    return {split: listing for split, listing in splits.items() if listing.paths}


def _warn_of_classes_inside(folders: list[Path]) -> None:
    inside = {tuple(each.name for each in subfolders(folder)) for folder in folders}
    if len(inside) == 1 and (names := inside.pop())[1:] and not any(map(split_named_by, names)):
        warn(
            f"The classes are {listed((folder.name for folder in folders), 3)}. If they are {listed(names, 3)}, "
            "which each of those holds, call the upper folders train, validation and test."
        )


def _from_tables(folder: Path, roots: dict[str, Path], wanted: Wanted) -> dict[str, Listing]:
    """Unless a column is asked for, splits of class folders come first, and then a table that says it has labels."""
    images = Images(folder)
    if not (tables := manifests_in(images, wanted.image_column)):
        return {}
    if wanted.label_column or not any(map(_has_class_folders, roots.values() or [folder])):
        return list_tables(tables, images, wanted)
    if not wanted.labelled:
        return {}
    if roots or not (marked := [table for table in tables if label_columns(table, None)]):
        for file in [table.file for table in tables if table.file.parent == folder][:1]:
            warn(f"The folders are read as the classes. If {file.name} has them instead, pass --label-column.")
        return {}
    splits = list_tables(marked, images, wanted)
    for listing in splits.values():
        _check_folders_agree(listing, marked[0].file)
    return splits


def _check_folders_agree(listing: Listing, table: Path) -> None:
    """The table may hold corrections, or the answers of `cda predict`."""
    classes = set(listing.names or ())
    for path, label in zip(listing.paths, listing.labels or (), strict=True):
        if isinstance(label, str) and Path(path).parent.name in classes and Path(path).parent.name != label:
            raise InputError(
                f"{table} gives {path} the class {label!r}, against its folder. Pass --label-column "
                "to go by the table, or move the table to go by the folders."
            )


def _has_class_folders(folder: Path) -> bool:
    children = subfolders(folder)
    return _has_class_folders(children[0]) if len(children) == 1 else bool(children) and not _only_hold_images(children)


def _only_hold_images(folders: list[Path]) -> bool:
    """`train` and `bus` are classes. `train` and `test1` are not, and nor are `images_1` and `images_2`."""
    words = [set(words_of(folder.name)) for folder in folders]
    alike = len({frozenset(each - SPLIT_NAMES) for each in words}) == 1
    return alike and all(each & {"images", "imgs", *SPLIT_NAMES} for each in words)


def _split_folders(folder: Path) -> dict[str, Path]:
    """By name, if the folder is divided into splits. A class may be called "train" too, but it holds no folders."""
    children = subfolders(folder)
    nested = [child for child in children if split_named_by(child.name) and subfolders(child)]
    if any(child.name.lower() in SPLIT_NAMES for child in nested):
        return {child.name: child for child in children}
    named = {split_named_by(child.name) or "": child for child in nested}  # such as training_set and test_set
    if len(named) == len(nested) > 1 and _only_hold_images(nested):
        return named | {child.name: child for child in children if child not in nested}
    return {}


def _from_class_folders(roots: dict[str, Path]) -> dict[str, Listing]:
    by_split = {split: _classes_in(root) for split, root in roots.items()}
    if any(len(classes) > 1 for classes in by_split.values()):
        # Loaders need a class folder, so people put images without labels into one, such as test/unknown.
        uses = Counter(normalised(name) for classes in by_split.values() for name in classes)
        lone = [split for split, classes in by_split.items() if [uses[normalised(name)] for name in classes] == [1]]
        by_split |= {split: {} for split in lone}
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


def _is_wrapped(root: Path, children: list[Path]) -> bool:
    """A lone folder that archives wrap images in, such as `images`, is no class."""
    return len(children) == 1 and children[0].name.lower() in ("images", "imgs", "data", root.name.lower())


def _classes_in(root: Path) -> dict[str, list[str]]:
    """Each class's images, by their folders or by one table beside them."""
    children = subfolders(root)
    if not _is_wrapped(root, children):
        return {child.name: images_under(child) for child in children}
    if subfolders(children[0]):
        return _classes_in(children[0])
    notes = files_in(root, (".txt", *TABLES))
    rows = text_rows(notes[0]) if notes else []
    column = next((place for row in rows for place, cell in enumerate(row) if cell.lower() in LABEL_COLUMNS), 1)
    labels = {row[0]: row[column] for row in rows if row[column:]}
    classes: dict[str, list[str]] = {}
    for path in images_under(children[0]) if notes else ():
        if len(notes) > 1 or not labels.get(Path(path).name):
            raise InputError(f"{root} must have one table with the class of each file, such as {Path(path).name}.")
        classes.setdefault(labels[Path(path).name], []).append(path)
    return classes
