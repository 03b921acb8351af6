"""`compute_metrics` for the Trainer."""

from typing import Any

import torch
from torch import Tensor

from .._core.errors import InputError
from .._core.tensors import ArrayLike, as_tensor
from ..metrics import summary
from ..metrics.sums import Options
from ..task.amounts import checked_counts
from ..task.priors import Prior, check_prior_name


class TrainerMetrics:
    """Gives the Trainer `metrics.summary` with these options, with or without `batch_eval_metrics`."""

    def __init__(
        self,
        class_counts: ArrayLike = None,
        *,
        multi_label: bool | None = None,
        target_prior: Prior = None,
        **options: Any,
    ) -> None:
        Options(**options)  # a wrong option fails now, not after the first epoch
        check_prior_name(target_prior)
        self.options = {
            "class_counts": None if class_counts is None else checked_counts(class_counts),
            "multi_label": multi_label,
            "target_prior": target_prior,
            **options,
        }
        self._batches: list[tuple[Tensor, Tensor]] = []

    def __call__(self, prediction: Any, compute_result: bool = True) -> dict[str, float]:
        logits, labels = prediction[0], prediction[1]
        if labels is None:
            raise InputError("The evaluation set has no labels. Call its label column 'labels'.")
        # With eval_do_concat_batches=False, each is a list of batches.
        for outputs, targets in zip(logits, labels, strict=True) if isinstance(labels, list) else [(logits, labels)]:
            outputs = outputs[0] if isinstance(outputs, tuple | list) else outputs  # hidden states may follow
            self._batches.append((as_tensor(outputs, "logits").cpu(), as_tensor(targets, "labels").cpu()))
        if not compute_result:
            return {}
        batches, self._batches = self._batches, []
        logits, labels = batches[0] if len(batches) == 1 else map(torch.cat, zip(*batches, strict=True))
        return summary(logits=logits, labels=labels, **self.options)
