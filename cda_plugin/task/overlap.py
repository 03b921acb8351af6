"""How a data set's splits relate: images that are in two, and classes that training lacks."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .._core.errors import listed, warn
from .predictions import HeldOut, Predictions

# Public data sets share a few images between their splits, which moves no figure.
_TELLING_SHARE = 0.01


def without_copies(held_out: HeldOut[Any], trained_on: Tensor | None = None) -> HeldOut[Any]:
    """Held-out rows that are no training images, and scored rows that are no calibration images.

    `held_out` holds splits or their predictions, and `trained_on` the hashes of the training images.
    """
    calibration, scored = (_apart(rows, trained_on, "training") for rows in (held_out.calibration, held_out.scored))
    scored = _apart(scored, getattr(calibration, "row_ids", None), "calibration")
    if scored is None:
        calibration, scored = None, calibration
    if scored is None:  # people try their set-up on one small folder, copied for each split
        warn("No other image is held out, so these are used all the same. Do not trust the report or the calibration.")
        return held_out
    return replace(held_out, calibration=calibration, scored=scored)


def _apart(rows: Any, others: Tensor | None, role: str) -> Any:
    """None where no row is left."""
    if rows is None or others is None or (copied := torch.isin(rows.row_ids, others)).float().mean() <= _TELLING_SHARE:
        return rows
    copies = int(copied.sum())
    warn(
        f"{copies:,} of the {len(copied):,} images of {rows.origin} are also {role} images, so they do not count as "
        "held out. Remove them from one of the splits."
    )
    return None if copied.all() else rows.take((~copied).nonzero()[:, 0], f"{rows.origin} without {role} images")


def warn_of_untrained_classes(held_out: HeldOut[Predictions]) -> None:
    assert held_out.class_counts is not None
    untrained = (held_out.class_counts == 0) & (sum(part.scores.label_counts.cpu() for part in held_out.parts) > 0)
    if untrained.any() and not held_out.task.multi_label:
        names = [held_out.task.names[index] for index in untrained.nonzero()[:, 0].tolist()]
        warn(
            f"There are held-out images of {listed(names, 5)} but no training images, so the model cannot know them. "
            "If the splits spell a class differently, rename it."
        )
