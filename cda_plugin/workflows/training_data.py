"""The rows of a training run: the long-tail cut, and what is held out."""

from dataclasses import replace

from ..checks import IGNORE_INDEX
from ..counts import count_classes
from ..data.cuts import divide, long_tail_sizes, take_per_class
from ..data.examples import Examples, class_names, number_of_classes
from ..data.labels import LabelCodec
from ..data.sources import open_dataset, open_split_files
from ..errors import InputError
from ..files import public_name
from .config import TrainConfig
from .finishing import halves
from .source import Source
from .splits import Splits, choose_splits

# Held out of the training rows, half to calibrate and half to score, where a data set has no other split.
_HELD_OUT_SHARE = 0.2


def open_training_data(config: TrainConfig) -> tuple[Source, Splits]:
    """Three sets of rows that do not overlap, and where each came from."""
    if config.split_files is None:
        found = open_dataset(config.dataset, config.dataset_config)
    else:
        found = open_split_files(config.split_files, config.dataset)
    splits = choose_splits(found, config, unsplit_is_train=True)
    train, calibration, scored = splits.train, splits.calibration, splits.scored
    if train is None:
        raise InputError(f"{config.dataset} has no training split, only {', '.join(found)}. Set train_split.")
    if any(split is not None and split.name == train.name for split in (calibration, scored)):
        raise InputError(
            f"The split {train.name!r} cannot be trained on and held out. Use calibration_from_train."
        )
    codec = LabelCodec(number_of_classes(splits.all), None, class_names(splits.all))
    labels = train.labels(codec)
    source = Source(public_name(config.model), public_name(config.dataset), codec, labels.ndim == 2)
    source.origins["class_counts"] = f"the training rows of '{train.name}'"
    train = train.select((labels.view(len(labels), -1) != IGNORE_INDEX).any(1).nonzero()[:, 0], train.name)

    def parted(examples: Examples, share: float, names: tuple[str, str]) -> tuple[Examples, Examples]:
        first, rest = divide(examples.labels(codec), share, config.data_seed)
        if not len(first) or not len(rest):
            raise InputError(f"The split {examples.name!r} has too few rows to hold some out. Add rows.")
        return examples.select(first, names[0]), examples.select(rest, names[1])

    held_out = f"'{train.name}', held out by class with seed {config.data_seed}"
    source.describe(splits)
    if config.calibration_from_train is not None:
        calibration, train = parted(train, config.calibration_from_train, ("calibration", train.name))
        source.origins["calibration"] = held_out
    if scored is None:
        scored, train = parted(train, _HELD_OUT_SHARE, ("test", train.name))
        source.origins["scored"] = held_out
    if calibration is None:
        calibration, scored = parted(scored, 0.5, ("calibration", scored.name))
        source.origins |= halves(source.origins["scored"], config.data_seed)
    if config.long_tail_ratio is not None:
        train = _long_tail(train, codec, config, config.long_tail_ratio)
        source.origins["class_counts"] += f", cut to a long tail of ratio {config.long_tail_ratio:g}"
    for split in (calibration, scored):
        split.labels(codec)  # a wrong label is refused now, not after training
    counts = count_classes(train.labels(codec), codec.classes).double()
    return replace(source, class_counts=counts), Splits(train, calibration, scored)


def _long_tail(train: Examples, codec: LabelCodec, config: TrainConfig, ratio: float) -> Examples:
    labels = train.labels(codec)
    if labels.ndim == 2:
        raise InputError(
            "long_tail_ratio needs one label for each image. Remove it for a multi-label data set."
        )
    largest = int(count_classes(labels).max())
    sizes = long_tail_sizes(largest, codec.classes, ratio, config.long_tail_profile)
    return train.select(take_per_class(labels, sizes, config.data_seed), train.name)
