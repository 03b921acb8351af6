"""How long a run trains, on which rows in each step, and at what rate."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from .._core.errors import explained
from ..data.augment import Draw


@dataclass(frozen=True)
class Schedule:
    """The rows of each step. Its batch does not depend on how many processes share it."""

    rows: int
    batch_size: int
    epochs: int
    max_steps: int | None
    accumulation_steps: int
    seed: int

    @property
    def step_rows(self) -> int:
        return min(self.batch_size, self.rows)

    @property
    def steps_per_epoch(self) -> int:
        return self.rows // self.step_rows

    @property
    def steps(self) -> int:
        return min(self.epochs * self.steps_per_epoch, self.max_steps or 2**62)

    def draws(self, first_step: int, rank: int, processes: int) -> Iterator[Draw]:
        """This process's part of each accumulation step."""
        order = None
        for step in range(first_step, self.steps):
            epoch, place = divmod(step, self.steps_per_epoch)
            if order is None or place == 0:
                generator = np.random.default_rng([self.seed, epoch])
                order = torch.from_numpy(
                    np.stack([generator.permutation(self.rows), generator.integers(2**31, size=self.rows)])
                )
            batch = order[:, place * self.step_rows : (place + 1) * self.step_rows]
            yield from (
                Draw(*part) for part in batch.tensor_split(processes * self.accumulation_steps, 1)[rank::processes]
            )


@dataclass(frozen=True)
class Optimisation:
    optimizer: str
    lr: float
    momentum: float
    weight_decay: float
    scheduler: str
    warmup_epochs: float
    max_grad_norm: float | None

    def built(self, module: nn.Module, schedule: Schedule) -> tuple[torch.optim.Optimizer, Any]:
        """The optimiser, and a scheduler that is stepped by the step's number."""
        from timm.optim import create_optimizer_v2
        from timm.scheduler import create_scheduler_v2

        with explained(
            f"optimizer is {self.optimizer!r}",
            "Use one of timm's, such as adamw, sgd or momentum.",
            also=(AssertionError,),
        ):
            optimizer = create_optimizer_v2(module, self.optimizer, self.lr, self.weight_decay, self.momentum)
        for group in optimizer.param_groups if type(optimizer) in (torch.optim.Adam, torch.optim.AdamW) else ():
            if all(weight.is_cpu or weight.is_cuda for weight in group["params"]):  # the default makes several passes
                group.update(fused=True, foreach=None)
        return optimizer, create_scheduler_v2(
            optimizer,
            self.scheduler,
            num_epochs=schedule.steps,
            decay_epochs=max(1, schedule.steps // 3),
            warmup_epochs=round(self.warmup_epochs * schedule.steps_per_epoch),
            warmup_lr=self.lr / 100,
        )[0]
