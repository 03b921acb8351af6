"""This process's place in a run."""

import os
import sys
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import torch

Item = TypeVar("Item")
_LAUNCHER_VARIABLES = {"WORLD_SIZE", "LOCAL_RANK", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"}


class Process(NamedTuple):
    rank: int = 0
    world_size: int = 1
    device: torch.device = torch.device("cpu")

    @property
    def is_main(self) -> bool:
        return self.rank == 0


def this_process() -> Process:
    """Its rank under a launcher, and its device, which is a GPU where there is one."""
    cpu = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("true", "1", "yes")
    if not _LAUNCHER_VARIABLES & os.environ.keys() and "accelerate" not in sys.modules:  # it is slow to import
        on_cpu = cpu or not torch.accelerator.is_available()
        return Process(
            device=torch.device("cpu") if on_cpu else torch.device(torch.accelerator.current_accelerator() or "cpu")
        )
    from accelerate import PartialState

    # Without `cpu`, two CPU processes each believe that they are alone.
    state = PartialState(cpu=cpu)
    return Process(state.process_index, state.num_processes, state.device)


def in_turn(items: Iterator[Item], process: Process) -> Iterator[Item]:
    """Every process's first item, then every second one, and so on. All processes must read it to its end."""
    if process.world_size == 1:
        yield from items
        return
    from accelerate.utils import gather_object

    while found := [item for item in gather_object([next(items, None)]) if item is not None]:
        yield from found
