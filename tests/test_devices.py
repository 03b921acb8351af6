"""Every loss, metric, method, wrapper call and export gives the CPU's answer on another device."""

import json

import pytest
import torch
from support.commands import python
from support.placements import JOBS, check
from torch.utils import backend_registration

needs_the_test_device = pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"), reason="needs a newer torch"
)


@needs_the_test_device
@pytest.mark.parametrize("float64", [True, False])
def test_on_a_device_that_is_not_the_cpu(float64):
    failures = json.loads(python("-m", "support.placements", float64).splitlines()[-1])
    assert not failures, "\n".join(f"{job}: {error}" for job, error in failures.items())


@needs_the_test_device
def test_that_device_refuses_what_a_gpu_refuses():
    script = """
import pytest, torch
from support.device import set_up
ones = torch.ones(2, device=set_up(float64=False))
for misuse in (lambda: ones + torch.ones(2), lambda: torch.ones(2)[ones.long()], ones.numpy, ones.double,
               lambda: ones.to("cpu", torch.float64)):
    pytest.raises((RuntimeError, TypeError), misuse)
print((ones + 1).cpu().double().tolist())
"""
    assert python("-c", script).strip() == "[2.0, 2.0]"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("job", JOBS)
def test_on_cuda(job):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        check(job, torch.device("cuda", 0))
