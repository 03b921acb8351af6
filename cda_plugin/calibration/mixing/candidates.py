"""Linear classifiers on the logits, each of which may know what the per-class map does not."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.kernels import spectrum
from .targets import Targets


class Linear(NamedTuple):
    """Scores that are `features @ weight + bias`."""

    weight: Tensor
    bias: Tensor


def weighted_sum(candidates: list[Linear], shares: list[float]) -> Linear:
    weights, biases = (torch.stack(parts) for parts in zip(*candidates, strict=True))
    return Linear(*(torch.tensordot(parts.new_tensor(shares), parts, 1) for parts in (weights, biases)))


@dataclass(frozen=True)
class Moments:
    """Sums over some rows. Those of the other folds are the total less a fold's."""

    rows: Tensor
    sums: Tensor
    products: Tensor
    class_rows: Tensor
    class_sums: Tensor
    expected_rows: Tensor
    """As `class_rows` and `class_sums`, with the per-class map's probabilities in place of the labels."""
    expected_sums: Tensor

    @classmethod
    def of(cls, features: Tensor, targets: Targets, probs: Tensor) -> "Moments":
        labels, (rows, rank), classes = targets.labels, features.shape, probs.shape[1]
        if labels.ndim == 2:
            by_class = labels.sum(0), labels.T @ features
        else:
            by_class = (
                labels.bincount(minlength=classes),
                features.new_zeros(classes, rank).index_add_(0, labels, features),
            )
        return cls(
            features.new_tensor(rows),
            features.sum(0),
            features.T @ features,
            *by_class,
            probs.sum(0),
            probs.T @ features,
        )

    def plus(self, other: "Moments", sign: int = 1) -> "Moments":
        return Moments(*(getattr(self, each.name).add(getattr(other, each.name), alpha=sign) for each in fields(self)))

    @property
    def mean(self) -> Tensor:
        return self.sums / self.rows

    def covariance(self) -> Tensor:
        return self.products / self.rows - torch.outer(self.mean, self.mean)

    def noise(self, multi_label: bool) -> Tensor:
        """The covariance within classes; or for tags, which overlap, that of all rows."""
        if multi_label:
            return self.covariance()
        between = self.class_sums.T @ (self.class_sums / self.class_rows.clamp(min=1)[:, None])
        freedom = self.rows - (self.class_rows > 0).sum()
        return (self.products - between) / freedom if freedom > 0 else self.covariance()


def _spectrum(covariance: Tensor, shares: Sequence[float]) -> tuple[Tensor, list[Tensor]]:
    """Its eigenvectors, and its eigenvalues with each share of them replaced by their mean."""
    variances, directions = (each.float() for each in spectrum(covariance.double()))
    mean = variances.mean() + 1e-12
    return directions, [(1 - share) * variances + share * mean for share in shares]


def noise_whitening(moments: Moments, multi_label: bool, share: float) -> Tensor:
    """The matrix that turns down the directions in which rows of one class differ most."""
    directions, (variances,) = _spectrum(moments.noise(multi_label), [share])
    return directions * variances.rsqrt()


def discriminants(moments: Moments, multi_label: bool, shares: Sequence[float], prior_rows: float) -> list[Linear]:
    """Log likelihood ratios under Gaussian classes that share one covariance."""
    directions, spectra = _spectrum(moments.noise(multi_label), shares)
    expected = (moments.expected_sums + 1e-3 * moments.mean) / (moments.expected_rows[:, None] + 1e-3)
    means = (moments.class_sums + prior_rows * expected) / (moments.class_rows[:, None] + prior_rows)
    rotated, found = (means - moments.mean) @ directions, []
    for variances in spectra:
        weight = directions @ (rotated / variances).T
        found.append(Linear(weight, -(rotated.square() / variances).sum(1) / 2 - moments.mean @ weight))
    return found


def with_equal_lengths(candidate: Linear, moments: Moments, gaussian: bool = True) -> Linear:
    """A few rows give a class's direction fairly well, but not its length (Kang et al., 2020).

    A penalty keeps its weights short, and noise inflates the distance of its mean, which a discriminant's bias holds.
    """
    weight, bias = candidate
    squares = -2 * (bias + moments.mean @ weight) if gaussian else weight.square().sum(0)
    lengths = squares.clamp(min=1e-12).sqrt()
    weight = weight * (lengths.mean() / lengths).where(moments.class_rows > 0, 0)
    return Linear(weight, -moments.mean @ weight)


def regressions(
    moments: Moments,
    features: Tensor,
    offsets: Tensor,
    targets: Targets,
    settings: Sequence[tuple[float, float]],
    steps: int,
) -> list[Linear]:
    """Corrections to `offsets`, by penalised likelihood. They win where classes are few, or far from Gaussian."""
    directions, spectra = _spectrum(moments.covariance(), [share for share, _ in settings])
    rotated, found = (features - moments.mean) @ directions, []
    for variances, (_, penalty) in zip(spectra, settings, strict=True):
        inputs = torch.nn.functional.pad(rotated * variances.rsqrt(), (0, 1), value=1)
        solution = logistic_regression(inputs, offsets, targets, penalty, steps)
        weight = directions * variances.rsqrt() @ solution[:-1]
        found.append(Linear(weight, solution[-1] - moments.mean @ weight))
    return found


def logistic_regression(inputs: Tensor, offsets: Tensor, targets: Targets, penalty: float, steps: int) -> Tensor:
    """The `W` that minimises the NLL of `offsets + inputs @ W` plus `penalty * |W|^2 / 2`.

    Conjugate gradients, with each step's length from the curvature along it. The inputs should be uncorrelated.
    """
    weight, logits = inputs.new_zeros(inputs.shape[1], offsets.shape[1]), offsets
    value, direction, last, last_size = targets.losses(logits).sum(), weight, weight, torch.inf
    input_power = inputs.square().mean(0)[:, None]
    for _ in range(steps):
        probs = targets.probabilities(logits)
        gradient = torch.addmm(weight, inputs.T, targets.residuals(probs), beta=penalty)
        scaled = gradient / (input_power * torch.addcmul(probs, probs, probs, value=-1).sum(0) + penalty)
        size = float((gradient * scaled).sum())
        if size <= 5e-5 * value:
            break
        direction = max(0.0, (size - float((last * scaled).sum())) / last_size) * direction - scaled
        change, last, last_size = inputs @ direction, gradient, size
        length = -float(
            (gradient * direction).sum() / (targets.curvature(probs, change[None]) + penalty * direction.square().sum())
        )
        for _ in range(8):  # the curvature can grow along the step
            moved, moved_logits = weight.add(direction, alpha=length), logits.add(change, alpha=length)
            if (lower := targets.losses(moved_logits).sum() + penalty * moved.square().sum() / 2) < value:
                weight, logits, value = moved, moved_logits, lower
                break
            length /= 3
    return weight
