"""The rows of a training run: the long-tail cut, and what is held out."""

from dataclasses import dataclass
from typing import Literal

import xxhash

from .._core.checks import is_labelled
from .._core.errors import InputError
from .._core.files import public_name
from ..data.counting import tally
from ..data.cuts import divide, halved, long_tail_sizes, take_per_class
from ..data.roles import Roles
from ..data.sources import DataSource
from ..data.split import Split
from ..task import HeldOut, Task, match
from ..task.overlap import without_copies

# Held out of the training rows, half to calibrate and half to score, where a data set has no other split.
_HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Cuts:
    long_tail_ratio: float | None = None
    long_tail_profile: Literal["exponential", "step"] = "exponential"
    calibration_from_train: float | None = None
    data_seed: int = 0
    cross_fit: bool = False


def training_rows(source: DataSource, roles: Roles, cuts: Cuts) -> tuple[Split, HeldOut[Split]]:
    """Three sets of rows that do not overlap. The task is the data's own."""
    found = source.open()
    train, calibration, scored = splits = roles.assign(found, unsplit_is_train=True)
    if train is None:
        raise InputError(f"{source.dataset} has no training split, only {', '.join(found)}. Set train_split.")
    if any(split is not None and split.name == train.name for split in (calibration, scored)):
        raise InputError(f"The split {train.name!r} cannot be trained on and held out. Use calibration_from_train.")
    known = [split.known_labels() for split in splits if split is not None]
    taught = known[0].values[is_labelled(known[0].values)]
    if (taught == taught[:1]).all():
        raise InputError(
            f"The split {train.name!r} has fewer than two classes. Put each class in a folder of its own, "
            "or name the column of labels with --label-column."
        )
    task = match(None, known)
    train = train.take(is_labelled(train.labels(task)).nonzero()[:, 0], f"the training rows of '{train.name}'")

    def held_out_of(rows: Split, share: float) -> tuple[Split, Split]:
        taken, rest = divide(rows.labels(task), share, cuts.data_seed, rows.row_ids)
        if not len(taken) or not len(rest):
            raise InputError(f"The split {rows.name!r} has too few rows to hold some out. Add rows.")
        return rows.take(taken, f"'{rows.name}', held out by class with seed {cuts.data_seed}"), rows.take(rest)

    if cuts.calibration_from_train is not None:
        calibration, train = held_out_of(train, cuts.calibration_from_train)
    if scored is None:
        scored, train = held_out_of(train, _HELD_OUT_SHARE)
    if cuts.long_tail_ratio is not None:
        train = _long_tail(train, task, cuts.long_tail_ratio, cuts)
    counts = tally(train.labels(task), task.classes).double()
    held_out = HeldOut(public_name(source.dataset), task, calibration, scored, counts, train.origin, source.commit)
    held_out = without_copies(held_out, train.row_ids)
    if held_out.calibration is not None or cuts.cross_fit:
        return train, held_out
    return train, halved(held_out, held_out.scored.labels(task), cuts.data_seed, held_out.scored.row_ids)


def _long_tail(train: Split, task: Task, ratio: float, cuts: Cuts) -> Split:
    if task.multi_label:
        raise InputError("long_tail_ratio needs one label for each image. Remove it for a multi-label data set.")
    labels = train.labels(task)
    sizes = long_tail_sizes(int(labels.bincount().max()), task.classes, ratio, cuts.long_tail_profile)
    origin = f"{train.origin}, cut to a long tail of ratio {ratio:g}"
    return train.take(take_per_class(labels, sizes, cuts.data_seed), origin)


def digest(rows: Split, task: Task) -> str:
    """A hash of the images, their labels and the classes' names."""
    return xxhash.xxh3_128_hexdigest(
        repr((task.names, rows.row_ids.tolist())).encode() + rows.labels(task).numpy().tobytes()
    )
