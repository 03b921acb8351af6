"""Doubts about how a data set's splits relate: images that are in two, and classes that training lacks."""

from typing import Any

import torch
from torch import Tensor

from .._core.errors import listed, warn
from .predictions import HeldOut, Predictions

# Public data sets share a few images between their splits, which moves no figure.
_TELLING_SHARE = 0.01


def warn_of_copies(held_out: HeldOut[Any], trained_on: Tensor | None = None) -> None:
    """`held_out` holds splits or their predictions, and `trained_on` the hashes of the training images."""
    pairs = [(rows, trained_on, "training") for rows in held_out.parts]
    pairs += [(held_out.scored, getattr(held_out.calibration, "row_ids", None), "calibration")]
    for rows, others, role in pairs:
        copies = 0 if others is None else int(torch.isin(rows.row_ids, others).sum())
        if copies and copies > _TELLING_SHARE * len(rows.row_ids):
            warn(
                f"{copies:,} of the {len(rows.row_ids):,} images of {rows.origin} are also {role} images, which makes "
                "the model look better than it is. Remove them from one of the splits."
            )


def warn_of_untrained_classes(held_out: HeldOut[Predictions]) -> None:
    assert held_out.class_counts is not None
    untrained = (held_out.class_counts == 0) & (sum(part.scores.label_counts.cpu() for part in held_out.parts) > 0)
    if untrained.any() and not held_out.task.multi_label:
        names = [held_out.task.names[index] for index in untrained.nonzero()[:, 0].tolist()]
        warn(
            f"There are held-out images of {listed(names, 5)} but no training images, so the model cannot know them. "
            "If the splits spell a class differently, rename it."
        )
