"""Open a data set, wherever it lives, as its named splits."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .._core.errors import InputError, explained
from .._core.files import looks_like_hub_id
from ..task import Task
from .columns import with_tags_listed
from .folders import list_folder
from .listing import ROLES, UNSPLIT, Listing, Wanted
from .split_files import list_split_files

DIGITS = "builtin:digits"
_READ_BY_DATASETS = ("metadata.*", "*-of-*.parquet")


@dataclass(frozen=True)
class DataSource:
    """A Hub id, a `datasets` folder, an image folder, or the images that official `split_files` list."""

    dataset: str
    dataset_config: str | None = None
    dataset_revision: str | None = None
    streaming: bool = False
    split_files: Path | None = None
    image_column: str | None = None
    label_column: str | None = None

    def open(self, model: Task | None = None, labelled: bool = True) -> dict[str, Any]:
        """Its splits, by name. Labels that are all classes of the `model` are never read as lists of tags."""
        import datasets

        wanted = Wanted(self.image_column, self.label_column, model, labelled)
        source, folder = self.dataset, Path(self.dataset).expanduser()
        if source == DIGITS:
            return _digits()
        if folder.is_file():
            raise InputError(f"{source} is a file. Pass the folder that holds a table, or that an archive unpacks to.")
        if not folder.is_dir() and not looks_like_hub_id(source):
            raise InputError(f"There is no data set folder {source}. Pass a folder, or a Hub id such as user/name.")
        fix = "Unpack its zip files." if any(folder.glob("*.zip")) else "Pass an existing folder or Hub id."
        with explained(f"Cannot open the data set {source}", fix, also=(RuntimeError,)):
            if (folder / "dataset_dict.json").exists():
                splits = datasets.load_from_disk(str(folder))
            elif (folder / "state.json").exists():
                splits = {UNSPLIT: datasets.load_from_disk(str(folder))}
            elif listings := self._listings(folder, wanted):
                return {name: as_dataset(listing) for name, listing in listings.items()}
            else:
                source, revision = str(folder) if folder.is_dir() else source, self.commit or self.dataset_revision
                splits = datasets.load_dataset(source, self.dataset_config, revision=revision, streaming=self.streaming)
            return with_tags_listed(splits, self.label_column, model) if labelled else dict(splits)

    def _listings(self, folder: Path, wanted: Wanted) -> dict[str, Listing]:
        """`datasets` reads any path with "train" or "test" in it as a split, even a class of that name."""
        if self.split_files is not None:
            return list_split_files(self.split_files, folder)
        described = any(any(folder.glob(depth + name)) for depth in ("", "*/") for name in _READ_BY_DATASETS)
        return list_folder(folder, wanted) if folder.is_dir() and not described else {}

    @cached_property
    def commit(self) -> str | None:
        """The Hub commit that is read, unless it is a folder or the Hub cannot be asked."""
        if self.dataset == DIGITS or Path(self.dataset).expanduser().exists():
            return None
        from huggingface_hub import HfApi

        try:
            return HfApi().dataset_info(self.dataset, revision=self.dataset_revision).sha
        except Exception:  # offline or unknown: `datasets` then uses its cache, or says what is wrong
            return None


def split_for(role: str, splits: Mapping[str, Any]) -> str | None:
    return next((name for alias in ROLES[role] for name in splits if name.lower() == alias), None)


def as_dataset(listing: Listing) -> Any:
    import datasets

    paths, labels, names, image_column, label_column = listing
    if labels is None or names is None:
        return datasets.Dataset.from_dict({image_column: paths} | ({} if labels is None else {label_column: labels}))
    feature: Any = datasets.ClassLabel(names=names)
    if isinstance(labels[0], list):  # a 0 or 1 for each name
        feature = datasets.List(feature)
    else:
        ids = {name: index for index, name in enumerate(names)}
        labels = [ids.get(label, -1) for label in labels]
    return datasets.Dataset.from_dict({image_column: paths, label_column: labels}).cast_column(label_column, feature)


def _digits() -> dict[str, Any]:
    """The UCI handwritten digits that scikit-learn ships (Alpaydin and Kaynak, 1998)."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images: list[Any] = [Image.fromarray(image) for image in (digits.images * (255 / 16)).astype(np.uint8)]
    dataset = as_dataset(Listing(images, list(map(str, digits.target)), list("0123456789")))
    return {"train": dataset.select(range(900)), "test": dataset.select(range(900, len(images)))}
