"""The scalar temperature that minimises NLL, by safeguarded Newton steps on its inverse."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from .._core.errors import warn
from .._core.kernels import LOG2_E, rows_of, wrong_signs
from .._core.masks import MASKED
from .._core.scores import Scores

# Newton's error is about the square of its last step, so this leaves about 1e-6.
_LAST_STEP = 1e-3
_FEW_ERRORS = 10
_ALL_RIGHT = "every calibration row is classified correctly, so NLL falls for ever as T shrinks"
_AT_CHANCE = "the logits predict these labels no better than chance, so NLL has no finite minimum"


@dataclass(frozen=True)
class _Objective:
    """Mean NLL as a function of `1/T`, in which it is convex."""

    scores: Scores
    bias: Tensor | None
    """For a softmax only."""

    def derivatives(self, inverse: float) -> tuple[float, float]:
        scores = self.scores
        sums_of = self._sigmoid_moments if scores.multi_label else self._softmax_moments
        by_row = torch.stack(tuple(scores.per_row(lambda rows, chunk: sums_of(chunk, rows, inverse))))
        sums = by_row.cpu().numpy().astype(float)
        if scores.multi_label:
            return float(sums[0].sum()) / scores.rows, float(sums[1].sum()) / scores.rows
        # The mean and the variance of the logit, less the label's.
        moments, unit = sums[1:] / sums[0], inverse * LOG2_E
        moments[1] -= moments[0] ** 2
        mean, variance = moments.sum(1).tolist()
        return mean / (scores.rows * unit) + self._lead, variance / (scores.rows * unit**2)

    @cached_property
    def _lead(self) -> float:
        return float((self.scores.top - self.scores.at(self.scores.labels)).mean(dtype=torch.float64))

    # nansum drops the 0 * -inf of masked classes, and costs no more than sum.
    def _softmax_moments(self, logits: Tensor, rows: slice, inverse: float) -> tuple[Tensor, ...]:
        gaps = (logits - rows_of(self.scores.top, rows).unsqueeze(1)).mul_(inverse * LOG2_E)
        powers = gaps.exp2() if self.bias is None else torch.add(gaps, self.bias, alpha=LOG2_E).exp2_()
        return powers.sum(1), powers.mul_(gaps).nansum(1), powers.mul_(gaps).nansum(1)

    def _sigmoid_moments(self, logits: Tensor, rows: slice, inverse: float) -> tuple[Tensor, ...]:
        wrongness = wrong_signs(self.scores.labels[rows], logits.dtype).mul_(logits)
        slopes = (wrongness * inverse).sigmoid_().mul_(wrongness)
        return slopes.nansum(1), wrongness.sub_(slopes).mul_(slopes).nansum(1)


def fit_temperature(scores: Scores, bias: Tensor | None = None) -> float:
    """The `T` that minimises the NLL of `logits / T + bias`, or a bounded one, with a warning."""
    temperature, problem = search_temperature(scores, bias)
    warn_of(problem)
    return temperature


def warn_of(problem: str | None) -> None:
    if problem:
        warn(f"The temperature had to be bounded: {problem}. Check the labels, or add rows.")


def search_temperature(scores: Scores, bias: Tensor | None = None, wary: bool = False) -> tuple[float, str | None]:
    """The temperature, and why it is not a minimum if it is not. If `wary`, a few near misses cannot sharpen it far."""
    objective = _Objective(scores, None if bias is None else bias.to(scores.device, scores.dtype))
    sample = objective if (few := scores.sample()) is None else _Objective(few, objective.bias)
    spread = logit_spread(sample.scores)
    low, high = 1e-2 / spread, 1e4 / spread
    start, problem = min(max(1.0, 0.5 / spread), 5 / spread), None

    def allowing_for(errors: float) -> float:
        """Platt's remedy: as if there were more errors in N + 2 rows. It never softens the model."""
        slope = errors * objective.derivatives(low / 100)[0] / (scores.rows + 2)
        return max(1.0, _newton(objective, start, low, high, slope)) if slope else 1.0

    if not _errors(sample.scores) and not _errors(scores):
        inverse, only_ties = allowing_for(1), objective.derivatives(low)[0] == 0
        problem = _AT_CHANCE if only_ties else _ALL_RIGHT
    else:
        if sample is not objective:
            start = _newton(sample, start, low, high, last_step=0.05)
        inverse = _newton(objective, start, low, high)
        if wary and inverse > 1 and (errors := _errors(scores)) < _FEW_ERRORS:
            inverse = allowing_for((1 - errors / _FEW_ERRORS) ** 2)
        if not low * 1.01 < inverse < high / 1.01:
            problem = _AT_CHANCE
    return 1 / inverse, problem


def _newton(
    objective: _Objective, inverse: float, low: float, high: float, slope: float = 0, last_step: float = _LAST_STEP
) -> float:
    """Where the derivative equals `slope`. A step that leaves the bracket is replaced by bisection."""
    while high > low * (1 + 1e-6):
        first, second = objective.derivatives(inverse)
        low, high = (low, inverse) if first > slope else (inverse, high)
        proposal = inverse - (first - slope) / second if second > 0 else -1.0
        if not low <= proposal <= high:
            proposal = max((low * high) ** 0.5, inverse / 3) if first > slope else (low * high) ** 0.5
        elif abs(proposal - inverse) <= last_step * inverse:
            return proposal
        inverse = proposal
    return inverse


def logit_spread(scores: Scores) -> float:
    """The size of a typical logit, which makes the search the same for logits of any scale."""
    for rows, chunk in scores.chunks():
        few = slice(None, None, 1 + chunk.numel() // 4096)
        gaps = abs(chunk[few].cpu().numpy() - (0 if scores.multi_label else scores.top[rows][few, None].cpu().numpy()))
        if len(gaps := np.sort(gaps[(gaps > 0) & (gaps < -MASKED / 2)])):
            return float(gaps[(len(gaps) - 1) // 2])
    return 1.0


def _errors(scores: Scores) -> int:
    """The wrong decisions, counted no further than tells whether they are few."""
    if not scores.multi_label:
        return int((scores.at(scores.labels) < scores.top).sum())
    errors = 0
    for rows, chunk in scores.chunks():
        if (errors := errors + int(torch.where(scores.present(rows), chunk < 0, chunk > 0).sum())) >= _FEW_ERRORS:
            break
    return errors
