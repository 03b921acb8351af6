"""This process's place in a run."""

from accelerate import PartialState
from accelerate.utils import parse_flag_from_env


def this_process() -> PartialState:
    """Its rank and its device, which is a GPU where there is one."""
    # Accelerator reads this variable itself. Without it, two CPU processes each believe that they are alone.
    return PartialState(cpu=parse_flag_from_env("ACCELERATE_USE_CPU"))


def this_shard() -> tuple[int, int]:
    """Its rank, and the number of processes."""
    return this_process().process_index, this_process().num_processes
