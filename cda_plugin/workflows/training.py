"""`cda train`, and `cda distill` and `cda demo`, which are runs of it."""

from contextlib import nullcontext
from typing import Any

from accelerate.utils import set_seed
from torch import Tensor

from .._core.errors import InputError, collected_warnings
from .._core.process import this_process
from ..data.batches import Batching, check_images
from ..data.roles import Roles
from ..data.sources import DataSource
from ..export.card import Card
from ..io.class_values import read_label_map
from ..models.credit import Credit, credit_for
from ..report.results import Report
from ..task.doubts import check_matching
from ..training.batches import Augmentation, augmented_images, frozen_features
from ..training.loop import Loop, Running
from ..training.objective import Distillation, LabelLoss, Teaching
from ..training.rows import Cuts, digest, training_rows
from ..training.run_folder import FEATURES_FILE, running
from ..training.schedule import Optimisation, Schedule
from ..training.student import Student
from .calibration import Plan, checked_destination, fit_and_score, pushed, write_results
from .config import TrainConfig
from .evaluation import predicted
from .recipe import check_resumable, recipe_text


def train(config: TrainConfig) -> Report | None:
    """Train or resume a recipe, then calibrate, export and report. Only the main process gets a report."""
    check_resumable(config)
    output, destination, student = config.output, checked_destination(config), config.part(Student)
    images, rows = training_rows(config.part(DataSource), config.part(Roles), config.part(Cuts))
    plan = Plan.of(config, rows, config.part(LabelLoss).prior())
    schedule, optimisation = config.part(Schedule, rows=len(images)), config.part(Optimisation)
    accelerator = config.part(Running).accelerator(schedule, whole_model=student.mode != "head")
    batching = config.part(Batching, batch_size=config.eval_batch_size, process=this_process())
    label_loss = config.part(LabelLoss).built(rows.class_counts, bool(rows.task.multi_label))

    set_seed(schedule.seed)
    classifier = student.built(rows.task)
    optimisation.built(classifier.model.to(accelerator.device), schedule)  # a wrong name is refused now
    for split in [*rows.parts, *filter(None, [plan.unlabelled])]:
        check_images(split, classifier.library, batching)
    labels, main = images.labels(rows.task).to(accelerator.device), accelerator.is_main_process
    accelerator.wait_for_everyone()
    with running(output, recipe_text(config), digest(images, rows.task)) if main else nullcontext() as folder:
        accelerator.wait_for_everyone()
        distillation = None
        if config.teacher is not None:
            sees = images if student.mode == "head" else classifier.library.pixels()
            distillation = Distillation.prepare(
                config.part(Teaching), sees, rows, batching, read_label_map(config.label_map)
            )

        def objective(outputs: Any, inputs: Tensor, batch: Tensor) -> Tensor:
            loss = label_loss(outputs, labels[batch])
            return loss if distillation is None else loss + distillation(outputs, inputs, batch)

        if student.mode == "head":
            with accelerator.autocast():
                lessons = frozen_features(classifier, images, batching, output / FEATURES_FILE)
        else:
            lessons = augmented_images(classifier, images, config.part(Augmentation), batching)
        accelerator.init_trackers("cda", {key: str(value) for key, value in config})
        Loop(lessons, objective, schedule, optimisation, config.part(Running), accelerator).run()

        credit = Credit() if student.mode == "scratch" else credit_for(classifier.adapter)
        classifier = student.exportable(classifier)
        with accelerator.autocast():
            held_out = predicted(classifier, rows, batching)
        deployed = plan.deployed(classifier, batching)
        if folder is None:
            return None
        with collected_warnings() as doubts:
            check_matching(held_out.parts, stop=False)
        card = Card(credit, destination.repo_id if destination else None)
        calibration, report = fit_and_score(classifier, held_out, plan, deployed, doubts)
        report = write_results(folder, classifier, held_out, calibration, report, card)
    return pushed(report, destination, output)


def distill(config: TrainConfig) -> Report | None:
    """`train`, with the loss towards `config.teacher` added."""
    if config.teacher is None:
        raise InputError("The setting 'teacher' is missing. Pass --teacher with a model folder or a Hub id.")
    return train(config)
