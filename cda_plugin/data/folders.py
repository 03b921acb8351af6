"""Images on disk as splits, from folders of classes."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from PIL import Image

from .._core.errors import InputError, listed
from ..io.tables import text_rows
from ..task.classes import normalised
from .listing import SPLIT_NAMES, UNSPLIT, Listing, visible
from .manifests import TABLES, list_split_files, list_tables

_NEED_A_PLUGIN = re.compile(r"\.(heic|heif|hif|avif|jxl|dcm|nii|svg|exr|dng|cr[23]|nef|arw|orf|raf|rw2|svs|ndpi)")


def list_folder(folder: Path) -> dict[str, Listing]:
    """Its splits by name, or nothing if it holds no images."""
    folder = folder.absolute()
    if any(folder.glob("*_LT_*.txt")):
        return list_split_files(folder, folder)
    children = _folders(folder)
    splits = _from_class_folders({child.name: child for child in children}) if _has_splits(folder) else {}
    if not any(len(listing.names or ()) > 1 for listing in splits.values()):
        splits = list_tables(folder) or splits
    if splits:
        return splits
    if nested := [child for child in children if _has_splits(child)]:
        if len(nested) > 1:
            raise InputError(f"{folder} holds several data sets: {listed(each.name for each in nested)}. Pass one.")
        return list_folder(nested[0])
    return _from_class_folders({UNSPLIT: folder})


def _folders(folder: Path) -> list[Path]:
    return [entry for entry in visible(folder) if entry.is_dir()]


def _has_splits(folder: Path) -> bool:
    """A class may be called "train" too, but it holds no folders."""
    return any(child.name.lower() in SPLIT_NAMES and _folders(child) for child in _folders(folder))


def images_under(folder: Path, strict: bool = True) -> list[str]:
    """Every image, at any depth. If `strict`, one that Pillow has no decoder for stops the run."""
    readable = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN} - {".h5"}
    found, unreadable, waiting = [], [], visible(folder)[::-1]
    while waiting:
        entry = waiting.pop()
        if entry.is_dir():
            waiting += visible(entry)[::-1]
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
    notes = [file for file in visible(root) if file.suffix.lower() in (".txt", *TABLES)]
    labels = {row[0]: row[1] for note in notes[:1] for row in text_rows(note) if row[1:]}
    classes: dict[str, list[str]] = {}
    for path in images_under(children[0]) if notes else ():
        if len(notes) > 1 or not labels.get(Path(path).name):
            raise InputError(f"{root} must have one table with the class of each file, such as {Path(path).name}.")
        classes.setdefault(labels[Path(path).name], []).append(path)
    return classes
