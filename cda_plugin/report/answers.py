"""A model's answers on the scored rows, and the weights that those rows are scored with."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from .._core.kernels import first_rows
from .._core.scores import Scores
from ..decisions import Rule
from ..metrics.binning import Weights
from ..metrics.summaries import checked_rows
from ..metrics.sums import Options
from ..task import Predictions


@dataclass(frozen=True, eq=False)
class Answers:
    """`logits` are those of the `rows`, calibrated or not. With a `prior`, the rows are weighed to that class mix."""

    rows: Predictions
    logits: Tensor
    options: Options
    prior: Tensor | None = None
    rules: Mapping[str, Rule] = field(default_factory=dict)

    @cached_property
    def checked(self) -> tuple[Scores, Tensor | None]:
        rows = self.rows
        return checked_rows(self.prior, logits=self.logits, labels=rows.labels, multi_label=rows.task.multi_label)

    @property
    def scores(self) -> Scores:
        return self.checked[0]

    @cached_property
    def weights(self) -> Weights:
        return Weights.of(*self.checked)

    @cached_property
    def groups(self) -> Tensor | None:
        """A number from 0 for each labelled row, which those that repeat one another share. None if none do."""
        groups, kept = self.rows.groups, self.scores.kept
        if groups is None or self.rows.distinct is None:
            return None
        return first_rows(groups if kept is None else groups[kept.cpu()])[1]

    @property
    def deciding(self) -> Options:
        """The options, with the thresholds at which tags are applied."""
        tags = self.rules.get("tags")
        return self.options if tags is None else replace(self.options, threshold=tags.thresholds)

    def decided(self, rule: str) -> Tensor:
        """What a rule says of each labelled row."""
        decisions = self.rules[rule](logits=self.logits)
        return decisions if self.scores.kept is None else decisions[self.scores.kept]

    @cached_property
    def chosen(self) -> Tensor:
        """Each labelled row's class, or its tags."""
        if not self.scores.multi_label:
            return self.scores.predicted
        return self.decided("tags") if "tags" in self.rules else torch.cat([z >= 0 for _, z in self.scores.chunks()])
