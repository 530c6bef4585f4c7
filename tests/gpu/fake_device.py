"""A device that computes on the CPU and, as CUDA does, refuses to mix its tensors with the host's.

It says nothing of streams, memory or speed. torch cannot forget it, so it needs its own process.
"""

from functools import cache, partial

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "fake"

aten = torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_FACTORIES = [aten.empty.memory_format, aten.empty_strided.default]
_FACTORIES += [aten.arange.default, aten.arange.start, aten.arange.start_step]
_AUTOCAST = [aten.linear.default, aten.scaled_dot_product_attention.default]


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = (held.shape, held.stride(), held.storage_offset())
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, *layout, dtype=held.dtype, device=_first()
        )
        tensor.held = held
        return tensor

    def __repr__(self):
        return f"OnDevice({self.held!r})"

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        family, kwargs = operator.overloadpacket, kwargs or {}
        if family is aten.to:  # whole only in inference mode
            return operator.decompose(*args, **kwargs)
        # CUDA lets in scalars, the other side of a copy, and indices into one of its own tensors.
        held = [
            _each(
                _on_host if family is aten.copy_ or (family in _INDEXING and i == 1) else _ours, a
            )
            for i, a in enumerate(args)
        ]
        options = {key: _each(_ours, value) for key, value in kwargs.items()}
        if "device" in options:
            options["device"] = "cpu"
        result = operator(*held, **options)
        if result is held[0] and family.__name__.endswith("_"):
            return args[0]
        if (kwargs.get("device") or _first()).type != NAME:
            return result
        if operator.is_view and args[0].is_inference() != torch.is_inference_mode_enabled():
            with torch.inference_mode(args[0].is_inference()):  # a view is of its base's kind
                return _each(OnDevice, result)
        return _each(OnDevice, result)


def _each(change, value):
    if isinstance(value, (list, tuple)):
        return type(value)([_each(change, part) for part in value])
    return change(value) if isinstance(value, torch.Tensor) else value


def _on_host(tensor):
    return getattr(tensor, "held", tensor)


def _ours(tensor):
    if not isinstance(tensor, OnDevice) and tensor.ndim:
        raise AssertionError("an operator was given tensors of both the device and the host")
    return _on_host(tensor)


@cache
def _first():
    return torch.device(NAME, 0)


def _make(operator, *args, **kwargs):
    return OnDevice(operator(*args, **{**kwargs, "device": "cpu"}))


def _copy_from(source, target, non_blocking=False):
    _on_host(target).copy_(_on_host(source))
    return target


def _in_bfloat16(operator, *args, **kwargs):
    with torch.autocast(NAME, enabled=False):
        cast = _each(lambda each: each.bfloat16() if each.is_floating_point() else each, args)
        return operator(*cast, **kwargs)


@cache  # the kernels last as long as their libraries do
def register():
    _setup_privateuseone_for_python_backend(NAME)
    torch.__future__.set_swap_module_params_on_conversion(True)  # or `to` unties tied weights
    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
    kernels, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    kernels.impl("_copy_from", _copy_from, "PrivateUse1")
    for operator in _FACTORIES:
        kernels.impl(operator, partial(_make, operator), "PrivateUse1")
    for operator in _AUTOCAST:
        kernels.impl(operator, partial(_in_bfloat16, operator), "AutocastPrivateUse1")
    others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    return kernels, others
