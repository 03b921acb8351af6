"""The one training loop. Everything random in a step follows from the seed and the step's number."""

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn
from tqdm.auto import tqdm

from ..data.augment import Draw
from ..errors import InputError, explained
from . import checkpoint
from .config import TrainConfig
from .feeding import Feed
from .process import this_shard

# The loss is read from the device, and the processes agree on a checkpoint, only this often.
_STEPS_BETWEEN_LOOKS = 20


@dataclass(frozen=True)
class Schedule:
    """The rows of each step. Its batch does not depend on how many processes share it."""

    config: TrainConfig
    rows: int

    @property
    def batch_size(self) -> int:
        return min(self.config.batch_size, self.rows)

    @property
    def steps_per_epoch(self) -> int:
        return self.rows // self.batch_size

    @property
    def steps(self) -> int:
        return min(self.config.epochs * self.steps_per_epoch, self.config.max_steps or 2**62)

    def draws(self, first_step: int, rank: int, processes: int) -> Iterator[Draw]:
        """This process's part of each accumulation step."""
        parts, order = self.config.accumulation_steps, None
        for step in range(first_step, self.steps):
            epoch, place = divmod(step, self.steps_per_epoch)
            if order is None or place == 0:
                generator = np.random.default_rng([self.config.seed, epoch])
                order = torch.from_numpy(
                    np.stack([generator.permutation(self.rows), generator.integers(2**31, size=self.rows)])
                )
            batch = order[:, place * self.batch_size : (place + 1) * self.batch_size]
            yield from (Draw(*part) for part in batch.tensor_split(processes * parts, 1)[rank::processes])


def create_optimizer(config: TrainConfig, model: nn.Module) -> torch.optim.Optimizer:
    from timm.optim import create_optimizer_v2

    with explained(
        f"optimizer is {config.optimizer!r}", "Use one of timm's, such as adamw, sgd or momentum."
    ):
        return create_optimizer_v2(model, config.optimizer, config.lr, config.weight_decay, config.momentum)


