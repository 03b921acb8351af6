"""The threshold of a two-class model for a required sensitivity or specificity."""

import torch
from torch import Tensor

from .._core.errors import InputError, warn
from .._core.scores import Scores
from .rules import NEVER, ROUNDING
from .shortlists import lower_quantile, rows_needed


def operating_point(scores: Scores, sensitivity: float | None, specificity: float | None) -> Tensor:
    """A conformal quantile of one class's probabilities, so the level holds on average on new rows."""
    if scores.classes > 1:
        raise InputError("sensitivity and specificity need two classes. Pass one label's column, or use precision.")
    probs, labels = torch.cat([chunk[:, 0] for _, chunk in scores.probability_chunks()]).double(), scores.labels[:, 0]
    if sensitivity is not None:
        rows, miss, kind, outcome = probs[labels == 1], 1 - sensitivity, "positive", "Every row is called positive"
        threshold = lower_quantile(rows, miss) * (1 - ROUNDING)
    else:
        assert specificity is not None
        rows, miss, kind, outcome = probs[labels == 0], 1 - specificity, "negative", "No row is called positive"
        threshold = -lower_quantile(-rows, miss) * (1 + ROUNDING) + 1e-30 if len(rows) >= rows_needed(miss) else NEVER
    if len(rows) < rows_needed(miss):
        warn(
            f"{outcome}: a level of {1 - miss:.4g} takes {rows_needed(miss):,} {kind} rows, and there are {len(rows)}."
        )
    return torch.tensor([threshold])
