"""Keep a batch's memory for the next batch.

glibc returns large blocks to the system when they are freed. Getting them back, page by page, can cost a CPU as much
as the arithmetic.
"""

import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_BLOCK_MIB = 30


@contextmanager
def reusing_memory(mib: int) -> Iterator[None]:
    """Up to this much freed memory stays with the process. None of it is taken until it is written to."""
    held = []
    if platform.libc_ver()[0] == "glibc":
        _block(_BLOCK_MIB + 1)  # once it has freed one, it takes smaller blocks from its heap
        # The heap only shrinks from the top, so a block that is held there keeps the gap beneath it.
        held.append(max([_block(_BLOCK_MIB) for _ in range(1 + mib // _BLOCK_MIB)], key=torch.Tensor.data_ptr))
    try:
        yield
    finally:
        held.clear()


def _block(mib: int) -> torch.Tensor:
    return torch.empty(mib << 20, dtype=torch.uint8, device="cpu")
