"""A device that computes on the CPU and, as CUDA does, refuses to mix its tensors with the host's.

It says nothing of streams, memory or speed. torch cannot forget it, so it needs its own process.
"""

from functools import cache

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "fake"

aten = torch.ops.aten
_COPIES = {aten.copy_, aten._to_copy}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            held.shape,
            strides=held.stride(),
            storage_offset=held.storage_offset(),
            dtype=held.dtype,
            device=torch.device(NAME, 0),
        )
        tensor.held = held
        return tensor

    def __repr__(self):
        return f"OnDevice({self.held!r})"

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        _refuse_host_tensors(operator, args, kwargs)
        result = operator(*tree_map(_on_host, args), **tree_map(_on_host, kwargs))
        leaves = kwargs.get("device") is not None and kwargs["device"].type != NAME
        if leaves or (operator is aten.copy_.default and not isinstance(args[0], OnDevice)):
            return result
        return return_and_correct_aliasing(operator, args, kwargs, tree_map(_on_device, result))


def _refuse_host_tensors(operator, args, kwargs):
    """CUDA lets in a scalar, the other side of a copy, and indices into one of its own tensors."""
    if operator.overloadpacket in _COPIES:
        return
    if operator.overloadpacket in _INDEXING:
        args = (args[0], *args[2:])
    for each in tree_leaves((args, kwargs)):
        if isinstance(each, torch.Tensor) and not isinstance(each, OnDevice) and each.ndim:
            raise AssertionError(f"{operator} was given tensors of both the device and the host")


def _on_host(value):
    if isinstance(value, torch.device) and value.type == NAME:
        return torch.device("cpu")
    return value.held if isinstance(value, OnDevice) else value


def _on_device(value):
    return OnDevice(value) if isinstance(value, torch.Tensor) else value


def _factory(operator):
    return lambda *args, **kwargs: OnDevice(operator(*args, **{**kwargs, "device": "cpu"}))


def _copy_from(source, target, non_blocking=False):
    _on_host(target).copy_(_on_host(source))
    return target


@cache  # the kernels last as long as the library does
def register():
    _setup_privateuseone_for_python_backend(NAME)
    library = torch.library.Library("aten", "IMPL")
    for operator in (aten.empty.memory_format, aten.empty_strided.default, *_ranges()):
        library.impl(operator, _factory(operator), "PrivateUse1")
    library.impl("_copy_from", _copy_from, "PrivateUse1")
    return library


def _ranges():
    return aten.arange.default, aten.arange.start, aten.arange.start_step
