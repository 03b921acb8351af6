"""A model whose every batch needs 100 MiB, which glibc would get from the system each time."""

import gc
import platform
import weakref

import pytest
import torch
from support.commands import python
from support.data import calibrated_logits

import cda_plugin as cda
from cda_plugin.models.pacing import Pacer

SCRIPT = """
import numpy, resource, statistics, sys, torch
import cda_plugin as cda
from cda_plugin.workflows import load_recipe, train

faults = []

def with_activations(module, _):
    if module.training == (sys.argv[1] == "train"):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        numpy.ones(100 << 20, "uint8")
        faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 3))
model.register_forward_pre_hook(with_activations)
if sys.argv[1] == "train":
    train(load_recipe(sys.argv[2], output=sys.argv[3], model=None, epochs=6), model=model)
else:
    cda.CDATemperatureWrapper(model).fit([(torch.randn(6, 3, 2, 2), torch.arange(6) % 3)] * 20, method="ts")
print(statistics.median(faults))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators keep memory by other rules")
@pytest.mark.parametrize("work", ["fit", "train"])
def test_batches_reuse_their_memory(work, recipe, tmp_path):
    printed = python("-c", SCRIPT, work, recipe, tmp_path / "out", NUMPY_MADVISE_HUGEPAGE="0")
    assert float(printed.split()[-1]) < 300  # a batch writes to over 25,000 pages


def test_a_finished_pass_frees_its_pacer_without_the_collector(monkeypatch):
    pacers = weakref.WeakSet()
    monkeypatch.setattr("cda_plugin.models.predict.Pacer", lambda *given: pacers.add(new := Pacer(*given)) or new)
    gc.disable()
    try:
        cda.CDATemperatureWrapper(torch.nn.Identity()).fit([calibrated_logits(60, 3)], method="ts")
        assert not pacers
    finally:
        gc.enable()