class Loop:
    """Trains `feed.trained` in place, from the output folder's checkpoint if there is one."""

    def __init__(
        self,
        config: TrainConfig,
        accelerator: Accelerator,
        feed: Feed,
        labels: Tensor,
        label_loss: Callable[..., Tensor],
        teacher_loss: Callable[[Any, Tensor, Tensor], Tensor] | None,
    ) -> None:
        from timm.scheduler import create_scheduler_v2

        self.config, self.accelerator, self.feed = config, accelerator, feed
        self.labels, self.label_loss, self.teacher_loss = (
            labels.to(accelerator.device),
            label_loss,
            teacher_loss,
        )
        self.schedule = Schedule(config, len(labels))
        self.path = config.output / checkpoint.FILE_NAME
        optimizer = create_optimizer(config, feed.trained)
        # Stepped by number, and not prepared, since a prepared scheduler steps once for each process.
        self.scheduler, _ = create_scheduler_v2(
            optimizer,
            config.scheduler,
            num_epochs=self.schedule.steps,
            decay_epochs=max(1, self.schedule.steps // 3),
            warmup_epochs=round(config.warmup_epochs * self.schedule.steps_per_epoch),
            warmup_lr=config.lr / 100,
        )
        self.model, self.optimizer = accelerator.prepare(feed.trained, optimizer)
        self.forward = torch.compile(self.model) if config.compile else self.model

    def run(self) -> None:
        accelerator, first_step = self.accelerator, self._restore()
        share = first_step, *this_shard()
        batches = zip(
            self.schedule.draws(*share), self.feed.inputs.batches(self.schedule.draws(*share)), strict=True
        )
        quiet: dict[str, Any] = {} if accelerator.is_main_process else {"disable": True}
        losses, saved_at = [], time.monotonic()
        self.model.train()
        with tqdm(
            desc="Training", total=self.schedule.steps, initial=first_step, unit="step", **quiet
        ) as bar:
            for done in range(first_step + 1, self.schedule.steps + 1):
                losses.append(self._step(done - 1, list(islice(batches, self.config.accumulation_steps))))
                bar.update()
                if (
                    done % _STEPS_BETWEEN_LOOKS
                    and done % self.schedule.steps_per_epoch
                    and done < self.schedule.steps
                ):
                    continue
                due = (
                    time.monotonic() - saved_at >= self.config.checkpoint_seconds
                    or done == self.schedule.steps
                )
                loss, due = self._look(losses, due, done)
                bar.set_postfix(epoch=done // self.schedule.steps_per_epoch, loss=loss, refresh=False)
                accelerator.log({"loss": loss, "lr": self.optimizer.param_groups[0]["lr"]}, step=done)
                losses.clear()
                if due:
                    self._save(done)
                    saved_at = time.monotonic()
        if accelerator.num_processes > 1:  # each process has kept its own batch norm statistics
            for buffer in self.feed.trained.buffers():
                torch.distributed.broadcast(buffer, 0)
        accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)

    def _step(self, step: int, parts: list[tuple[Draw, Tensor]]) -> Tensor:
        accelerator = self.accelerator
        if self.scheduler is not None:
            self.scheduler.step(step)
        _seed_dropout(self.config.seed, step, accelerator)
        total = torch.zeros((), device=accelerator.device)
        for index, (draw, inputs) in enumerate(parts, 1):
            inputs, rows = (part.to(accelerator.device, non_blocking=True) for part in (inputs, draw.rows))
            with accelerator.no_sync(self.model) if index < len(parts) else nullcontext():
                with accelerator.autocast():
                    outputs = self.forward(inputs)
                    loss = self.label_loss(outputs, self.labels[rows])
                    if self.teacher_loss is not None:
                        loss = loss + self.teacher_loss(outputs, inputs, rows)
                # Each part counts by its rows. Gradients are averaged over processes, which this undoes.
                loss = loss * (len(rows) / self.schedule.batch_size)
                accelerator.backward(
                    loss * accelerator.num_processes * accelerator.gradient_accumulation_steps
                )
            total += loss.detach()
        if self.config.max_grad_norm is not None:
            accelerator.clip_grad_norm_(self.model.parameters(), self.config.max_grad_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return total

    def _look(self, losses: list[Tensor], due: bool, done: int) -> tuple[float, bool]:
        """The recent loss, and whether any process wants a checkpoint. Stops a run that is not finite."""
        recent = torch.stack(losses).mean()
        loss, votes = self.accelerator.reduce(torch.stack([recent, recent.new_tensor(due)]), "sum").tolist()
        weights = self.feed.trained.parameters() if votes else ()
        if not np.isfinite(loss) or not all(weight.isfinite().all() for weight in weights):
            kept = f"The last good checkpoint is {self.path}. " if self.path.exists() else ""
            raise InputError(
                f"The loss or the weights are not finite by step {done}. {kept}"
                f"Lower lr (now {self.config.lr:g}), or set max_grad_norm."
            )
        return loss, votes > 0

    def _stateful(self) -> dict[str, Any]:
        parts = {"model": self.feed.trained, "optimizer": self.optimizer, "scaler": self.accelerator.scaler}
        return {name: part for name, part in parts.items() if part is not None}

    def _save(self, done: int) -> None:
        if self.accelerator.is_main_process:
            state = {name: part.state_dict() for name, part in self._stateful().items()}
            checkpoint.save_checkpoint(self.path, state | {"step": done})

    def _restore(self) -> int:
        state = checkpoint.load_checkpoint(self.path) if self.path.exists() else {"step": 0}
        self.accelerator.wait_for_everyone()
        for name, part in self._stateful().items():
            if name in state:
                part.load_state_dict(state[name])
        return state["step"]


def _seed_dropout(seed: int, step: int, accelerator: Accelerator) -> None:
    number = int(np.random.SeedSequence([seed, step, accelerator.process_index]).generate_state(1)[0])
    if accelerator.device.type == "cpu":
        torch.default_generator.manual_seed(
            number
        )  # torch.manual_seed records a stack trace for each absent device
    else:
        torch.manual_seed(number)
