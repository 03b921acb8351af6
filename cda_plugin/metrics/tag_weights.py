"""A row with several tags has no one class to be weighed by, so each of its entries is weighed by its own outcome."""

from typing import NamedTuple

from torch import Tensor

from ..task.priors import outcome_weights


class TagWeights(NamedTuple):
    """What an entry counts as where its tag is absent, and where it is present: each (tags, resamples)."""

    absent: Tensor
    present: Tensor

    @classmethod
    def of(cls, rates: Tensor, positives: Tensor, labelled: Tensor) -> "TagWeights":
        return cls(*outcome_weights(rates.double()[:, None], positives, labelled))

    def at(self, tags: Tensor | slice) -> "TagWeights":
        return TagWeights(self.absent[tags], self.present[tags])

    def of_entries(self, present: Tensor) -> Tensor:
        """(entries, resamples), for outcomes whose last axis runs over the tags."""
        return self.present.where(present[..., None], self.absent).flatten(0, -2)

    def total(self, of_all: Tensor, of_present: Tensor) -> Tensor:
        """The weighed sum, from plain sums over all entries and over the present ones: (tags, ..., resamples)."""
        absent, present = (each.view(len(each), *[1] * (of_all.ndim - 2), each.shape[1]) for each in self)
        return absent * (of_all - of_present) + present * of_present

    def rates(self, positives: Tensor, labelled: Tensor) -> Tensor:
        """What so many positives come to, for one resample."""
        return (self.present * positives / self.total(labelled, positives))[:, 0]
