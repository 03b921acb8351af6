"""Images on disk as splits: folders of classes, and lists of paths with labels."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from .._core.errors import InputError, listed
from .._core.files import read_text
from ..io.tables import LABEL_COLUMNS, read_table, text_of, text_rows
from ..task.classes import normalised

UNSPLIT = "images"
"""The name of the only split of a folder that has no splits."""
ROLES = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev", "calibration"),
    "test": ("test", "testing", "eval", "evaluation"),
    "unlabelled": ("unlabelled", "unlabeled"),
}
_SPLIT_NAMES = {alias for aliases in ROLES.values() for alias in aliases}
_NEED_A_PLUGIN = re.compile(r"\.(heic|heif|hif|avif|jxl|dcm|nii|svg|exr|dng|cr[23]|nef|arw|orf|raf|rw2|svs|ndpi)")
_PATH_HEADER = re.compile(r"((file|image|img) ?)?(path|name|id)?")
_TABLES = (".csv", ".tsv")


class Listing(NamedTuple):
    """One split. Labels are names or ids, and `names` orders the classes where folders do."""

    paths: list[str]
    labels: list[Any] | None = None
    names: list[str] | None = None


def list_folder(folder: Path) -> dict[str, Listing]:
    """Its splits by name, or nothing if it holds no images."""
    folder = folder.absolute()
    if any(folder.glob("*_LT_*.txt")):
        return list_split_files(folder, folder)
    children = _folders(folder)
    splits = _from_class_folders({child.name: child for child in children}) if _has_splits(folder) else {}
    if not any(len(listing.names or ()) > 1 for listing in splits.values()):
        splits = _from_manifests(folder) or splits
    if splits:
        return splits
    if nested := [child for child in children if _has_splits(child)]:
        if len(nested) > 1:
            raise InputError(f"{folder} holds several data sets: {listed(each.name for each in nested)}. Pass one.")
        return list_folder(nested[0])
    return _from_class_folders({UNSPLIT: folder})


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))


def _folders(folder: Path) -> list[Path]:
    return [entry for entry in _visible(folder) if entry.is_dir()]


def _has_splits(folder: Path) -> bool:
    """A class may be called "train" too, but it holds no folders."""
    return any(child.name.lower() in _SPLIT_NAMES and _folders(child) for child in _folders(folder))


def images_under(folder: Path, strict: bool = True) -> list[str]:
    """Every image, at any depth. If `strict`, one that Pillow has no decoder for stops the run."""
    readable = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN} - {".h5"}
    found, unreadable, waiting = [], [], _visible(folder)[::-1]
    while waiting:
        entry = waiting.pop()
        if entry.is_dir():
            waiting += _visible(entry)[::-1]
        elif entry.suffix.lower() in readable or _NEED_A_PLUGIN.fullmatch(entry.suffix.lower()):
            found.append(str(entry))
            unreadable += [entry.name] * (entry.suffix.lower() not in readable)
    if unreadable and strict:
        raise InputError(
            f"{folder} holds {len(unreadable):,} images that Pillow cannot open: {listed(unreadable, 3)}. "
            "Convert them to JPEG or PNG, or remove them."
        )
    return found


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


def _classes_in(root: Path) -> dict[str, list[str]]:
    """Each class's images. A lone folder that archives wrap them in, such as `images`, is no class."""
    children = _folders(root)
    if len(children) != 1 or children[0].name.lower() not in ("images", "imgs", "data", root.name.lower()):
        return {child.name: images_under(child) for child in children}
    if _folders(children[0]):
        return _classes_in(children[0])
    notes = [file for file in _visible(root) if file.suffix.lower() in (".txt", *_TABLES)]
    labels = {row[0]: row[1] for note in notes[:1] for row in text_rows(note) if row[1:]}
    classes: dict[str, list[str]] = {}
    for path in images_under(children[0]) if notes else ():
        if len(notes) > 1 or not labels.get(Path(path).name):
            raise InputError(f"{root} must have one table with the class of each file, such as {Path(path).name}.")
        classes.setdefault(labels[Path(path).name], []).append(path)
    return classes


def _from_manifests(folder: Path) -> dict[str, Listing]:
    """`train.csv` and the like, or one table with a `split` column. Tables that list no images are not ours."""
    tables = {
        file: rows for file in _visible(folder) if file.suffix.lower() in _TABLES and (rows := _read_manifest(file))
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
    used = {label for rows in by_split.values() for _, label in rows} - {"", "-1", "-100"}
    spellings = Counter(map(normalised, used))
    if twins := [label for label in sorted(used) if len(label) > 1 and spellings[normalised(label)] > 1]:
        raise InputError(
            f"The labels {listed(twins)} in {folder} differ only in how they are typed. Spell each class one way, "
            "or rename one if they are different classes."
        )
    are_ids = all(map(str.isdecimal, used))
    return {
        split: Listing(
            [path for path, _ in rows],
            [(int(label) if are_ids else label) if label in used else None for _, label in rows],
            None if are_ids else sorted(used),
        )
        for split, rows in by_split.items()
    }


def _split_named_by(file: Path) -> str | None:
    words = [word for word in normalised(file.stem).split() if word in _SPLIT_NAMES]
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
