from collections import Counter
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from cda_plugin._core import products


def preferring_onednn():
    """As on a processor where it pays, at every size."""
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    return mock.patch.multiple(products, _ONEDNN_IS_FASTER=True, _FEWEST_MULTIPLICATIONS=1)


def preferring_mkl():
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):
        pytest.skip("this build of torch has no MKL")
    return mock.patch.multiple(products, _ONEDNN_IS_FASTER=False, _FEWEST_MULTIPLICATIONS=1)


def kernels_run(function, *arguments):
    names = Counter()

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, kernel, _, args=(), kwargs=None):
            names[kernel.name()] += 1
            return kernel(*args, **kwargs or {})

    with Counting():
        function(*arguments)
    return names
