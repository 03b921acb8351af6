"""This process's place in a run."""

from typing import NamedTuple

import torch


class Process(NamedTuple):
    rank: int = 0
    world_size: int = 1
    device: torch.device = torch.device("cpu")

    @property
    def is_main(self) -> bool:
        return self.rank == 0


def this_process() -> Process:
    """Its rank under a launcher, and its device, which is a GPU where there is one."""
    from accelerate import PartialState
    from accelerate.utils import parse_flag_from_env

    # Accelerator reads this variable itself. Without it, two CPU processes each believe that they are alone.
    state = PartialState(cpu=parse_flag_from_env("ACCELERATE_USE_CPU"))
    return Process(state.process_index, state.num_processes, state.device)
