"""Sums over rows, taken once or under many bootstrap weightings at a time."""

from dataclasses import dataclass
from functools import lru_cache, reduce
from numbers import Integral

import torch
import torch.nn.functional as F
from torch import Tensor

from .._core.errors import InputError
from .._core.kernels import argsort, column_sums, sort_
from .._core.scores import Scores
from .._core.tensors import cast, without_autocast
from .tag_weights import TagWeights

TINY = 1e-30
"""A divisor's floor, which makes a ratio over nothing 0."""
MAX_BINS = 10_000


def check_bins(n_bins: object) -> None:
    if not isinstance(n_bins, (int, Integral)) or not 1 <= int(n_bins) <= MAX_BINS:
        raise InputError(f"n_bins is {n_bins!r}. Pass a whole number from 1 to {MAX_BINS:,}.")


@lru_cache(maxsize=16)
def inner_edges(n_bins: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """In the scores' own precision, so that a typed 0.3 lies exactly on the edge 0.3. Do not write to them."""
    return torch.arange(1, n_bins, dtype=dtype, device=device) / n_bins


def bin_of(values: Tensor, n_bins: int) -> Tensor:
    """Bins are (low, high], with 0 in the first."""
    return torch.bucketize(values, inner_edges(n_bins, values.dtype, values.device))


def level_starts(owners: Tensor, most: int | None) -> Tensor:
    """Where to cut entries, whose `owners` ascend, so that none has more than `most` runs; and then their end."""
    places = torch.arange(len(owners) + 1, device=owners.device)
    if most is None:
        return places
    first, end = torch.searchsorted(owners, owners), torch.searchsorted(owners, owners, right=True)
    run_length = (end - first + most - 1) // most
    return places[F.pad((places[:-1] - first) % run_length, (0, 1)) == 0]


@dataclass(frozen=True)
class Weights:
    """How often each row counts in each resample. Every result has one last axis over the resamples."""

    rows: int
    matrix: Tensor | None = None
    """(rows, resamples), or None for one sample in which each row counts once. Columns sum to `rows`."""
    base: Tensor | None = None
    """What a target prior makes each row weigh before any resampling."""
    most_levels: int | None = None
    """Where a metric walks along ranked rows, it may tie neighbours so as to take no more steps than this."""
    tags: TagWeights | None = None
    """For several sigmoids, in the place of `base`. The sums below leave these out."""

    @classmethod
    def of(cls, scores: Scores, prior: Tensor | None = None, draws: Tensor | None = None) -> "Weights":
        """`draws` says how often each row is in each resample. With a `prior`, each class weighs its share."""
        if prior is None:
            return cls(scores.rows, draws)
        if scores.multi_label and scores.classes > 1:
            plain = cls(scores.rows, draws)
            return cls(scores.rows, draws, tags=TagWeights.of(prior, plain.count(scores, 1), plain.count(scores, 0)))
        classes = scores.labels.flatten().long()

        def weighed(counts: Tensor) -> Tensor:
            totals = counts.new_zeros(len(prior), counts.shape[1]).index_add_(0, classes, counts)
            shares = prior.to(counts)[:, None] * (totals > 0)
            return counts * (shares / shares.sum(0) * scores.rows / totals.clamp(min=1))[classes]

        once = weighed(torch.ones(scores.rows, 1, dtype=torch.float64, device=scores.device))
        return cls(scores.rows, once if draws is None else weighed(draws), once[:, 0])

    @property
    def fewest_rows(self) -> int:
        """To `total` at a time, or adding up the chunks' results would cost more than finding them."""
        return 1 if self.matrix is None else 2 * self.matrix.shape[1]

    def of_rows(self, rows: slice) -> "Weights":
        return self if self.matrix is None else Weights(self.rows, self.matrix[rows])

    def tags_at(self, columns: Tensor | slice) -> TagWeights | None:
        return None if self.tags is None else self.tags.at(columns)

    def of_entries(self, rows: Tensor, tags: Tensor | slice, present: Tensor) -> tuple["Weights", Tensor]:
        """Weights for these entries, and each one's row there. Weighed tags make every entry a row of its own."""
        if self.tags is None:
            return self, rows.flatten()
        own = self.tags.at(tags).of_entries(present)
        matrix = own if self.matrix is None else self.matrix[rows.flatten()].mul_(own)
        return Weights(len(own), matrix, own[:, 0]), torch.arange(len(own), device=own.device)

    def count(self, scores: Scores, least: int) -> Tensor:
        """For each tag, the rows whose label is at least this."""
        slices = scores.row_slices(self.fewest_rows)
        return reduce(torch.add, (self.of_rows(rows).total((scores.labels[rows] >= least).float()) for rows in slices))

    def mean(self, values: Tensor) -> Tensor:
        return self.total(values) / self.rows

    def total(self, values: Tensor) -> Tensor:
        """Sum over the first axis, which runs over the rows."""
        if self.matrix is not None:
            with without_autocast(values.device):
                return (values.movedim(0, -1).to(self.matrix.dtype) @ self.matrix).double()
        return (values.sum(dtype=torch.float64) if values.ndim == 1 else column_sums(values))[..., None].double()

    def by_cell(self, cells: Tensor, size: int, values: Tensor | None = None, rows: Tensor | None = None) -> Tensor:
        """Sum `values` (default 1) into `size` cells. `rows` gives each entry's row, if not one each."""
        if self.matrix is None:
            sums = torch.bincount(cells, None if values is None else cast(values, torch.float64), size)
            return cast(sums.unsqueeze(1), torch.float64)
        order = argsort(cells)
        starts = torch.searchsorted(cells[order], torch.arange(size + 1, device=cells.device))
        return self.by_run(starts, order if rows is None else rows[order], None if values is None else values[order])

    def by_run(self, starts: Tensor, rows: Tensor | None, values: Tensor | None = None) -> Tensor:
        """Sum `values` (default 1) from each start to the next. The last start is the number of entries."""
        if self.matrix is not None and rows is not None:
            values = None if values is None else values.to(self.matrix.dtype)
            return F.embedding_bag(rows, self.matrix, starts[:-1], mode="sum", per_sample_weights=values).double()
        if values is None:
            return starts.diff()[:, None].double()
        return F.pad(values.cumsum(0, dtype=torch.float64), (1, 0))[starts].diff()[:, None]

    def before(self, places: Tensor, rows: Tensor | None) -> Tensor:
        """The weight of the entries ahead of each place. `rows` gives each entry's row."""
        if self.matrix is None or rows is None:
            return places[:, None].double()
        marks, mark_of = F.pad(places, (1, 0)).unique(return_inverse=True)
        return self.by_run(F.pad(marks, (1, 0)), rows[: int(marks[-1])]).cumsum_(0).index_select(0, mark_of[1:])

    def sort_(self, keys: Tensor) -> tuple[Tensor, Tensor | None]:
        """The keys sorted along the last axis, and where they came from if the weights need to know."""
        if self.matrix is None:
            return sort_(keys), None
        order = argsort(keys)
        return keys.gather(-1, order), order
