"""The pacer, on a clock that each batch advances by what its pace would cost."""

import time
from functools import partial

import pytest
import torch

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


@pytest.mark.parametrize(
    "best", [Pace(2, True), Pace(8, False), Pace(32, True), Pace(64, False), Pace(8, False, True), Pace(32, True, True)]
)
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


@pytest.mark.parametrize(("share", "fused"), [(1.0, True), (1.1, False)])
def test_a_tie_goes_to_the_fused_kernels(monkeypatch, share, fused):
    assert run(monkeypatch, lambda pace: 0.02 * share**pace.fused)[0].fused == fused


def test_a_format_that_only_pays_when_fused_is_found(monkeypatch):
    costs = {Pace(8, False): 0.02, Pace(8, True, True): 0.015}
    assert run(monkeypatch, lambda pace: costs.get(pace, 0.025))[0] == Pace(8, True, True)
    assert not any(pace.channels_last for pace in run(monkeypatch, lambda _: 0.02, Batching(channels_last=False))[1])
