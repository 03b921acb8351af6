"""`cda evaluate`."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from .._core.errors import InputError, collected_warnings
from .._core.files import staged_folder
from .._core.process import this_process
from ..calibration import Calibration
from ..calibration.repeats import grouped
from ..data.batches import Batching
from ..data.roles import Roles, held_out_splits
from ..data.sources import DataSource
from ..export.folder import ModelSource
from ..io.class_values import read_class_values, read_label_map
from ..io.predictions import FILE_NAME, read_predictions, write_predictions
from ..io.score_columns import Columns
from ..models.classifier import Classifier
from ..models.predict import predict
from ..models.provenance import attributed
from ..report.mixes import named_prior
from ..report.page import write_report
from ..report.results import Report
from ..report.scoring import Scoring, measured
from ..task import HeldOut, Predictions, Task
from ..task.doubts import check_matching
from ..task.priors import Prior, checked_prior
from .config import DataSettings, EvaluateConfig


def evaluate(config: EvaluateConfig) -> Report | None:
    """Score a model as it is, and write the report and the logits if there is an output folder."""
    process, output = this_process(), config.output
    batching, scoring = config.part(Batching, process=process), config.part(Scoring)
    with staged_folder(output) if output and process.is_main else nullcontext() as folder:
        with collected_warnings(early=True) as data_doubts:
            classifier, calibration, rows = open_inputs(config)
        prior = given_prior(config, rows.task)
        prior = named_prior(calibration) if prior is None else checked_prior(prior, rows.task)
        held_out = predicted(classifier, replace(rows, calibration=None), batching).map(grouped)
        if not process.is_main:
            return None
        with collected_warnings() as doubts:
            check_matching(held_out.parts)
        held_out = replace(held_out, scored=_not_fitted(held_out.scored, calibration))
        on_device = held_out.map(lambda part: part.to(process.device))
        report = measured(classifier, on_device, calibration, prior, scoring).warning(doubts + data_doubts)
        if folder is not None:
            write_predictions(folder / FILE_NAME, held_out)
            write_report(report, folder)
    return report


def open_inputs(config: EvaluateConfig) -> tuple[Classifier | None, Calibration | None, HeldOut[Any]]:
    """The model, the calibration that it was exported with, and the rows: splits of images, or saved logits."""
    if config.predictions is not None and config.dataset is not None:
        raise InputError("Both --predictions and --dataset are given. Pass one of them.")
    if config.predictions is None and (config.model is None or config.dataset is None):
        raise InputError("Nothing to run. Pass --model and --dataset, or --predictions.")
    if config.weights is not None and config.model is None:
        raise InputError("--weights needs the architecture too. Pass --model, such as resnet18.")
    label_map = read_label_map(config.label_map)
    classifier, calibration = (None, None) if config.model is None else config.part(ModelSource).load()
    rows: HeldOut[Any]
    if config.predictions is not None:
        rows = read_predictions(
            config.predictions, config.part(Columns), classifier.task if classifier else None, label_map
        )
        rows = rows if classifier is None else attributed(rows, classifier, calibration)
    else:
        assert classifier is not None
        rows = held_out_splits(
            config.part(DataSource), config.part(Roles), classifier.task, label_map, config.class_counts is None
        )
    if config.class_counts is not None:
        counts = read_class_values(config.class_counts, rows.task, "class_counts")[-rows.task.classes :]
        rows = replace(rows, class_counts=counts, counts_origin="the counts given")
    return classifier, calibration, rows


def given_prior(config: DataSettings, task: Task) -> Prior:
    if config.target_prior is None or config.target_prior.lower() == "uniform":
        return config.target_prior and "uniform"
    return read_class_values(config.target_prior, task, "target_prior", frozenset(task.data_classes.values()) or None)


def predicted(classifier: Classifier | None, rows: HeldOut[Any], batching: Batching) -> HeldOut[Predictions]:
    if classifier is None or isinstance(rows.scored, Predictions):
        return rows
    classifier.model.to(batching.process.device)
    return rows.map(lambda split: predict(classifier, split, rows.task, batching))


def _not_fitted(rows: Predictions, calibration: Calibration | None) -> Predictions:
    fitted = rows.among(None if calibration is None else calibration.fitted_rows)
    if fitted.all():
        raise InputError(f"The calibration was fitted on every row of {rows.origin}. Score it on other rows.")
    origin = f"{rows.origin}, leaving out the {int(fitted.sum()):,} that the calibration was fitted on"
    return rows.take((~fitted).nonzero()[:, 0], origin) if fitted.any() else rows
