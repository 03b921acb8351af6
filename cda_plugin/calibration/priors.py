"""Class priors: checking the user's, and reading one off the calibration labels."""

from typing import TypeAlias

import torch
from torch import Tensor

from ..counts import checked_counts, log_counts
from ..errors import InputError, check_choice
from ..tensors import ArrayLike

Prior: TypeAlias = str | ArrayLike

# A share of exactly 0 would need an infinite bias, which no last layer can hold.
_SMALLEST_SHARE = 1e-12


def checked_prior(prior: Prior, classes: int, multi_label: bool) -> Tensor:
    """Class shares that sum to 1, or for a multi-label model each label's positive rate."""
    if isinstance(prior, str):
        check_choice("target_prior", prior, ["uniform"])
        if multi_label and classes > 1:
            raise InputError(
                "target_prior 'uniform' has no meaning for a multi-label model. "
                "Pass each label's positive rate, or no prior."
            )
        return torch.full((classes,), 1 / max(classes, 2), dtype=torch.float64)
    if classes == 1 and hasattr(prior, "__len__") and len(prior) == 2:
        return checked_prior(prior, 2, multi_label=False)[1:]
    shares = checked_counts(prior, classes, "target_prior")
    if not multi_label:
        return (shares / shares.sum()).clamp(min=_SMALLEST_SHARE)
    if shares.max() >= 1:
        raise InputError(f"target_prior holds {shares.max().item()}. Pass positive rates below 1.")
    return shares.clamp(_SMALLEST_SHARE, 1 - 1e-6)


def prior_logits(prior: Tensor, multi_label: bool) -> Tensor:
    """What a prior adds to the logits."""
    return prior.logit() if multi_label else prior.log()


def observed_prior(label_counts: Tensor, rows: int, multi_label: bool) -> Tensor:
    """The labels' own shares, with half a row for a class that has none."""
    if multi_label:
        return label_counts.clamp(0.5, rows - 0.5) / rows
    counts = label_counts.clamp(min=0.5)
    return counts / counts.sum()


def smoothed_prior(label_counts: Tensor, class_counts: Tensor | None) -> Tensor:
    """The class shares behind the calibration labels, without their sampling noise.

    The labels are Dirichlet-multinomial around `class_counts ** power`. The result averages over the power
    and the concentration. Nine tenths of the prior belief lie on exactly balanced, or like the training set.
    """
    powers = torch.zeros(1) if class_counts is None else torch.linspace(-1.5, 1.5, 25)
    trend = torch.zeros_like(label_counts) if class_counts is None else log_counts(class_counts)
    means = (powers[:, None] * trend).softmax(1)
    rows, classes = label_counts.sum(), len(label_counts)
    strengths = classes * torch.tensor([0.25, 1, 4, 16, 64, 256, 1e7], dtype=torch.float64)
    pseudo = strengths[:, None, None] * means
    log_evidence = ((pseudo + label_counts).lgamma() - pseudo.lgamma()).sum(2)
    log_evidence += (strengths.lgamma() - (strengths + rows).lgamma())[:, None]
    belief = torch.full_like(log_evidence, 1 / log_evidence.numel())
    usual = (powers == 0) | (powers == 1)
    belief[-1, usual] += 9 / int(usual.sum())
    weights = (log_evidence + belief.log()).flatten().softmax(0)
    return weights @ ((pseudo + label_counts) / (strengths[:, None, None] + rows)).flatten(0, 1)
