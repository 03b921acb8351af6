"""What a fit may learn from its rows, with a warning for whatever it may not."""

from dataclasses import dataclass

from torch import Tensor

from .._core.errors import listed, warn
from .._core.outliers import with_outliers_shrunk
from .._core.scores import Scores
from ..task import Task
from .methods import Method
from .priors import calibration_prior, has_one_outcome, unused_classes

# No row can vouch for what a matrix does to classes that were left out, so it needs nearly all of them.
_MOST_UNOBSERVED = 0.1


@dataclass(frozen=True)
class Screened:
    """The scores to fit on, their class mix, and the classes that they leave out."""

    scores: Scores
    prior: Tensor
    unobserved: Tensor | None
    one_outcome: bool
    unused: Tensor
    """Those of the `unobserved` classes of a softmax that training left out too."""

    @classmethod
    def of(cls, scores: Scores, task: Task, class_counts: Tensor | None, method: Method) -> "Screened":
        scores, outliers = with_outliers_shrunk(scores) if method.shrinks_outliers else (scores, 0)
        if outliers:
            warn(
                f"The logits of {outliers:,} of the {scores.rows:,} calibration rows dwarf the others', and were "
                "scaled down for the fit. Check those images, and the model's answers on them."
            )
        prior, unobserved = calibration_prior(scores, class_counts, method.follows_labels)
        unused = unused_classes(scores, unobserved, class_counts)
        found = cls(scores, prior, unobserved, has_one_outcome(scores), unused)
        found._warn_of_missing_rows(task)
        return found

    @property
    def can_mix(self) -> bool:
        # A softmax can run over the other classes, but a matrix would learn that a tag without positives never applies.
        allowed = 0 if self.scores.multi_label else _MOST_UNOBSERVED
        missing = 0 if self.unobserved is None else float((self.unobserved & ~self.unused).double().mean())
        return not self.one_outcome and missing <= allowed

    def _warn_of_missing_rows(self, task: Task) -> None:
        if self.one_outcome:
            label, tagged = int(self.scores.labels.amax()), self.scores.multi_label and task.classes > 1
            what = ("has no tag", "has every tag")[label] if tagged else f"is of the class {task.label_names[label]!r}"
            warn(
                f"Every calibration row {what}, so no bias could be fitted, and the temperature may be wrong for "
                "other images. Add rows of the other classes."
            )
        elif self.unobserved is not None and self.scores.multi_label:
            names = [task.names[tag] for tag in self.unobserved.nonzero()[:, 0].tolist()]
            warn(
                f"No calibration row has {listed(names, 5)}, though the training counts suggest many. The other "
                "tags' trends stand in for them. Add rows that have them, or check that they were labelled."
            )
