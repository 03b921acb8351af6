"""Linear layers in float32, on the faster of the two libraries that torch brings for a CPU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual
from torch.utils.weak import WeakTensorKeyDictionary

# Torch multiplies with MKL. On AMD's processors with AVX-512, that has half the speed of oneDNN.
_CPU: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
_ONEDNN_IS_FASTER = torch.backends.mkl.is_available() and _CPU.get("avx512_f") and "AMD" in _CPU["cpu_name"]
_FEWEST_MULTIPLICATIONS = 1 << 24  # oneDNN first compiles a kernel for each shape
_MOST_BYTES_PACKED = 1 << 30  # they are a second copy, for which a huge model may leave no room


def onednn_takes(*tensors: Tensor | None) -> bool:
    """Whether its kernels may be called directly: they have no derivatives, and no exporter knows them."""
    allowed = are_plain(*tensors) and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return bool(allowed) and not torch.is_autocast_enabled("cpu")


def are_plain(*tensors: Tensor | None) -> bool:
    """Whether they are float32 values on a CPU, of which nobody wants a graph or a derivative."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
        return False
    return all(map(_is_plain, tensors))


def _is_plain(tensor: Tensor | None) -> bool:
    return tensor is None or (
        type(tensor) in (Tensor, nn.Parameter)
        and (tensor.is_cpu and tensor.dtype == torch.float32 and tensor.layout == torch.strided)
        and not (tensor.requires_grad and torch.is_grad_enabled())
        and unpack_dual(tensor).tangent is None
    )


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, to rounding."""
    if _ONEDNN_IS_FASTER and _suits_a_kernel(inputs, weight, bias):
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return F.linear(inputs, weight, bias)


class RepeatedLinear:
    """`linear`, for layers that run again and again. MKL would lay their weights out anew each time."""

    def __init__(self) -> None:
        self._packed, self._room = WeakTensorKeyDictionary(), _MOST_BYTES_PACKED

    def __call__(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        on_mkl = torch.backends.mkl.is_available() and not _ONEDNN_IS_FASTER
        if not (on_mkl and isinstance(weight, nn.Parameter) and _suits_a_kernel(inputs, weight, bias)):
            return linear(inputs, weight, bias)
        if weight not in self._packed:
            if weight.nbytes > self._room:
                return F.linear(inputs, weight, bias)
            self._packed[weight], self._room = (0, None), self._room - weight.nbytes
        rows = inputs.shape[:-1].numel()
        if self._packed[weight][0] != rows:
            self._packed[weight] = rows, torch.ops.mkl._mkl_reorder_linear_weight(weight.contiguous(), rows)
        return torch.ops.mkl._mkl_linear(inputs, self._packed[weight][1], weight, bias, rows)


def _suits_a_kernel(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    return (
        onednn_takes(inputs, weight, bias)
        and (inputs.ndim >= 2 and weight.ndim == 2 and inputs.numel() * len(weight) >= _FEWEST_MULTIPLICATIONS)
        and (weight.is_contiguous() or weight.T.is_contiguous())
        and (bias is None or (bias.shape == weight.shape[:1] and bias.is_contiguous()))
    )
