"""Open a data set, wherever it lives, as its named splits."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import numpy as np
from PIL import Image

from .._core.errors import InputError, explained, listed
from .._core.files import looks_like_hub_id, read_text

DIGITS = "builtin:digits"
UNSPLIT = "images"
"""The name of the only split of an image folder that has no split folders."""
ROLES = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev", "calibration"),
    "test": ("test", "testing", "eval", "evaluation"),
    "unlabelled": ("unlabelled", "unlabeled"),
}


@dataclass(frozen=True)
class DataSource:
    """A Hub id, a `datasets` folder, an image folder, or the images that official `split_files` list."""

    dataset: str
    dataset_config: str | None = None
    streaming: bool = False
    split_files: Path | None = None

    def open(self) -> dict[str, Any]:
        """Its splits, by name."""
        source, folder = self.dataset, Path(self.dataset).expanduser()
        if source == DIGITS:
            return _digits()
        if self.split_files is not None:
            return _open_split_files(self.split_files, folder)
        if not folder.is_dir() and not looks_like_hub_id(source):
            raise InputError(f"There is no data set folder {source}. Pass a folder, or a Hub id such as user/name.")
        with explained(f"Cannot open the data set {source}", "Pass an existing folder or Hub id."):
            if folder.is_dir() and (splits := _open_folder(folder)):
                return splits
            source = str(folder) if folder.is_dir() else source
            return dict(datasets.load_dataset(source, self.dataset_config, streaming=self.streaming))


def split_for(role: str, splits: Mapping[str, Any]) -> str | None:
    return next((name for alias in ROLES[role] for name in splits if name.lower() == alias), None)


def _open_folder(folder: Path) -> dict[str, Any]:
    if (folder / "dataset_dict.json").exists():
        return dict(datasets.load_from_disk(str(folder)))
    if (folder / "state.json").exists():
        return {UNSPLIT: datasets.load_from_disk(str(folder))}
    if any(folder.glob("*_LT_*.txt")):
        return _open_split_files(folder, folder)
    if any(folder.glob("metadata.*")) or any(folder.glob("*/metadata.*")):
        return {}
    return _open_image_folder(folder)


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))


def _images_under(folder: Path) -> list[str]:
    suffixes = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN} - {".h5"}
    found = []
    for entry in _visible(folder):
        found += _images_under(entry) if entry.is_dir() else [str(entry)] * (entry.suffix.lower() in suffixes)
    return found


def _open_image_folder(folder: Path) -> dict[str, Any]:
    """`datasets` reads any path with "train" or "test" in it as a split, even a class of that name."""
    aliases = {alias for names in ROLES.values() for alias in names}
    children = [child for child in _visible(folder.absolute()) if child.is_dir()]
    is_split = any(
        child.name.lower() in aliases and any(entry.is_dir() for entry in _visible(child)) for child in children
    )
    roots = {child.name: child for child in children} if is_split else {UNSPLIT: folder.absolute()}
    by_split = {
        split: {entry.name: _images_under(entry) for entry in _visible(root) if entry.is_dir()}
        for split, root in roots.items()
    }
    names = sorted({name for classes in by_split.values() for name in classes})
    ids = {name: class_id for class_id, name in enumerate(names)}
    splits = {}
    for split, classes in by_split.items():
        if paths := [path for found in classes.values() for path in found]:
            splits[split] = _of_paths(paths, [ids[name] for name in classes for _ in classes[name]], names)
        elif paths := _images_under(roots[split]):
            splits[split] = datasets.Dataset.from_dict({"image": paths})
    return splits


def _open_split_files(lists: Path, images: Path) -> dict[str, Any]:
    """Splits from text files of `relative/path label` lines, as ImageNet-LT and Places-LT publish them."""
    splits = {}
    for role, names in ROLES.items():
        found = [file for file in sorted(lists.glob("*.txt")) if file.stem.lower().rpartition("_")[2] in names]
        if len(found) > 1:
            raise InputError(f"{lists} has several {role} lists: {listed(file.name for file in found)}. Keep one.")
        if found:
            splits[role] = _of_paths(*_read_split_file(found[0], images.absolute()), None)
    if not splits:
        raise InputError(f"{lists} has no split files. Name them like ImageNet_LT_train.txt, _val.txt and _test.txt.")
    return splits


def _read_split_file(file: Path, root: Path) -> tuple[list[str], list[int]]:
    paths, labels = [], []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        *name, label = line.strip().rsplit(maxsplit=1)
        if not name or not label.isdecimal():
            raise InputError(f"{file}, line {number}: {line[:80]!r} is not 'relative/path label'. Fix that line.")
        path = root / name[0].strip('"').replace("\\", "/").lstrip("/")
        if not path.is_file():
            raise InputError(f"{file}, line {number}: there is no image {path}. Point --dataset at the images.")
        paths.append(str(path))
        labels.append(int(label))
    if not paths:
        raise InputError(f"{file} has no rows. Write one 'relative/path label' line for each image.")
    return paths, labels


def _of_paths(images: list[Any], labels: list[int], names: list[str] | None) -> Any:
    dataset = datasets.Dataset.from_dict({"image": images, "label": labels})
    return dataset.cast_column("label", datasets.ClassLabel(names=names)) if names else dataset


def _digits() -> dict[str, Any]:
    """The UCI handwritten digits that scikit-learn ships (Alpaydin and Kaynak, 1998)."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = (digits.images * (255 / 16)).astype(np.uint8)
    dataset = _of_paths([Image.fromarray(image) for image in pixels], digits.target.tolist(), list("0123456789"))
    return {"train": dataset.select(range(900)), "test": dataset.select(range(900, len(pixels)))}
