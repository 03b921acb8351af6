"""Scores with their labels, read in cache-sized chunks and never copied whole."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from .kernels import argsort, chunk_size, flat_positions_above, joined, positive_counts, row_argmax
from .masks import MASKED, MILD_MASK, ORDINARY, is_mask, row_means
from .tensors import cast, working_dtype

IGNORE_INDEX = -100
"""The label of a row, or of one entry of a multi-hot row, that nobody labelled."""
_NARROW = 16
_SAMPLED_ABOVE, _SAMPLE_STRIDE = 1 << 21, 16


@dataclass(frozen=True, eq=False)
class Scores:
    """Logits or probabilities of shape (rows, classes), with class ids (rows,) or multi-hot labels.

    An unlabelled multi-hot entry is read as an absent label with probability 0, which adds nothing to a sum.
    """

    values: Tensor
    labels: Tensor
    are_logits: bool = True
    kept: Tensor | None = None
    """The rows of `values` that `labels` belong to, where some are left out."""
    names: tuple[str, ...] | None = None
    """Of the columns, where a caller's scores have them."""

    @property
    def rows(self) -> int:
        return self.labels.shape[0]

    @property
    def classes(self) -> int:
        return self.values.shape[1]

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    @property
    def dtype(self) -> torch.dtype:
        return working_dtype(self.values)

    @property
    def device(self) -> torch.device:
        return self.values.device

    def row_slices(self, fewest_rows: int = 1) -> list[slice]:
        step = max(fewest_rows, chunk_size(self.device) // self.classes)
        return [slice(start, start + step) for start in range(0, self.rows, step)]

    def chunks(self, fewest_rows: int = 1) -> Iterator[tuple[slice, Tensor]]:
        """Blocks of rows in at least float32. They may be views: do not write to them."""
        for rows in self.row_slices(fewest_rows):
            yield rows, self._read(self.values[rows if self.kept is None else self.kept[rows]], rows)

    def probability_chunks(self) -> Iterator[tuple[slice, Tensor]]:
        for rows, chunk in self.chunks():
            yield rows, chunk if not self.are_logits else chunk.sigmoid() if self.multi_label else chunk.softmax(1)

    def probability_of(self, columns: Tensor) -> Tensor:
        """Each row's probability of the given class, rounded as a user's own softmax rounds it."""
        parts = (probs.gather(1, columns[rows, None])[:, 0] for rows, probs in self.probability_chunks())
        return joined(parts, self.rows)

    def _read(self, block: Tensor, *place: slice) -> Tensor:
        block = cast(block, self.dtype)
        if self.multi_label and self.has_gaps:
            return block.masked_fill(self.labels[place] < 0, -torch.inf if self.are_logits else 0)
        return block

    def present(self, rows: slice) -> Tensor:
        """Which labels these rows have, of multi-hot labels."""
        return self.labels[rows] > 0

    def per_row(self, compute: Callable[[slice, Tensor], Sequence[Tensor]]) -> Sequence[Tensor]:
        """The vectors that `compute` makes of each chunk, each joined over all rows."""
        if self.kept is None and self.values.numel() <= chunk_size(self.device):
            return compute(rows := slice(0, self.rows), self._read(self.values, rows))
        return joined((torch.stack(tuple(compute(*chunk))) for chunk in self.chunks()), self.rows, dim=1).unbind()

    def column_blocks(self, chunks: int = 2) -> Iterator[tuple[slice, Tensor]]:
        """Blocks of columns, each the size of some `chunks` and at least a cache line wide."""
        step = max(16, chunks * chunk_size(self.device) // self.rows)
        for start in range(0, self.classes, step):
            columns = slice(start, min(start + step, self.classes))
            block = self.values[:, columns]
            yield columns, self._read(block if self.kept is None else block[self.kept], slice(None), columns)

    def subset(self, rows: Tensor) -> "Scores":
        kept = rows if self.kept is None else self.kept[rows]
        return Scores(self.values[kept], self.labels[rows], self.are_logits)

    def sample(self) -> "Scores | None":
        """Of many scores, a few rows, on which a solver can take its first long steps."""
        many = self.rows * self.classes > _SAMPLED_ABOVE
        return self.subset(torch.arange(0, self.rows, _SAMPLE_STRIDE, device=self.device)) if many else None

    def relabelled(self, labels: Tensor) -> "Scores":
        twin = Scores(self.values, labels, self.are_logits, self.kept, self.names)
        if not self.multi_label:
            vars(twin).update(top=self.top, predicted=self.predicted)
        return twin

    def with_plain_masks(self) -> "Scores":
        """The same with -inf for each mild mask, so that one comparison finds them all. A row's label stays."""
        if self._lowest > MILD_MASK or self.top.abs().median() >= ORDINARY:
            return self
        values = self.values[slice(None) if self.kept is None else self.kept]
        masks = is_mask(values)
        masks = masks & (self.labels <= 0) if self.multi_label else masks.scatter(1, self.labels[:, None], False)
        plain = values.masked_fill(masks, -torch.inf)
        return replace(self, values=plain if self.kept is None else self.values.index_copy(0, self.kept, plain))

    def at(self, columns: Tensor) -> Tensor:
        """Each row's score in the given column."""
        if self.kept is None:
            return cast(self.values.gather(1, columns.unsqueeze(1)).squeeze(1), self.dtype)
        return self.values[self.kept, columns].to(self.dtype)

    @property
    def is_narrow(self) -> bool:
        """Whether rows are so short that finding where each is largest costs no more than finding how large."""
        return self.classes <= _NARROW and not self.multi_label

    @cached_property
    def _maxima(self) -> tuple[Tensor, Tensor]:
        return self.values.max(1)

    @cached_property
    def top(self) -> Tensor:
        """Each row's largest score, or NaN if it holds one."""
        top = cast(self._maxima[0] if self.is_narrow else self.values.amax(1), self.dtype)
        return top if self.kept is None else top[self.kept]

    @cached_property
    def mean_top(self) -> float:
        """One number, by which most checks of all rows can be skipped."""
        return float(self.top.sum()) / self.rows

    @cached_property
    def means(self) -> Tensor:
        """Each row's mean logit, or NaN if all its classes are masked."""
        return self.per_row(lambda _, chunk: [row_means(chunk, chunk <= MASKED if self.has_masks else None)[:, 0]])[0]

    @cached_property
    def positives(self) -> tuple[Tensor, Tensor]:
        """The row and the class of each positive label, sorted by class."""
        if self.multi_label:
            parts = [
                flat_positions_above(self.labels[rows], 0) + rows.start * self.classes for rows in self.row_slices()
            ]
            positions = torch.cat(parts)
            rows, classes = positions // self.classes, positions % self.classes
        else:
            rows, classes = torch.arange(self.rows, device=self.device), self.labels
        order = argsort(classes)
        return rows.index_select(0, order), classes.index_select(0, order)

    def positives_in(self, columns: slice) -> tuple[Tensor, Tensor]:
        """`positives` for a block of columns, which are counted from its start."""
        rows, classes = self.positives
        if columns.stop - columns.start == self.classes:
            return rows, classes
        first, last = torch.searchsorted(classes, classes.new_tensor([columns.start, columns.stop])).tolist()
        return rows[first:last], classes[first:last] - columns.start

    @cached_property
    def predicted(self) -> Tensor:
        if self.is_narrow:
            return self._maxima[1] if self.kept is None else self._maxima[1][self.kept]
        if self.kept is None and self.values.dtype == self.dtype and self.values.is_contiguous():
            return row_argmax(self.values)
        return self.per_row(lambda _, chunk: [row_argmax(chunk)])[0]

    @cached_property
    def _lowest(self) -> float:
        return float(self.values.amin())

    @property
    def has_masks(self) -> bool:
        """Whether any class is ruled out."""
        return self.has_gaps or not self._lowest > MASKED

    @cached_property
    def has_gaps(self) -> bool:
        """Whether any multi-hot entry is unlabelled."""
        return self.multi_label and int(self.labels.amin()) < 0

    @cached_property
    def labelled_rows(self) -> Tensor:
        """For each class, the rows that say whether it is present."""
        if self.has_gaps:
            return sum((self.labels[rows] >= 0).sum(0) for rows in self.row_slices())  # type: ignore[return-value]
        return torch.full([self.classes], self.rows, device=self.device)

    @cached_property
    def label_counts(self) -> Tensor:
        return positive_counts(self.labels) if self.multi_label else self.labels.bincount(minlength=self.classes)
