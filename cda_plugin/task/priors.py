"""The class shares that a user names."""

from typing import TypeAlias

import torch
from torch import Tensor

from .._core.errors import InputError, check_choice
from .._core.tensors import ArrayLike
from .amounts import per_label
from .classes import Task

Prior: TypeAlias = str | ArrayLike

NO_SHARE = 1e-12
"""Stands for a share of 0, which would need an infinite bias that no last layer can hold."""


def check_prior_name(prior: Prior) -> None:
    """What can be refused before the classes are known."""
    if isinstance(prior, str):
        check_choice("target_prior", prior, ["uniform"])


def checked_prior(prior: Prior, task: Task) -> Tensor:
    """Class shares that sum to 1, or for a multi-label model each label's positive rate."""
    check_prior_name(prior)
    if isinstance(prior, str):
        if task.multi_label and task.classes > 1:
            raise InputError(
                "target_prior 'uniform' has no meaning for a multi-label model. "
                "Pass each label's positive rate, or no prior."
            )
        prior = torch.ones(len(task.label_names))
    shares = per_label(prior, task, "target_prior")
    if not task.multi_label or len(shares) > task.classes:
        return (shares / shares.sum()).clamp(NO_SHARE, 1 - 1e-6 if task.multi_label else 1)[-task.classes :]
    if shares.max() >= 1:
        raise InputError(f"target_prior holds {shares.max().item()}. Pass positive rates below 1.")
    return shares.clamp(NO_SHARE, 1 - 1e-6)


def lacking_rows(label_counts: Tensor, prior: Tensor) -> Tensor:
    """Which classes will occur, but have no row."""
    return (label_counts == 0) & (prior > 2 * NO_SHARE)


def outcome_weights(rates: Tensor, positives: Tensor, labelled: Tensor) -> Tensor:
    """What a negative and a positive row of each label count as, to give it its rate; 1 where it lacks either kind."""
    seen = torch.stack([labelled - positives, positives])
    return (torch.stack([1 - rates, rates]) * labelled / seen).where(seen.amin(0) > 0, 1)


def prior_logits(prior: Tensor, multi_label: bool) -> Tensor:
    """What a prior adds to the logits."""
    return prior.logit() if multi_label else prior.log()
