"""`cda train` and `cda distill`."""

from contextlib import nullcontext

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import set_seed

from ..errors import InputError, explained
from ..models.adapter import Adapter
from ..models.loading import Credit, credit_for, load_model
from ..models.wrapper import CDATemperatureWrapper
from ..report.results import Report
from .config import TrainConfig
from .feeding import SMALL_IMAGE_SIDE, open_feed
from .finishing import Finish, checked_destination
from .loop import Loop, create_optimizer
from .objective import Distillation, label_loss, load_teacher
from .run_folder import check_run_folder, end_run, running
from .source import Source
from .subject import Subject
from .training_data import open_training_data


def train(config: TrainConfig) -> Report | None:
    """Train or resume a recipe, then calibrate, export and report. Only the main process gets a report."""
    check_run_folder(config)
    destination = checked_destination(config)
    source, splits = open_training_data(config)
    assert splits.train is not None
    accelerator = _accelerator(config, len(splits.train))
    set_seed(config.seed)
    adapter = _new_model(config, source)
    adapter.model.to(accelerator.device)
    source.subject = subject = _as_subject(config, source, adapter)
    subject.classes()
    create_optimizer(config, adapter.model)  # a wrong name is refused before the images are read
    loss, finish = label_loss(config, source), Finish.checked(config, source, destination)
    teacher = None if config.teacher is None else load_teacher(config, source)

    accelerator.wait_for_everyone()
    with running(config) if accelerator.is_main_process else nullcontext():
        accelerator.wait_for_everyone()
        distillation = (
            None if teacher is None else Distillation.prepare(config, source, splits, adapter, *teacher)
        )
        feed = open_feed(config, adapter, splits.train, accelerator)
        accelerator.init_trackers("cda", {key: str(value) for key, value in config})
        Loop(config, accelerator, feed, splits.train.labels(source.codec), loss, distillation).run()
    for tracker in accelerator.trackers:
        tracker.finish()

    credit = Credit() if config.mode == "scratch" else credit_for(adapter)
    if config.cifar_stem:
        from ..models.cifar_stem import with_stock_stem

        source.subject = _as_subject(config, source, with_stock_stem(adapter, config.model_args))
    with accelerator.autocast():
        predictions = source.predictions(splits)
    report = finish.run(predictions, credit, beside=tuple(entry.name for entry in config.output.iterdir()))
    if accelerator.is_main_process:
        end_run(config)
    return report


def distill(config: TrainConfig) -> Report | None:
    """`train`, with the loss towards `config.teacher` added."""
    if config.teacher is None:
        raise InputError("The setting 'teacher' is missing. Pass --teacher with a model folder or a Hub id.")
    return train(config)


def _accelerator(config: TrainConfig, rows: int) -> Accelerator:
    # Many classifiers carry weights that their forward pass skips, such as a pooler or a mask token.
    handlers = [DistributedDataParallelKwargs(find_unused_parameters=config.mode != "head")]
    with explained("Cannot start Accelerate", "Check mixed_precision and log_with."):
        accelerator = Accelerator(
            mixed_precision=config.mixed_precision,
            log_with=config.log_with,
            project_dir=str(config.output / "logs"),
            kwargs_handlers=handlers,
        )
    if min(config.batch_size, rows) < accelerator.num_processes * config.accumulation_steps:
        raise InputError(
            f"A batch of {min(config.batch_size, rows)} cannot be shared by {accelerator.num_processes} "
            f"processes with {config.accumulation_steps} accumulation steps. Raise batch_size."
        )
    return accelerator


def _new_model(config: TrainConfig, source: Source) -> Adapter:
    adapter = load_model(config.model, source.codec.classes, config.mode != "scratch", **config.model_args)
    small = config.image_size is not None and config.image_size <= SMALL_IMAGE_SIDE
    adapter.resize_input(config.image_size, crop=config.center_crop and not small)
    if config.cifar_stem:
        from ..models.cifar_stem import use_cifar_stem

        use_cifar_stem(adapter)
    if adapter.library == "timm":
        adapter.model.to(memory_format=torch.channels_last)
    return adapter


def _as_subject(config: TrainConfig, source: Source, adapter: Adapter) -> Subject:
    return Subject(
        source.model, CDATemperatureWrapper(adapter.model), adapter, config.eval_batch_size, config.workers
    )
