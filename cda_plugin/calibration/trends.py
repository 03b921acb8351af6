"""What classes have in common: the traits along which their scales and biases may trend."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from .._core.kernels import column_sums
from ..task.amounts import log_counts
from .likelihood import Likelihood

SCALE, BIAS = 0, 1
# Trends in one group share a prior width.
UNGROUPED, FREQUENCY, SHAPE, SLOPE = -1, 0, 1, 2


@dataclass(frozen=True)
class Trend:
    """One shared term: `values`, one per class, times a coefficient of about `width` at most."""

    part: int  # SCALE or BIAS
    values: np.ndarray
    width: float
    group: int = UNGROUPED
    trait: str = ""

    @property
    def name(self) -> str:
        return f"{('scale', 'bias')[self.part]} along {self.trait}"


def basis_of(trends: list[Trend]) -> np.ndarray:
    basis = np.zeros((len(trends[0].values), 2, len(trends)))
    for index, trend in enumerate(trends):
        basis[:, trend.part, index] = trend.values
    return basis


def class_trends(likelihood: Likelihood, scale: float, class_counts: Tensor | None, prior: Tensor) -> list[Trend]:
    """Trends along the training counts, and along the mean and the spread of each class's logit.

    The last two are measured on nearly every row, so they say much about a class with few labels.
    """
    ones = np.ones(likelihood.scores.classes)
    level, spread = _logit_traits(likelihood, scale)
    trends = [
        Trend(SCALE, scale * ones, 0.5),
        Trend(BIAS, level, 1, SHAPE, "level"),
        Trend(BIAS, spread, 3, SHAPE, "spread"),
        Trend(SCALE, scale * spread, 1, SHAPE, "spread"),
        Trend(SCALE, scale * level, 0.3, SLOPE, "level"),
    ]
    if likelihood.scores.multi_label:
        trends.append(Trend(BIAS, ones, 10, FREQUENCY))
    else:
        # Softmax ignores a common bias, but the solver's class-by-class curvature does not know that.
        trends += [Trend(BIAS, ones, 10), Trend(BIAS, _centred(prior.log().numpy()), 1, FREQUENCY, "the prior")]
    if class_counts is not None:
        size = _centred(log_counts(class_counts).numpy())
        bend = _centred(size**2) / 3
        trends += [Trend(BIAS, size, 1, FREQUENCY, "size"), Trend(SCALE, scale * size, 0.3, SLOPE, "size")]
        trends += [Trend(BIAS, bend, 0.5, SHAPE, "bend"), Trend(SCALE, scale * bend, 0.2, SLOPE, "bend")]
    if likelihood.unobserved is None:
        return trends
    # Only a straight trend of the bias is followed beyond the classes that show it.
    observed = ~likelihood.unobserved.numpy()
    return [
        trend
        if (trend.part, trend.group) == (BIAS, FREQUENCY)
        else replace(trend, values=trend.values.clip(trend.values[observed].min(), trend.values[observed].max()))
        for trend in trends
    ]


def _logit_traits(likelihood: Likelihood, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the log spread of each class's logit, on the rows that do not belong to it."""
    scores = likelihood.scores
    sums = torch.zeros(4, scores.classes, dtype=torch.float64, device=scores.device)
    for rows, logits, mask, (weights, squares) in likelihood.chunks():
        labels = scores.labels[rows]
        if scores.multi_label:
            weights.copy_(labels).neg_().add_(1)
        else:  # each class's rows weigh the same in total
            weights.copy_(1 / scores.label_counts[labels, None]).scatter_(1, labels[:, None], 0)
        if mask is not None:
            weights.masked_fill_(mask, 0)
        parts = [column_sums(weights), column_sums(torch.square(weights, out=squares))]
        sums += torch.stack(parts + [column_sums(weights.mul_(logits)) for _ in range(2)])
    weight, weight_squared, first, second = sums.cpu().numpy()
    known = weight > 0
    level, spread = np.zeros((2, scores.classes))
    if known.any():
        mean = first[known] / weight[known]
        variance = scale**2 * np.maximum(second[known] / weight[known] - mean**2, 0)
        per_row = weight_squared[known] / weight[known] ** 2
        level[known] = _denoised(scale * mean, np.mean(variance * per_row))
        spread[known] = _denoised(np.log(variance + 1e-3 * variance.mean() + 1e-6) / 2, per_row.mean())
    return level, spread


def _centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean()


def _denoised(values: np.ndarray, noise: float) -> np.ndarray:
    """Differences between classes, shrunk by the share of them that is sampling noise (James-Stein)."""
    return _centred(values) * max(0.0, 1 - noise / (values.var() + 1e-12))
