"""What a fitted rule is, and how it is applied."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._core.checks import given_scores
from .._core.errors import InputError
from .._core.probabilities import BEYOND_LUCK_ROWS, check_calibrated_logits
from .._core.tensors import ArrayLike, working_dtype
from ..task.arrays import in_order
from ..task.priors import lacking_rows

NEVER = torch.inf
"""The threshold that no probability reaches."""
ROUNDING = 1e-6
"""A threshold that must let some row through is set this share below it, since float32 rounds either way."""


@dataclass(frozen=True, eq=False)
class Rule:
    """Chooses class `c` where `probability[c] >= thresholds[c]`. Call it with `logits=` or `probs=`.

    Attributes:
        settings: What it was fitted for, such as the coverage.
        multi_label: Whether logits become probabilities by sigmoids.
        names: Of the classes, if known. A DataFrame's columns are matched to them.
    """

    name: ClassVar[str]
    thresholds: Tensor
    settings: Mapping[str, Any] = field(default_factory=dict)
    multi_label: bool = False
    names: tuple[str, ...] | None = None

    def __call__(self, *, logits: ArrayLike = None, probs: ArrayLike = None) -> Tensor:
        argument, given = given_scores(logits, probs)
        values = in_order(given, self.names, argument)
        if values.shape[-1:] != self.thresholds.shape[-1:]:
            raise InputError(
                f"{argument} has shape {tuple(values.shape)}, but there are {self.thresholds.shape[-1]} classes. "
                "Pass the calibrated scores of the model that this was fitted for."
            )
        values = values.to(working_dtype(values))
        if probs is None:
            check_calibrated_logits(values, self.multi_label, BEYOND_LUCK_ROWS)
            values = values.sigmoid() if self.multi_label else values.softmax(-1)
        if values.numel() and not 0 <= float(values.amin()) <= float(values.amax()) <= 1 + ROUNDING:
            fix = "Pass finite logits" if probs is None else "If these are logits, pass them as logits="
            raise InputError(f"{argument} gives probabilities that are NaN or outside 0 to 1. {fix}.")
        return self.decide(values)

    def decide(self, probs: Tensor) -> Tensor:
        return probs >= self.thresholds.to(probs.device)


def classes_left_out(label_counts: Tensor, prior: Tensor) -> dict[str, int]:
    """A setting that counts the classes which will occur, but have no rows that a promise could rest on."""
    absent = int(lacking_rows(label_counts, prior).sum())
    return {"classes_without_rows": absent} if absent else {}


class Shortlist(Rule):
    """Gives booleans of shape (rows, classes): the classes that a reviewer should see."""

    name = "shortlist"


class Acceptance(Rule):
    """Gives one boolean a row: whether its top class can go unchecked."""

    name = "acceptance"

    def decide(self, probs: Tensor) -> Tensor:
        return super().decide(probs).any(-1)


class TagThresholds(Rule):
    """Gives booleans of shape (rows, labels): the tags to apply."""

    name = "tags"


RULES: dict[str, type[Rule]] = {kind.name: kind for kind in (Shortlist, Acceptance, TagThresholds)}


def check_level(argument: str, value: object, above: float = 0) -> None:
    if not isinstance(value, Real) or not above < float(value) < 1:
        raise InputError(f"{argument} is {value!r}. Pass a share above {above:g} and below 1, such as 0.9.")
