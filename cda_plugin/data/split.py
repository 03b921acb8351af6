"""One split of a data set, with its columns found and its images left undecoded until they are needed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .._core.errors import InputError
from ..task import Labels, Task
from .columns import class_names_of, column_values, find_image_column, find_label_column, schema_of
from .images import image_id

_ENOUGH_TO_TELL_THE_FORM = 100


@dataclass(frozen=True, eq=False)
class Split:
    """A `datasets.Dataset` or `IterableDataset`, and which of its columns to read.

    `origin` says where its rows come from, in words for a report.
    """

    name: str
    origin: str
    dataset: Any
    image_column: str
    label_column: str | None
    class_names: list[str] | None

    @classmethod
    def of(
        cls,
        dataset: Any,
        name: str = "data",
        image_column: str | None = None,
        label_column: str | None = None,
        labelled: bool = True,
    ) -> "Split":
        import datasets

        dataset = dataset.with_format(None)
        features = schema_of(dataset)
        if not features or (hasattr(dataset, "__len__") and not len(dataset)):
            raise InputError(f"The split {name!r} has no rows. Choose one that has images.")
        images = find_image_column(features, image_column)
        labels = find_label_column(features, label_column) if labelled else None
        dataset = dataset.select_columns([images, labels] if labels else [images])
        if isinstance(features[images], datasets.Image):
            dataset = dataset.cast_column(images, datasets.Image(decode=False))
        names = class_names_of(features[labels]) if labels else None
        return cls(name, f"the split '{name}'", dataset, images, labels, names)

    @property
    def streamed(self) -> bool:
        return not hasattr(self.dataset, "__len__")

    def __len__(self) -> int:
        return len(self._stored_labels) if self.streamed else len(self.dataset)

    @cached_property
    def _stored_labels(self) -> list[Any]:
        return column_values(self.dataset, self.label_column)

    def known_labels(self, classes: int | None = None) -> Labels:
        """All labels, or of a stream the first few, so that it need not be read to its end."""
        first = column_values(self.dataset, self.label_column, _ENOUGH_TO_TELL_THE_FORM) if self.streamed else None
        return Labels.of(first or self._stored_labels, self.class_names, classes)

    def labels(self, task: Task) -> Tensor:
        return Labels.of(self._stored_labels, self.class_names, task.classes).in_task(task)

    @cached_property
    def row_ids(self) -> Tensor:
        return torch.tensor([image_id(image) for rows in self.dataset.iter(256) for image in rows[self.image_column]])

    def take(self, rows: Tensor, origin: str | None = None) -> "Split":
        return replace(self, origin=origin or self.origin, dataset=self.dataset.select(rows.numpy()))
