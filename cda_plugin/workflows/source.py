"""Where a run's logits come from: a model with a data set, or a file."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ..checks import IGNORE_INDEX
from ..counts import count_classes
from ..data.class_values import read_class_values
from ..data.examples import codec_for
from ..data.labels import LabelCodec
from ..data.predictions import Predictions, Rows, read_predictions
from ..data.sources import open_dataset
from ..errors import InputError
from ..files import public_name
from .config import EvaluateConfig
from .splits import Splits, choose_splits
from .subject import Subject


@dataclass
class Source:
    """What is known about a run before any image is read."""

    model: str
    dataset: str
    codec: LabelCodec
    multi_label: bool
    class_counts: Tensor | None = None
    subject: Subject | None = None
    origins: dict[str, str] = field(default_factory=dict)
    """Where the "calibration" rows, the "scored" rows and the "class_counts" come from."""

    def predictions(self, splits: Splits) -> Predictions:
        assert self.subject is not None and splits.scored is not None
        calibration = (
            None if splits.calibration is None else self.subject.rows(splits.calibration, self.codec)
        )
        return Predictions(
            self.subject.rows(splits.scored, self.codec), calibration, self.class_counts, self.codec.names
        )

    def describe(self, splits: Splits) -> None:
        for role, split in (("calibration", splits.calibration), ("scored", splits.scored)):
            if split is not None:
                self.origins.setdefault(role, f"the split '{split.name}'")


def open_images(config: EvaluateConfig) -> tuple[Source, Splits]:
    """The model and the data set of a config, with their labels matched."""
    if config.model is None or config.dataset is None:
        raise InputError("Nothing to run. Pass --model and --dataset, or --predictions.")
    found = open_dataset(config.dataset, config.dataset_config, config.streaming)
    splits = choose_splits(found, config, unsplit_is_train=False)
    if splits.scored is None:
        raise InputError(
            f"{config.dataset} has no held-out split with labels, only {', '.join(found)}. Add one, or name "
            "one that the model was not trained on with --test-split."
        )
    subject = Subject.load(config.model, config.batch_size, config.workers)
    codec = codec_for(splits.all, subject.classes(), subject.adapter.label_names())
    checked = [split.labels(codec, split.first_labels() if split.streamed else None) for split in splits.all]
    source = Source(
        subject.name, public_name(config.dataset), codec, checked[-1].ndim == 2 or codec.classes == 1
    )
    source.subject = subject
    source.describe(splits)
    if config.class_counts is None and splits.train is not None:
        counts = count_classes(
            splits.train.labels(codec), codec.classes if checked[-1].ndim == 2 else max(2, codec.classes)
        )
        by_name = isinstance(splits.train.first_labels()[0], str)
        if not (codec.dataset_names or source.multi_label or splits.train.streamed or by_name):
            _check_last_class_occurs(checked, codec.classes)
        source.class_counts = counts[-codec.classes :].double()
        source.origins["class_counts"] = f"the split '{splits.train.name}'"
    return _with_given_counts(source, config), splits


def _check_last_class_occurs(labels: list[Tensor], classes: int) -> None:
    """Without names, ids that stop short are the only sign of a model for other classes."""
    if (found := int(torch.cat(labels).max()) + 1) < classes:
        raise InputError(
            f"The data set has {found} classes but the model has {classes}. Use the model that was trained "
            "on it, or pass --class-counts if the last classes have no images."
        )


def open_predictions(config: EvaluateConfig) -> tuple[Source, Predictions]:
    """The logits of a config's file, in the class order of its model if it names one."""
    assert config.predictions is not None
    if config.dataset is not None:
        raise InputError("Both --predictions and --dataset are given. Pass one of them.")
    saved = read_predictions(config.predictions, config.scores, config.label_column)
    classes, file = saved.scored.logits.shape[1], config.predictions.name
    codec, subject = LabelCodec(classes, None, saved.class_names), None
    if config.model is not None:
        subject = Subject.load(config.model, config.batch_size, config.workers)
        if subject.classes() != classes:
            raise InputError(
                f"{file} has {classes} classes but the model has {subject.classes()}. Use its own logits."
            )
        codec = replace(codec, model_names=subject.adapter.label_names())
        saved = _reordered(saved, codec.model_ids[:classes])
    multi_label = classes == 1 or saved.scored.labels.shape == saved.scored.logits.shape
    source = Source(
        subject.name if subject else "Saved predictions",
        file,
        codec,
        multi_label,
        saved.class_counts,
        subject,
    )
    source.origins = {"scored": f"the test rows of {file}", "calibration": f"the validation rows of {file}"}
    source.origins |= {"class_counts": file} | ({} if saved.calibration else {"scored": file})
    source = _with_given_counts(source, config)
    return source, replace(saved, class_counts=source.class_counts, class_names=codec.names)


def _reordered(saved: Predictions, model_ids: Tensor) -> Predictions:
    order = model_ids.argsort()
    if torch.equal(order, torch.arange(len(order))):
        return saved

    def moved(rows: Rows) -> Rows:
        if rows.labels.shape == rows.logits.shape:
            return Rows(rows.logits[:, order], rows.labels[:, order])
        ids = rows.labels.long()
        return Rows(rows.logits[:, order], torch.where(ids == IGNORE_INDEX, ids, model_ids[ids.clamp(min=0)]))

    counts = None if saved.class_counts is None else saved.class_counts[order]
    return Predictions(moved(saved.scored), saved.calibration and moved(saved.calibration), counts)


def _with_given_counts(source: Source, config: EvaluateConfig) -> Source:
    if config.class_counts is not None:
        codec = source.codec
        source.class_counts = read_class_values(
            config.class_counts, codec.classes, codec.names, "class_counts"
        )
        source.origins["class_counts"] = "the counts given"
    return source
