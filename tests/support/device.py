"""A device that is not the CPU, for machines without one. It can be set up once in a process.

Its data lies on the CPU. Like a GPU it refuses mixed devices and `.numpy()`; like Apple's it can refuse float64.
"""

import torch
from torch.utils._pytree import tree_leaves, tree_map

NAME = "other"
aten = torch.ops.aten
_COPIES = {aten._to_copy, aten.copy_, aten._copy_from}
# A GPU takes indices from the CPU, though not the reverse.
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_FACTORIES = ["empty.memory_format", "empty_strided", "arange.start_out", "_copy_from", "copy_"]
_state = {"float64": True}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if held.dtype == torch.float64 and not _state["float64"]:
            raise TypeError("This device has no float64")
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        tensor = cls._make_wrapper_subclass(cls, held.shape, **layout, dtype=held.dtype, device=f"{NAME}:0")
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, *args, **kwargs or {})

    def tolist(self):
        return self.held.tolist()

    def __repr__(self):
        return f"OnDevice({self.held})"


def _run(op, *args, **kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    checked = (
        [each for each in (args[0], *args[2:3]) if isinstance(each, torch.Tensor)]
        if op.overloadpacket in _INDEXING
        else tensors
    )
    if op.overloadpacket not in _COPIES and any(each.ndim and not isinstance(each, OnDevice) for each in checked):
        raise RuntimeError(f"{op} got tensors on two devices")
    owners = {id(each.held if isinstance(each, OnDevice) else each): each for each in tensors}
    stays = (kwargs.get("device") or torch.device(NAME)).type == NAME
    if not stays and not _state["float64"] and kwargs.get("dtype") == torch.float64:
        raise TypeError("This device cannot convert to float64 while it copies")
    args, kwargs = tree_map(lambda each: each.held if isinstance(each, OnDevice) else each, (args, kwargs))
    if op.overloadpacket is aten._copy_from:
        op, args = aten.copy_.default, (args[1], args[0])
    result = op(*args, **kwargs | ({"device": torch.device("cpu")} if kwargs.get("device") else {}))

    def placed(each):
        if not isinstance(each, torch.Tensor):
            return each
        if op._schema.is_mutable and id(each) in owners:
            return owners[id(each)]
        return OnDevice(each) if stays else each

    return tree_map(placed, result)


class _Backend:
    """What torch asks of a device's module."""

    is_available = is_initialized = staticmethod(lambda: True)
    _is_in_bad_fork = staticmethod(lambda: False)
    current_device = staticmethod(lambda: 0)
    device_count = staticmethod(lambda: 1)
    manual_seed_all = staticmethod(lambda _: None)
    get_amp_supported_dtype = staticmethod(lambda: [torch.float16, torch.bfloat16])


def set_up(float64):
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(NAME, _Backend())
    library = torch.library.Library("aten", "IMPL")
    _state.update(float64=float64, library=library)
    for name in _FACTORIES:
        packet, _, overload = name.partition(".")
        op = getattr(getattr(aten, packet), overload or "default")
        library.impl(name, lambda *args, op=op, **kwargs: _run(op, *args, **kwargs), "PrivateUse1")
    arange = aten.arange.start_step
    library.impl("arange.start_step", lambda *args, **kwargs: _run(arange, *args, **kwargs), "PrivateUse1")
    library.impl("arange", lambda *args, **kwargs: _run(arange, 0, *args, **kwargs), "PrivateUse1")
    library.impl("arange.start", lambda *args, **kwargs: _run(arange, *args, **kwargs), "PrivateUse1")
    return torch.device(NAME, 0)
