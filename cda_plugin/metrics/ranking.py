"""Average precision and AUROC. Only the ranks of the positives matter, so nothing else is accumulated."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from .._core.kernels import argsort, chunk_size, joined, transposed
from .._core.scores import Scores
from .binning import TINY, Weights, level_starts
from .packed_ranking import packed_ranking

_CHUNKS_IN_A_BLOCK = 14  # enough for the sort, which is most of the work, to use every core
_FEW_POSITIVES = 0.004


def ranking_scores(scores: Scores, weights: Weights, labelled: Tensor | None = None) -> Tensor:
    """Each class's AP by the scores as given, and NaN without positives: (classes, 1, resamples).

    Given the weight of each class's `labelled` rows, its AUROC follows on the middle axis.
    """
    packs = weights.matrix is None and weights.tags is None and _packing_pays(scores)

    def of_block(columns: slice, block: Tensor) -> Tensor:
        found = packed_ranking(block, scores.labels[:, columns].to(torch.int8), labelled is not None) if packs else None
        if found is not None:
            return found
        if scores.has_gaps:
            block = block.masked_fill(scores.labels[:, columns] < 0, -torch.inf)
        own = replace(weights, tags=weights.tags_at(columns))
        return _of_block(block, *scores.positives_in(columns), own, None if labelled is None else labelled[columns])

    blocks = scores.column_blocks(_CHUNKS_IN_A_BLOCK)
    if weights.matrix is not None:
        blocks = (part for each in blocks for part in _by_positives(*each, scores, weights.matrix.shape[1]))
    return joined((of_block(*each) for each in blocks), scores.classes)


def _by_positives(columns: slice, block: Tensor, scores: Scores, resamples: int) -> Iterator[tuple[slice, Tensor]]:
    """Parts of a block whose positives, each with a value for every resample, fill about one chunk."""
    chunk_of_class = scores.label_counts[columns].cumsum(0) * resamples // chunk_size(block.device)
    start = columns.start
    for part in block.split(chunk_of_class.unique_consecutive(return_counts=True)[1].tolist(), 1):
        yield slice(start, start := start + part.shape[1]), part


def _packing_pays(scores: Scores) -> bool:
    """Few positives are found faster by searching for each."""
    if not scores.multi_label or scores.has_gaps or (scores.device.type, scores.dtype) != ("cpu", torch.float32):
        return False
    sample = scores.labels[:: 1 + scores.rows // 64]
    return bool(sample.count_nonzero() > _FEW_POSITIVES * sample.numel())


def _of_block(
    block: Tensor, hit_rows: Tensor, hit_columns: Tensor, weights: Weights, labelled: Tensor | None
) -> Tensor:
    rows, classes = block.shape
    keys, own_scores = transposed(block), block[hit_rows, hit_columns]
    if weights.matrix is None:  # ties speed a sort up, but slow down one that keeps the order
        _tie_below_positives_(keys, hit_columns, own_scores)
    ranked, order = weights.sort_(keys)
    # Where each positive's run of ties begins, counting through the sorted classes end to end.
    places = hit_columns * rows + _count_below(ranked, hit_columns, own_scores)
    by_place = argsort(places)
    places, hit_rows, hit_columns = places[by_place], hit_rows[by_place], hit_columns[by_place]
    cuts = level_starts(hit_columns, weights.most_levels)
    columns, levels = hit_columns[cuts[:-1]], places[cuts[:-1]]
    class_ends = (columns + 1) * rows

    def weight_from(starts: Tensor, ends: Tensor, entries: Tensor | None) -> Tensor:
        ahead = weights.before(torch.cat([starts, ends]), entries)
        return ahead[len(starts) :].sub_(ahead[: len(starts)])

    def by_class(values: Tensor) -> Tensor:
        return own.new_zeros(classes, own.shape[1]).index_add_(0, columns, values)

    entries = None if order is None else order.flatten()
    own = weights.by_run(cuts, hit_rows)
    retrieved = weight_from(levels, class_ends, entries)
    relevant = weight_from(torch.searchsorted(places, levels), torch.searchsorted(places, class_ends), hit_rows)
    positives = by_class(own)
    weighed = retrieved  # AUROC does not depend on a tag's rate
    if tags := weights.tags_at(columns):
        weighed, relevant = tags.total(retrieved, relevant), tags.present * relevant
    found = [by_class(relevant.div_(weighed.clamp_(min=TINY)).mul_(own)) / positives]
    if labelled is not None:
        tie_ends = columns * rows + _count_below(ranked, columns, own_scores[by_place[cuts[1:] - 1]], right=True)
        # Rows above a positive, with ties as half. Pairs of two positives make up half the square of their weight.
        above = (by_class(retrieved.add_(weight_from(tie_ends, class_ends, entries)).mul_(own)) - positives**2) / 2
        negatives = labelled - positives
        found.append(1 - above / (positives * negatives.where(negatives > 1e-4 * positives.clamp(max=1), torch.nan)))
    return torch.stack(found, 1)


def _tie_below_positives_(keys: Tensor, columns: Tensor, own_scores: Tensor) -> None:
    """The order of the scores below all of a class's positives changes nothing."""
    limits = torch.finfo(keys.dtype)
    lowest = keys.new_full([len(keys)], limits.max).scatter_reduce_(0, columns, own_scores, "amin")
    keys.clamp_(min=(lowest - lowest.abs() / 1024 - limits.tiny)[:, None])


def _count_below(ranked: Tensor, columns: Tensor, values: Tensor, right: bool = False) -> Tensor:
    """How many scores of its own class lie below each value. `columns` and each row of `ranked` ascend."""
    slots = torch.arange(len(columns), device=columns.device) - torch.searchsorted(columns, columns)
    queries = ranked.new_zeros(len(ranked), int(slots.max()) + 1 if len(slots) else 0)
    queries[columns, slots] = values
    return torch.searchsorted(ranked, queries, right=right)[columns, slots]
