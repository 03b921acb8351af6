"""Rows whose logits dwarf the others', as a corrupt image's can. NLL has no bound, so one would decide a whole fit."""

from dataclasses import replace

from torch import Tensor

from .checks import rarest_labels
from .masks import MASKED
from .scores import Scores

USUAL_SHARE, TIMES_USUAL = 0.9, 3
"""A row is an outlier at so many times the usual size, which this share of the rows stay under."""
HARMLESS_NATS = 10
"""No row is shrunk below this size, so a few confident rows among many undecided ones keep their meaning."""
_SPARE_ROWS = 3


def with_outliers_shrunk(scores: Scores) -> tuple[Scores, int]:
    """The same scores, or a copy whose outliers have the usual size; and how many those are."""
    sizes = (scores.top - scores.means + (scores.means.abs() if scores.multi_label else 0)).nan_to_num_(0)
    usual = float(sizes.kthvalue(max(1, int(USUAL_SHARE * scores.rows))).values)

    def larger_than(size: float) -> Tensor:
        return (sizes > max(TIMES_USUAL * size, HARMLESS_NATS)).nonzero()[:, 0]

    outliers = larger_than(usual)
    if len(outliers) and len(typical := _typical_of_their_class(outliers, scores.labels)):
        outliers = larger_than(usual := float(sizes[typical].median()))
    if not usual or not len(outliers):
        return scores, 0
    values, rows = scores.values.to(scores.dtype, copy=True), outliers if scores.kept is None else scores.kept[outliers]
    large = values[rows]
    values[rows] = large.where(large <= MASKED, large * (max(usual, HARMLESS_NATS) / sizes[outliers, None]))
    return replace(scores, values=values), len(outliers)


def _typical_of_their_class(rows: Tensor, labels: Tensor) -> Tensor:
    """A rare class may have large logits as a rule, and those are evidence."""
    classes = rarest_labels(labels) + 1
    total = classes.bincount()
    as_a_rule = classes[rows].bincount(minlength=len(total)) > _SPARE_ROWS + 2 * (1 - USUAL_SHARE) * total
    return rows[as_a_rule[classes[rows]]]
