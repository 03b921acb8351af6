"""The one training loop. Everything random in a step follows from the seed and the step's number."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor
from tqdm.auto import tqdm

from .._core.errors import InputError, explained
from .._core.heap import reusing_memory
from ..data.augment import Draw
from .batches import Lessons
from .checkpoint import load_checkpoint, save_checkpoint
from .run_folder import CHECKPOINT_FILE
from .schedule import Optimisation, Schedule

# The loss is read from the device, and the processes agree on a checkpoint, only this often.
_STEPS_BETWEEN_LOOKS = 20
_MIB_FOR_A_STEP = 2048
Objective = Callable[[Any, Tensor, Tensor], Tensor]
"""The mean loss of a batch, from the model's outputs, its inputs and the rows' numbers."""


@dataclass(frozen=True)
class Running:
    output: Path
    mixed_precision: str | None = None
    compile: bool = False
    log_with: str | None = None
    checkpoint_seconds: float = 60

    def accelerator(self, schedule: Schedule, whole_model: bool) -> Accelerator:
        # Many classifiers carry weights that their forward pass skips, such as a pooler or a mask token.
        handlers = [DistributedDataParallelKwargs(find_unused_parameters=whole_model)]
        with explained("Cannot start Accelerate", "Check mixed_precision and log_with."):
            accelerator = Accelerator(
                mixed_precision=self.mixed_precision,
                log_with=self.log_with,
                project_dir=str(self.output / "logs"),
                kwargs_handlers=handlers,
            )
        if schedule.step_rows < accelerator.num_processes * schedule.accumulation_steps:
            raise InputError(
                f"A batch of {schedule.step_rows} cannot be shared by {accelerator.num_processes} processes "
                f"with {schedule.accumulation_steps} accumulation steps. Raise batch_size."
            )
        return accelerator


@dataclass
class Loop:
    """Trains `lessons.module` in place, from the output folder's checkpoint if there is one."""

    lessons: Lessons
    objective: Objective
    schedule: Schedule
    optimisation: Optimisation
    running: Running
    accelerator: Accelerator

    def __post_init__(self) -> None:
        self.path = self.running.output / CHECKPOINT_FILE
        # The scheduler is not prepared, since it would then step once for each process.
        optimizer, self.scheduler = self.optimisation.built(self.lessons.module, self.schedule)
        self.model, self.optimizer = self.accelerator.prepare(self.lessons.module, optimizer)
        self.forward = torch.compile(self.model) if self.running.compile else self.model

    def run(self) -> None:
        accelerator, schedule, first_step = self.accelerator, self.schedule, self._restore()
        share = first_step, accelerator.process_index, accelerator.num_processes
        batches = zip(schedule.draws(*share), self.lessons.inputs.batches(schedule.draws(*share)), strict=True)
        quiet: dict[str, Any] = {} if accelerator.is_main_process else {"disable": True}
        losses, saved_at = [], time.monotonic()
        self.model.train(not self.lessons.frozen)
        bar = tqdm(desc="Training", total=schedule.steps, initial=first_step, unit="step", **quiet)
        with bar, reusing_memory(_MIB_FOR_A_STEP if accelerator.device.type == "cpu" else 0):
            for done in range(first_step + 1, schedule.steps + 1):
                losses.append(self._step(done - 1, list(islice(batches, schedule.accumulation_steps))))
                bar.update()
                if done % _STEPS_BETWEEN_LOOKS and done % schedule.steps_per_epoch and done < schedule.steps:
                    continue
                due = time.monotonic() - saved_at >= self.running.checkpoint_seconds or done == schedule.steps
                loss, due = self._look(losses, due, done)
                bar.set_postfix(epoch=done // schedule.steps_per_epoch, loss=loss, refresh=False)
                accelerator.log({"loss": loss, "lr": self.optimizer.param_groups[0]["lr"]}, step=done)
                losses.clear()
                if due:
                    self._save(done)
                    saved_at = time.monotonic()
        if accelerator.num_processes > 1:  # each process has kept its own batch norm statistics
            for buffer in self.lessons.module.buffers():
                torch.distributed.broadcast(buffer, 0)
        accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)
        for tracker in accelerator.trackers:
            tracker.finish()

    def _step(self, step: int, parts: list[tuple[Draw, Tensor]]) -> Tensor:
        accelerator = self.accelerator
        if self.scheduler is not None:
            self.scheduler.step(step)
        _seed_dropout(self.schedule.seed, step, accelerator)
        total = torch.zeros((), device=accelerator.device)
        for index, (draw, inputs) in enumerate(parts, 1):
            inputs, rows = (part.to(accelerator.device, non_blocking=True) for part in (inputs, draw.rows))
            with accelerator.no_sync(self.model) if index < len(parts) else nullcontext():
                with accelerator.autocast():
                    loss = self.objective(self.forward(inputs), inputs, rows)
                # Each part counts by its rows. Gradients are averaged over processes, which this undoes.
                loss = loss * (len(rows) / self.schedule.step_rows)
                accelerator.backward(loss * accelerator.num_processes * accelerator.gradient_accumulation_steps)
            total += loss.detach()
        if self.optimisation.max_grad_norm is not None:
            accelerator.clip_grad_norm_(self.model.parameters(), self.optimisation.max_grad_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return total

    def _look(self, losses: list[Tensor], due: bool, done: int) -> tuple[float, bool]:
        """The recent loss, and whether any process wants a checkpoint. Stops a run that is not finite."""
        recent = torch.stack(losses).mean()
        loss, votes = self.accelerator.reduce(torch.stack([recent, recent.new_tensor(due)]), "sum").tolist()
        weights = self.lessons.module.parameters() if votes else ()
        if not np.isfinite(loss) or not all(weight.isfinite().all() for weight in weights):
            kept = f"The last good checkpoint is {self.path}. " if self.path.exists() else ""
            raise InputError(
                f"The loss or the weights are not finite by step {done}. {kept}"
                f"Lower lr (now {self.optimisation.lr:g}), or set max_grad_norm."
            )
        return loss, votes > 0

    def _stateful(self) -> dict[str, Any]:
        parts = {"model": self.lessons.module, "optimizer": self.optimizer, "scaler": self.accelerator.scaler}
        return {name: part for name, part in parts.items() if part is not None}

    def _save(self, done: int) -> None:
        if self.accelerator.is_main_process:
            state = {name: part.state_dict() for name, part in self._stateful().items()}
            save_checkpoint(self.path, state | {"step": done})

    def _restore(self) -> int:
        state = load_checkpoint(self.path) if self.path.exists() else {"step": 0}
        self.accelerator.wait_for_everyone()
        for name, part in self._stateful().items():
            if name in state:
                part.load_state_dict(state[name])
        # A checkpoint's tensors are contiguous, but a fused step reads them in their weights' memory order.
        for weight, moments in self.optimizer.state.items():
            for name, moment in moments.items():
                if isinstance(moment, Tensor) and moment.shape == weight.shape:
                    moments[name] = torch.empty_like(weight, dtype=moment.dtype).copy_(moment)
        return state["step"]


def _seed_dropout(seed: int, step: int, accelerator: Accelerator) -> None:
    number = int(np.random.SeedSequence([seed, step, accelerator.process_index]).generate_state(1)[0])
    if accelerator.device.type == "cpu":
        # torch.manual_seed would record a stack trace for each absent device.
        torch.default_generator.manual_seed(number)
    else:
        torch.manual_seed(number)
