"""The pacer, on a clock that each batch advances by what its pace would cost."""

import platform
import time
from functools import partial

import pytest
import torch
from support.commands import python

from cda_plugin.data.batches import Batching
from cda_plugin.models.pacing import Pace, Pacer

INPUTS = torch.randn(64, 3, 2, 2)


def run(monkeypatch, cost, batching=Batching(), start=8, chunks=20):  # noqa: B008
    clock, seen = [0.0], []
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    monkeypatch.setattr("cda_plugin.models.pacing.Fused", lambda forward: partial(forward, fused=True))

    def forward(inputs, fused=False):
        pace = Pace(len(inputs), not inputs.is_contiguous(), fused)
        clock[0] += len(inputs) * cost(pace)
        seen.append(pace)
        return inputs.sum((1, 2, 3))

    pacer = Pacer(forward, batching, start, 64 * chunks)
    torch.testing.assert_close(torch.cat([pacer(INPUTS) for _ in range(chunks)]), INPUTS.sum((1, 2, 3)).repeat(chunks))
    assert sum(pace.size for pace in seen) == 64 * chunks, "no row is run twice"
    return pacer.pace, set(seen)


@pytest.mark.parametrize("best", [Pace(2, True), Pace(8, False, True), Pace(32, True, True), Pace(64, False)])
@pytest.mark.parametrize("start", [8, 64])
def test_it_finds_the_fastest_pace(monkeypatch, best, start):
    def cost(pace):
        doublings = abs(pace.size.bit_length() - best.size.bit_length())
        return 0.02 + 0.005 * (doublings + (pace.channels_last != best.channels_last) + (pace.fused != best.fused))

    assert run(monkeypatch, cost, start=start, chunks=60)[0] == best


@pytest.mark.parametrize("moment", range(1, 16))
@pytest.mark.parametrize("change", [0.5, 2])
def test_a_machine_that_changes_speed_does_not_mislead_a_long_job(monkeypatch, moment, change):
    def cost(pace):
        faults = (pace.size != 8) + (not pace.channels_last) + (not pace.fused)
        return 0.03 * 1.2**faults * (change if time.perf_counter() > moment else 1)

    assert run(monkeypatch, cost, chunks=60)[0] == Pace(8, True, True)


def test_what_the_user_set_and_a_short_job_stay_as_they_are(monkeypatch):
    assert run(monkeypatch, lambda pace: 0.1 * pace.size, Batching(16, channels_last=False), 16)[1] == {Pace(16, False)}
    assert run(monkeypatch, lambda pace: 1e-4 * pace.size)[1] == {Pace(8, False)}


def test_it_halves_a_batch_that_does_not_fit_and_drops_a_format_that_fails(monkeypatch):
    def small_memory(pace):
        if pace.size > 5:
            raise torch.OutOfMemoryError
        return 0.01

    def views_its_input(pace):
        if pace.channels_last:
            raise RuntimeError("view size is not compatible")
        return 0.01

    assert run(monkeypatch, small_memory, Batching(32), 32)[0].size == 4
    assert not run(monkeypatch, views_its_input)[0].channels_last
    with pytest.raises(RuntimeError, match="view size"):
        run(monkeypatch, views_its_input, Batching(channels_last=True))


PAGE_FAULTS = """
import numpy, resource, torch
from cda_plugin.data.batches import Batching
from cda_plugin.models.pacing import Pacer

def forward(inputs):
    activations = numpy.ones((16 << 20) + 8192 * len(faults), "uint8")  # a larger block than any before it
    return inputs * int(activations[0])

pacer, faults = Pacer(forward, Batching(4, channels_last=False), 4, 160), []
for _ in range(40):
    pacer(torch.ones(4))
    faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
print((faults[-1] - faults[9]) / 30)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators keep memory by other rules")
def test_batches_reuse_their_memory():
    assert float(python("-c", PAGE_FAULTS, NUMPY_MADVISE_HUGEPAGE="0")) < 300  # a batch writes to over 4,000 pages
