"""The sums over rows that metrics are made of. Each is taken once, when a metric first asks for it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from .._core.kernels import joined
from .._core.scores import Scores
from .._core.tensors import ArrayLike
from ..task.amounts import checked_counts
from ..task.arrays import task_of
from .binning import Weights, check_bins
from .classwise import TACE_THRESHOLD, Binning, ClassBlock, check_tace_options, class_blocks
from .forecasts import Forecasts
from .groups import FEW_BELOW, MANY_ABOVE, shot_groups
from .ranking import ranking_scores
from .rowwise import RowStats
from .selective import ByConfidence
from .tally import Tally, sigmoid_losses


@dataclass(frozen=True)
class Options:
    """The settings of all metrics."""

    class_counts: ArrayLike = None
    n_bins: int = 10
    tace_bins: int | None = None
    uce_bins: int | None = None
    threshold: ArrayLike = 0.5
    many_above: float = MANY_ABOVE
    few_below: float = FEW_BELOW
    tace_threshold: float = TACE_THRESHOLD
    tace_weighting: str = "count"

    def __post_init__(self) -> None:
        for bins in {self.n_bins, self.tace_bins, self.uce_bins} - {None}:
            check_bins(bins)
        check_tace_options(self.tace_threshold, self.tace_weighting)


@dataclass(frozen=True, eq=False)
class Sums:
    """Every result has a last axis over the resamples of `weights`."""

    scores: Scores
    weights: Weights
    options: Options
    needs: Collection[str]
    """What the passes over the scores gather: any of "squares", "entropy", "widths", "ranges" and "areas"."""

    @cached_property
    def counts(self) -> Tensor | None:
        counts = self.options.class_counts
        return None if counts is None else checked_counts(counts, task_of(self.scores)).to(self.scores.device)

    @cached_property
    def groups(self) -> dict[str, Tensor]:
        return {} if self.counts is None else shot_groups(self.counts, self.options.many_above, self.options.few_below)

    @cached_property
    def rows(self) -> RowStats:
        return RowStats.of(self.scores, "squares" in self.needs, "entropy" in self.needs)

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(self.scores, self.weights, self.options.threshold)

    @cached_property
    def ranking(self) -> Tensor:
        """Each class's AP and, if "areas" are needed, its AUROC. For those a softmax ranks by probability."""
        scores, areas = self.scores, "areas" in self.needs
        if areas and scores.are_logits and not scores.multi_label:
            if scores.classes == 2:  # both have the area that the difference of their logits has
                (margins,) = scores.per_row(lambda _, chunk: [chunk[:, 1] - chunk[:, 0]])
                return ranking_scores(Scores(margins[:, None], scores.labels[:, None]), self.weights, self.labelled[:1])
            logs = joined((chunk.double().log_softmax(1) for _, chunk in scores.chunks()), scores.rows)
            scores = Scores(logs, scores.labels)
        return ranking_scores(scores, self.weights, self.labelled if areas else None)

    @cached_property
    def forecasts(self) -> Forecasts:
        return Forecasts(self.scores if self.scores.multi_label else self.rows, self.weights)

    @cached_property
    def by_confidence(self) -> ByConfidence:
        return ByConfidence.of(self.rows.confidence, self.rows.correct, self.weights)

    @cached_property
    def labelled(self) -> Tensor:
        """For each class, the rows that say whether it is present."""
        scores = self.scores
        return self.weights.count(scores, 0) if scores.has_gaps else scores.labelled_rows[:, None].double()

    @cached_property
    def sigmoid_losses(self) -> Tensor:
        """Each label's mean NLL, and its mean squared error."""
        return sigmoid_losses(self.scores, self.weights) / self.labelled

    @property
    def width_gaps(self) -> Tensor:
        """Probability minus hits in each class's equal-width bins."""
        return self._by_class[:, : self.options.n_bins]

    @property
    def range_errors(self) -> Tensor:
        return self._by_class[:, -1]

    @cached_property
    def _by_class(self) -> Tensor:
        parts = (block.errors_of(self.scores, self.weights) for block in self.class_blocks())
        return joined(parts, self.scores.classes)

    def class_blocks(self) -> Iterator[ClassBlock]:
        scores, options = self.scores, self.options
        widths = options.n_bins if "widths" in self.needs else None
        ranges = options.tace_bins or options.n_bins if "ranges" in self.needs else None
        binning = Binning(widths, ranges, options.tace_threshold, options.tace_weighting)
        confidence = self.rows.confidence if scores.are_logits and not scores.multi_label else None
        return class_blocks(scores, confidence, binning, self.weights)

    def relabelled(self, scores: Scores, weights: Weights, by_class: Tensor) -> "Sums":
        """For the same scores with other labels, given their class blocks' errors, so that no score is read again."""
        twin = replace(self, scores=scores, weights=weights)
        vars(twin)["_by_class"] = by_class
        if not scores.multi_label:
            vars(twin)["rows"] = replace(self.rows, scores=scores)
        return twin
