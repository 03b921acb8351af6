"""Tables that list images: which of their columns names the files, and where those files are."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from PIL import Image

from .._core.errors import InputError, listed
from ..io.tables import read_table
from ..task.classes import normalised
from .disk import files_in, image_in, images_under, no_such_image, subfolders
from .listing import UNSPLIT, split_named_by

TABLES = (".csv", ".tsv")
_PATH_HEADER = re.compile(r"(file|image|img|photo) ?(path|name|id|index|file)?|(\w+ )?(path|f?name|id)( code)?")
_ROW_NUMBERS = re.compile(r"|unnamed: \d+|index")


@dataclass(frozen=True)
class Images:
    """The images under a folder, for tables that leave out their subfolder or their suffix."""

    folder: Path

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[str, str]]]:
        """Each image's folder and its path."""
        by_name = defaultdict(list)
        for path in images_under(self.folder, strict=False):
            folder, _, name = path.replace(os.sep, "/").rpartition("/")
            for key in (name, name.rpartition(".")[0]):
                by_name[key].append((f"{folder}/", path))
        return by_name

    def called(self, typed: str) -> list[str]:
        *folders, name = typed.replace("\\", "/").split("/")
        ending = "/".join(["", *folders, ""])
        return [path for folder, path in self._by_name.get(name, ()) if folder.endswith(ending)]

    def of_split(self, paths: list[str], split: str) -> list[str]:
        wanted = "train" if split == UNSPLIT else split
        return [path for path in paths if split_named_by(str(Path(path).parent.relative_to(self.folder))) == wanted]


@dataclass(frozen=True)
class Manifest:
    """One table. `columns` are those that could hold labels, and `split` is what its name or folder says."""

    file: Path
    split: str | None
    typed_paths: list[str]
    typed_splits: list[str] | None
    columns: dict[str, list[str]]

    def splits(self) -> list[str]:
        if self.split or self.typed_splits is None:
            return [self.split or UNSPLIT] * len(self.typed_paths)
        if "" in self.typed_splits:
            raise InputError(f"{self.file}, row {self.typed_splits.index('') + 1}, has no split. Fill it in.")
        return [split.lower() for split in self.typed_splits]

    def paths(self, images: Images) -> list[str]:
        here = self.file.parent
        roots = [here, here / self.file.stem, here / "images"]
        found = [[path] if (path := image_in(roots, typed)) else images.called(typed) for typed in self.typed_paths]
        if any(each[1:] for each in found):  # each split may number its images from 1
            narrowed = list(map(images.of_split, found, self.splits()))
            found = narrowed if any(narrowed) else found
        for row, (typed, each) in enumerate(zip(self.typed_paths, found, strict=True), 1):
            if not each:
                raise no_such_image(f"{self.file}, row {row}", here / typed)
            if each[1:]:
                raise InputError(f"{self.file}, row {row}, could mean {listed(each, 2)}. Write whole paths.")
        return [each[0] for each in found]


def manifests_in(images: Images, image_column: str | None) -> list[Manifest]:
    """Those in the folder, or in its splits' folders. A competition's sample submission has made-up labels."""
    folders = [images.folder, *(child for child in subfolders(images.folder) if split_named_by(child.name))]
    tables = (file for folder in folders for file in files_in(folder, TABLES) if "submission" not in file.stem.lower())
    return [manifest for file in tables if (manifest := _read(file, images, image_column))]


def _read(file: Path, images: Images, image_column: str | None) -> Manifest | None:
    """None for a table that lists no images."""
    split = split_named_by(file.stem) or split_named_by(str(file.parent.relative_to(images.folder)))
    asked = normalised(image_column) if image_column else None

    def names_images(header: str) -> bool:
        return normalised(header) == asked or bool(_PATH_HEADER.fullmatch(normalised(header)))

    try:
        frame = read_table(file, lambda cells: any(map(names_images, cells)) and sum(map(bool, cells)) > 1)
    except InputError:
        if split_named_by(file.stem):
            raise
        return None
    columns = {str(name): frame[name].fillna("").str.strip().tolist() for name in frame}
    columns = {name: cells for name, cells in columns.items() if cells and not _ROW_NUMBERS.fullmatch(normalised(name))}
    suffixes = tuple(Image.registered_extensions())
    choices = [name for name in columns if normalised(name) == asked]
    choices = choices or [name for name, cells in columns.items() if cells[0].lower().endswith(suffixes)][:1]
    # A table of the classes has ids too, which may be the names of some images. Nothing in it repeats.
    if not choices and any(len(set(cells)) < len(cells) for cells in columns.values()):
        choices = [name for name, cells in columns.items() if names_images(name) and images.called(cells[0])]
    if not choices:
        return None
    paths = columns.pop(max(choices, key=lambda name: len(set(columns[name]))))
    splits = next((columns.pop(name) for name in list(columns) if normalised(name) == "split"), None)
    return Manifest(file, split, paths, splits, columns) if columns else None
