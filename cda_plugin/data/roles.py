"""Which rows train, which calibrate and which are scored. They never overlap."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from .._core.checks import is_labelled
from .._core.errors import InputError, listed
from .._core.files import public_name
from ..task import HeldOut, LabelMap, Task, match
from ..task.overlap import without_copies
from .counting import tally
from .disk import images_under
from .listing import UNSPLIT, Listing
from .sources import DataSource, as_dataset, split_for
from .split import Split

# Beyond so many for each held-out row, reading the training images to look for copies would be most of the job.
_TRAINING_ROWS_PER_ROW = 10


class Splits(NamedTuple):
    train: Split | None
    calibration: Split | None
    """None where `scored` is the only held-out split."""
    scored: Split | None


@dataclass(frozen=True)
class Roles:
    """The splits and columns that the user named. The others go by their conventional names."""

    train_split: str | None = None
    calibration_split: str | None = None
    test_split: str | None = None
    image_column: str | None = None
    label_column: str | None = None

    def assign(self, splits: Mapping[str, Any], unsplit_is_train: bool = False) -> Splits:
        asked = {"train": self.train_split, "validation": self.calibration_split, "test": self.test_split}
        for name in asked.values():
            _check_split(name, splits)
        free = {name: split for name, split in splits.items() if name not in asked.values()}
        train = asked["train"] or split_for("train", splits)
        train = train or (UNSPLIT if unsplit_is_train and UNSPLIT in free else None)
        free.pop(train or "", None)

        def opened(name: str) -> Split:
            return Split.of(splits[name], name, self.image_column, self.label_column)

        def held_out(name: str | None) -> Split | None:
            """Many data sets hide their test labels, by leaving the column out or filling it with -1."""
            if name is None or list(splits[name].features or ()) == ["image"]:
                return None
            split = opened(name)
            return split if is_labelled(split.known_labels().values).any() else None

        calibration, scored = (held_out(asked[role] or split_for(role, free)) for role in ("validation", "test"))
        for name, split in ((self.calibration_split, calibration), (self.test_split, scored)):
            if name is not None and split is None:
                raise InputError(f"The split {name!r} has no labels, so it is not held-out data. Choose another.")
        if calibration is None and scored is None and len(free) == 1:
            scored = held_out(next(iter(free)))
        if scored is None or (calibration is not None and calibration.name == scored.name):
            calibration, scored = None, calibration
        return Splits(None if train is None else opened(train), calibration, scored)


def _check_split(name: str | None, splits: Mapping[str, Any]) -> None:
    if name is not None and name not in splits:
        raise InputError(f"The data set has no split {name!r}. Choose from {listed(splits)}.")


def held_out_splits(
    source: DataSource, roles: Roles, model: Task, label_map: LabelMap | None, counted: bool
) -> HeldOut[Split]:
    """A data set's held-out splits, matched to a model's classes. If `counted`, with its training counts."""
    found = source.open(model)
    train, calibration, scored = splits = roles.assign(found)
    if scored is None:
        raise InputError(
            f"{source.dataset} has no held-out split with labels, only {', '.join(found)}. Add one, or name "
            "one that the model was not trained on with --test-split."
        )
    labels = [split.known_labels(model.classes) for split in splits if split is not None]
    task = match(model, labels, label_map)
    for each in labels:
        each.in_task(task)  # a wrong label is refused before any image is read
    held_out = HeldOut(public_name(source.dataset), task, calibration, scored, commit=source.commit)
    # Data with only some of the model's classes is not what the model was trained on.
    partial = labels[0].names and not labels[0].listed and len(set(task.data_classes.values())) < task.classes
    if train is None or not counted or (partial and not train.streamed):
        return held_out
    shown = max(each.classes for each in labels)
    if not (labels[0].names or task.multi_label or train.streamed or label_map) and shown < task.classes:
        raise InputError(
            f"The data set has {shown} classes but the model has {task.classes}. Use the model that was trained "
            "on it, or pass --class-counts if the last classes have no images."
        )
    counts = tally(train.labels(task), task.classes).double()
    held_out = replace(held_out, class_counts=counts, counts_origin=train.origin)
    named_as_held_out = any(split.name == train.name for split in held_out.parts)
    if train.streamed or named_as_held_out or len(train) > _TRAINING_ROWS_PER_ROW * sum(map(len, held_out.parts)):
        return held_out
    return without_copies(held_out, train.row_ids)


def unlabelled_split(source: DataSource, image_column: str | None, name: str | None = None) -> Split:
    splits = source.open(labelled=False)
    _check_split(name, splits)
    only = next(iter(splits)) if len(splits) == 1 else None
    if (name := name or only or split_for("unlabelled", splits) or split_for("test", splits)) is None:
        raise InputError(f"{source.dataset} has the splits {', '.join(splits)}. Name one 'unlabelled' or 'test'.")
    column = image_column if image_column in (splits[name].features or ()) else None
    return Split.of(splits[name], name, column, labelled=False)


def images_to_answer(source: DataSource, split: str | None, image_column: str | None) -> Split:
    """One image, every image under a folder, or a split of a data set."""
    path = Path(source.dataset).expanduser().absolute()
    if path.is_file() and path.suffix and path.suffix.lower() not in Image.registered_extensions():
        raise InputError(f"{source.dataset} is no image that Pillow opens. Pass an image, or the folder that has them.")
    if split is None and (
        files := [str(path)] if path.is_file() else path.is_dir() and images_under(path, strict=False)
    ):
        return Split.of(as_dataset(Listing(files)), path.name, labelled=False)
    return unlabelled_split(source, image_column, split)
