"""Turn a data set's labels, whatever their form, into the model's class ids or multi-hot rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..checks import IGNORE_INDEX, check_multi_hot, checked_class_ids
from ..counts import holds_id_lists
from ..errors import InputError, listed
from ..tensors import as_tensor

_IMAGENET_ENDS = ["n01440764", "n15075141"]


def normalised(name: str) -> str:
    """A name without the differences in case and spacing that typing and file systems introduce."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()


class NameIndex:
    """Finds a class by its name: as typed, else normalised, else by one of its comma-separated synonyms."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._exact = _unique([(name, index) for index, name in enumerate(names)])
        synonyms = [(normalised(part), index) for index, name in enumerate(names) for part in name.split(",")]
        self._loose = _unique(synonyms) | _unique(
            [(normalised(name), index) for index, name in enumerate(names)]
        )

    def ids(self, wanted: Sequence[str], source: str) -> list[int]:
        found = [self._exact.get(name, self._loose.get(normalised(name), -1)) for name in wanted]
        if -1 in found:
            unknown = dict.fromkeys(name for name, index in zip(wanted, found, strict=True) if index < 0)
            raise InputError(
                f"The labels {listed(unknown)} of {source} match no single class of the model, whose classes "
                f"are {listed(self.names)}. Rename them, or use the model that was trained on them."
            )
        return found


def _unique(pairs: list[tuple[str, int]]) -> dict[str, int]:
    uses = Counter(key for key, _ in set(pairs))
    return {key: index for key, index in pairs if uses[key] == 1}


@dataclass(frozen=True)
class LabelCodec:
    """Maps the labels of a data set onto a model's `classes` outputs, by name where both have names."""

    classes: int
    model_names: list[str] | None = None
    dataset_names: list[str] | None = None

    @property
    def names(self) -> list[str] | None:
        """The class names in the model's order."""
        return self.model_names or (self.dataset_names and self.dataset_names[-self.classes :])

    @cached_property
    def _index(self) -> NameIndex:
        if not self.names:
            raise InputError(
                "The labels are names, but the model has none. Give it id2label, or use class ids."
            )
        return NameIndex(self.dataset_names if self.classes == 1 and self.dataset_names else self.names)

    @cached_property
    def model_ids(self) -> Tensor:
        """The model's id for each of the data set's."""
        ours, theirs = self.dataset_names, self.model_names
        size = max(self.classes, 2)
        if ours and len(ours) not in (size, self.classes):
            raise InputError(
                f"The data set has {len(ours)} classes ({listed(ours, 5)}) but the model has {self.classes}. "
                "Use the model that was trained on these classes."
            )
        if not ours or not theirs or self.classes == 1 or ours == theirs:
            return torch.arange(size)
        if [ours[0], ours[-1]] == _IMAGENET_ENDS and ours == sorted(ours) and theirs[0].startswith("tench"):
            return torch.arange(size)  # ImageNet's folders are WordNet ids, in the order of its models' names
        ids = self._index.ids(ours, "the data set")
        if len(set(ids)) < len(ids):
            twins = [name for name, index in zip(ours, ids, strict=True) if ids.count(index) > 1]
            raise InputError(
                f"The labels {listed(twins)} match the same class of the model. Rename one of them."
            )
        return torch.tensor(ids)

    def encode(self, labels: Sequence[Any]) -> Tensor:
        """Class ids (rows,), or multi-hot rows (rows, classes) for lists. Unlabelled rows become -100."""
        if not any(isinstance(label, list | tuple) for label in labels):
            return self._ids(labels)
        known = [label for label in labels if label is not None]
        if holds_id_lists(known, self.classes):
            hot = torch.zeros(len(labels), self.classes, dtype=torch.int8)
            rows = torch.tensor(
                [row for row, label in enumerate(labels) for _ in label or ()], dtype=torch.long
            )
            ids = self._ids([item for label in known for item in label])
            hot[rows[ids >= 0], ids[ids >= 0]] = 1
        else:
            given = as_tensor([[0] * self.classes if label is None else label for label in labels], "labels")
            if given.shape[1] != self.classes:
                raise InputError(
                    f"The data set has {given.shape[1]} labels a row but the model has {self.classes}. "
                    "Use the model that was trained on these labels."
                )
            check_multi_hot(given.masked_fill((given == IGNORE_INDEX).all(1, keepdim=True), 0))
            hot = given.to(torch.int8)[:, self.model_ids[: self.classes].argsort()]
        hot[[label is None for label in labels]] = IGNORE_INDEX
        return hot

    def _ids(self, labels: Sequence[Any]) -> Tensor:
        if any(isinstance(label, str) for label in labels):
            distinct = sorted({label for label in labels if label})
            ids = dict(zip(distinct, self._index.ids(distinct, "the data set"), strict=True))
            return torch.tensor([ids.get(label, IGNORE_INDEX) for label in labels])
        # `datasets` marks the rows of a hidden test set with -1.
        given = as_tensor([IGNORE_INDEX if label in (None, -1) else label for label in labels], "labels")
        known = given != IGNORE_INDEX
        encoded = torch.full(given.shape, IGNORE_INDEX)
        encoded[known] = self.model_ids[checked_class_ids(given[known], len(self.model_ids))]
        return encoded
