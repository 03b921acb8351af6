"""Which rows train, which calibrate and which are scored. They never overlap."""

from dataclasses import dataclass
from typing import Any

from ..data.examples import Examples
from ..data.sources import UNSPLIT, split_for
from ..errors import InputError, listed
from .config import DataSettings, FitSettings


@dataclass(frozen=True)
class Splits:
    train: Examples | None
    calibration: Examples | None
    """None where `scored` is the only held-out split, and must be divided."""
    scored: Examples | None

    @property
    def all(self) -> list[Examples]:
        return [split for split in (self.train, self.calibration, self.scored) if split is not None]


def choose_splits(splits: dict[str, Any], config: DataSettings, unsplit_is_train: bool) -> Splits:
    """Splits by their conventional names, unless the config names them."""
    asked = {
        "train": config.train_split,
        "validation": config.calibration_split if isinstance(config, FitSettings) else None,
        "test": config.test_split,
    }
    for name in asked.values():
        if name is not None and name not in splits:
            raise InputError(f"The data set has no split {name!r}. Choose from {listed(splits)}.")
    free = {name: split for name, split in splits.items() if name not in asked.values()}
    train = (
        asked["train"]
        or split_for("train", splits)
        or (UNSPLIT if unsplit_is_train and UNSPLIT in free else None)
    )
    free.pop(train or "", None)

    def examples(name: str | None) -> Examples | None:
        return (
            None
            if name is None
            else Examples.of(splits[name], name, config.image_column, config.label_column)
        )

    def held_out(role: str) -> Examples | None:
        name = asked[role] or split_for(role, free)
        return (
            None
            if name is None or not (asked[role] or _has_labels(splits[name], name, config))
            else examples(name)
        )

    calibration, scored = held_out("validation"), held_out("test")
    if calibration is None and scored is None and len(free) == 1 and not split_for("test", free):
        scored = examples(next(iter(free)))
    if scored is None or (calibration is not None and calibration.name == scored.name):
        calibration, scored = None, calibration
    return Splits(examples(train), calibration, scored)


def _has_labels(split: Any, name: str, config: DataSettings) -> bool:
    """Many data sets hide their test labels, by leaving the column out or filling it with -1."""
    if list(split.features or ()) == ["image"]:
        return False
    examples = Examples.of(split, name, config.image_column, config.label_column)
    return any(
        label not in (None, -1)
        for label in (examples.first_labels() if examples.streamed else examples.raw_labels)
    )
