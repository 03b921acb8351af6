"""Raw logits with everything needed to know what they mean."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from .._core.checks import checked_scores
from .._core.kernels import first_rows
from .._core.scores import Scores
from .classes import Task

Rows = TypeVar("Rows")


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's uncalibrated logits on labelled rows. Nothing else is ever fitted or scored.

    Attributes:
        labels: Class ids or multi-hot rows, in the task's order.
        origin: Where the rows come from, in words for a report.
        row_ids: A hash of each row's image, or of its scores in a file, where the rows can be told apart.
        fingerprint: That of the weights which made the logits, where it is known.
        groups: A number that rows share if they repeat one another, once that has been looked for.
        balanced: Whether a softmax is known to have been trained for equally common classes.
    """

    logits: Tensor
    labels: Tensor
    task: Task
    origin: str = "the data"
    row_ids: Tensor | None = None
    fingerprint: str | None = None
    groups: Tensor | None = None
    balanced: bool = False

    @cached_property
    def scores(self) -> Scores:
        return checked_scores(self.logits, None, self.labels, self.task.multi_label).with_plain_masks()

    def take(self, rows: Tensor, origin: str | None = None) -> "Predictions":
        columns = {name: getattr(self, name) for name in ("logits", "labels", "row_ids", "groups")}
        taken = {name: column[rows] for name, column in columns.items() if column is not None}
        return replace(self, origin=origin or self.origin, **taken)

    @cached_property
    def distinct(self) -> Tensor | None:
        """The first row of each group, where any rows repeat."""
        firsts = None if self.groups is None else first_rows(self.groups)[0]
        return None if firsts is None or len(firsts) == len(self.labels) else firsts

    def to(self, device: torch.device) -> "Predictions":
        return replace(self, logits=self.logits.to(device), labels=self.labels.to(device))

    def among(self, row_ids: Tensor | None) -> Tensor:
        """Which rows are those others. Each of them claims one row, should several be equal."""
        if row_ids is None or self.row_ids is None:
            return torch.zeros(len(self.labels), dtype=torch.bool)
        ours, order = self.row_ids.sort(stable=True)
        theirs = row_ids.cpu().sort().values
        copies = torch.searchsorted(theirs, ours, right=True) - torch.searchsorted(theirs, ours)
        return (torch.arange(len(ours)) - torch.searchsorted(ours, ours) < copies)[order.argsort()]


@dataclass(frozen=True, eq=False)
class HeldOut(Generic[Rows]):
    """The rows of a run that the model never trained on: first as splits of images, then as predictions.

    Attributes:
        name: The data set or file.
        calibration: None where `scored` is the only held-out split.
        commit: The data set's, if it is on the Hub.
    """

    name: str
    task: Task
    calibration: Rows | None
    scored: Rows
    class_counts: Tensor | None = None
    counts_origin: str | None = None
    commit: str | None = None

    @property
    def parts(self) -> list[Rows]:
        return [rows for rows in (self.calibration, self.scored) if rows is not None]

    def map(self, change: Callable[[Rows], Any]) -> "HeldOut[Any]":
        calibration = None if self.calibration is None else change(self.calibration)
        return replace(self, calibration=calibration, scored=change(self.scored))
