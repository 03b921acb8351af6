"""Run a float32 model's layers on faster CPU kernels. Its calls into torch are redirected, so it is never changed."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from .._core.masks import MASKED
from .._core.products import RepeatedLinear, onednn_takes
from .adapter import Forward, Inputs

_ROUNDING = 2e-5
"""The most that an output may move, as a share of the largest one."""


@dataclass
class _Convolution:
    """`norm` is the batch norm that takes its output. `packed` has both in one, laid out as the kernel reads it."""

    norm: tuple[Any, ...] | None = None
    packed: tuple[Tensor, Tensor | None] | None = None


class Fused(TorchFunctionMode):
    """`forward`, with linear layers on their fastest kernel, and batch norms folded into their convolutions.

    The first batch runs twice: as it is, which shows the pairs, and then fused. Unless the two agree, as they do not
    where something else reads a convolution's output, nothing is fused again.
    """

    def __init__(self, forward: Forward) -> None:
        super().__init__()
        self.forward, self.agrees, self._watching = forward, False, True
        self._layers = WeakTensorKeyDictionary()  # by weight; an offloaded model makes new ones for each batch
        self._latest: tuple[Tensor, _Convolution] | None = None
        self._linear, self._norms_due = RepeatedLinear(), 0

    def __call__(self, inputs: Inputs) -> Tensor:
        if self._watching:
            with self:
                expected = self.forward(inputs).clone()
            self._watching = False
            if (found := self._attempt(inputs)) is not None:
                largest = float(expected.where(expected > MASKED, 0).abs().max())
                self.agrees = torch.allclose(found, expected, rtol=0, atol=_ROUNDING * largest)
            return expected
        if self.agrees and (found := self._attempt(inputs)) is not None:
            return found
        self.agrees = False
        return self.forward(inputs)

    def _attempt(self, inputs: Inputs) -> Tensor | None:
        """None if a kernel refuses a layer, or if the model takes another path and skips a norm that was folded."""
        with suppress(RuntimeError), self:
            outputs = self.forward(inputs)
            return None if self._norms_due else outputs
        return None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_compiling():
            return func(*args, **kwargs or {})
        if func is F.conv2d and len(args) == 7 and isinstance(args[4], tuple):  # as nn.Conv2d calls it
            return self._conv2d(*args)
        if func is F.batch_norm:
            func = self._batch_norm
        elif func is F.linear and not (kwargs or self._watching):
            func = self._linear
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor):  # only a norm that comes straight after its convolution is folded
            self._latest = None
        return result

    def _conv2d(self, inputs: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
        suits = isinstance(weight, nn.Parameter) and inputs.is_contiguous(memory_format=torch.channels_last)
        if not (suits and onednn_takes(inputs, weight, bias)):
            return F.conv2d(inputs, weight, bias, *geometry)
        layer = self._layers.setdefault(weight, _Convolution())
        if self._watching:
            outputs = F.conv2d(inputs, weight, bias, *geometry)
        else:
            stride, padding, dilation, groups = geometry
            geometry, kernels = (padding, stride, dilation, groups), torch.ops.mkldnn
            if layer.packed is None:
                weight, bias = fuse_conv_bn_weights(weight, bias, *layer.norm) if layer.norm else (weight, bias)
                packed = kernels._reorder_convolution_weight(weight.contiguous(), *geometry, inputs.shape)
                layer.packed = packed, None if bias is None else bias.contiguous()
            outputs = kernels._convolution_pointwise(inputs, *layer.packed, *geometry, "none", [], "")
            self._norms_due += layer.norm is not None
        self._latest = outputs, layer
        return outputs

    def _batch_norm(self, inputs: Tensor, mean: Tensor, variance: Tensor, **options: Any) -> Tensor:
        if self._latest and self._latest[0] is inputs and not options["training"]:
            layer = self._latest[1]
            if self._watching:
                layer.norm = mean, variance, options["eps"], options["weight"], options["bias"]
            elif layer.norm and layer.norm[0] is mean:
                self._norms_due -= 1
                return inputs
        return F.batch_norm(inputs, mean, variance, **options)
