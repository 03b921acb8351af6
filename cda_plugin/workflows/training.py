"""`cda train`, and `cda distill` and `cda demo`, which are runs of it."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import Tensor, nn

from .._core.errors import InputError, collected_warnings
from .._core.process import this_process
from ..calibration.repeats import grouped
from ..data.augment import StoredFeatures
from ..data.batches import Batching, check_images
from ..data.roles import Roles
from ..data.sources import DataSource
from ..data.split import Split
from ..export.card import Card
from ..io.class_values import read_label_map
from ..models.credit import Credit, credit_for
from ..models.predict import Timed
from ..report.results import Report
from ..report.teacher import with_teacher
from ..task import HeldOut
from ..task.doubts import check_matching
from ..task.overlap import warn_of_untrained_classes
from ..training.batches import Augmentation, Lessons, augmented_images
from ..training.features import Backbone
from ..training.head import solve_, with_out_of_fold
from ..training.loop import Loop, Running
from ..training.lora import with_lora_
from ..training.objective import Distillation, LabelLoss, Teaching
from ..training.rows import Cuts, digest, training_rows
from ..training.run_folder import CHECKPOINT_FILE, running
from ..training.schedule import Optimisation, Schedule
from ..training.student import Student
from .calibration import Plan, checked_destination, fit_and_score, pushed, write_results
from .config import TrainConfig
from .recipe import check_resumable, recipe_text

LossFunction = Callable[[Tensor, Tensor], Tensor]


def train(config: TrainConfig, *, model: nn.Module | None = None, loss: LossFunction | None = None) -> Report | None:
    """Train or resume a recipe, then calibrate, export and report. Only the main process gets a report.

    Args:
        model: Trained in place of the recipe's, as a copy. It must have one output for each class.
        loss: In place of the recipe's: the mean loss of a batch, from its logits and its labels.
    """
    check_resumable(config)
    output, destination, student = config.output, checked_destination(config), config.part(Student, given=model)
    label_loss = config.part(LabelLoss, given=loss)
    # A head that has begun to train by steps goes on so.
    solved = label_loss.is_solvable() and config.teacher is None and not (output / CHECKPOINT_FILE).exists()
    cuts = config.part(Cuts, cross_fit=config.cross_fit or solved)
    with collected_warnings(early=True) as data_doubts:
        images, rows = training_rows(config.part(DataSource), config.part(Roles), cuts)
    plan, schedule = Plan.of(config, rows, label_loss.prior(rows.task)), config.part(Schedule, rows=len(images))
    accelerator = config.part(Running).accelerator(schedule, whole_model=student.mode != "head")
    batching = config.part(Batching, batch_size=config.eval_batch_size, process=this_process())
    criterion = label_loss.built(rows.class_counts, bool(rows.task.multi_label))

    set_seed(schedule.seed)
    classifier = student.built(rows.task)
    classifier.model.to(accelerator.device)
    backbone = Backbone(classifier, batching, config.cache_features)
    if not solved:  # what would stop the run after training stops it now
        config.part(Optimisation).built(classifier.model, schedule)
        for split in [*rows.parts, *filter(None, [plan.unlabelled])]:
            check_images(split, classifier.library, batching)
    accelerator.wait_for_everyone()
    main = accelerator.is_main_process
    with running(output, recipe_text(config), digest(images, rows.task)) if main else nullcontext() as folder:
        accelerator.wait_for_everyone()
        credit = Credit() if student.mode == "scratch" else credit_for(classifier.adapter)
        if solved:
            held_out, usual = with_out_of_fold(
                backbone, solve_(backbone, images, rows.task, accelerator), rows, accelerator
            )
            plan, timed = plan.defaulting_to_mix_of(usual), []
        else:
            distillation = _train_by_steps(config, backbone, images, rows, criterion, accelerator)
            classifier = student.exportable(classifier)
            with accelerator.autocast():
                timed = [
                    Timed.of(classifier, rows, batching),
                    *([distillation.timed(rows, batching)] if distillation else []),
                ]
            held_out = timed[0].predictions
        deployed = plan.deployed(classifier, batching)
        if folder is None:
            return None
        balanced = not rows.task.multi_label and (solved or label_loss.prior(rows.task) is not None)
        held_out = held_out.map(lambda part: grouped(replace(part, balanced=balanced)))
        with collected_warnings() as doubts:
            warn_of_untrained_classes(held_out)
            check_matching(held_out.parts, stop=False)
        calibration, report = fit_and_score(classifier, held_out, plan, deployed, doubts + data_doubts)
        if timed[1:]:
            report = with_teacher(report, timed[0], timed[1], calibration, plan.options, plan.scoring)
        card = Card(credit, destination.repo_id if destination else None)
        report = write_results(folder, student.stored(classifier, folder), held_out, calibration, report, card)
    return pushed(report, destination, output)


def _train_by_steps(
    config: TrainConfig,
    backbone: Backbone,
    images: Split,
    rows: HeldOut[Split],
    criterion: Callable[[Any, Tensor], Tensor],
    accelerator: Accelerator,
) -> Distillation | None:
    classifier, batching, distillation = backbone.classifier, backbone.batching, None
    if config.teacher is not None:
        sees = images if config.mode == "head" or not config.teacher_sees_augmentation else classifier.library.pixels()
        distillation = Distillation.prepare(
            config.part(Teaching), sees, rows, batching, read_label_map(config.label_map)
        )
    labels = images.labels(rows.task).to(accelerator.device)

    def objective(outputs: Any, inputs: Tensor, batch: Tensor) -> Tensor:
        loss = criterion(outputs, labels[batch])
        return loss if distillation is None else loss + distillation(outputs, inputs, batch)

    if config.mode == "head":
        with accelerator.autocast():
            lessons = Lessons(head := backbone.last.as_linear(), StoredFeatures(backbone.features(images)))
    else:
        lessons = augmented_images(classifier, images, config.part(Augmentation), batching)
    if config.mode == "lora":
        solve_(backbone, images, rows.task, accelerator)
        tuned = with_lora_(classifier.model, backbone.last.shares, config.lora_rank)
        lessons = lessons._replace(frozen=True)
    accelerator.init_trackers("cda", {key: str(value) for key, value in config})
    schedule = config.part(Schedule, rows=len(images))
    Loop(lessons, objective, schedule, config.part(Optimisation), config.part(Running), accelerator).run()
    if config.mode == "head":
        backbone.last.assign_(head)
    if config.mode == "lora":
        tuned.merge_and_unload()
    return distillation


def distill(config: TrainConfig, **objects: Any) -> Report | None:
    """`train`, with the loss towards `config.teacher` added."""
    if config.teacher is None:
        raise InputError("The setting 'teacher' is missing. Pass --teacher with a model folder or a Hub id.")
    return train(config, **objects)
