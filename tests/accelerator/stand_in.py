"""An accelerator that computes on the CPU, and is as strict as Apple's: no mixed devices and no float64.

Importing this makes it torch's accelerator for the rest of the process, so it needs a process of its own.
"""

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME = "standin"
aten = torch.ops.aten
COPIES = (aten._to_copy.default, aten.copy_.default)
INDEXING = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default)
used_operators = set()


class Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


_setup_privateuseone_for_python_backend(NAME, Backend())
DEVICE = torch.device(NAME, 0)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        if host.dtype == torch.float64:
            raise TypeError("This device has no float64.")
        wrapper = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=DEVICE
        )
        wrapper.host = host
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return compute(operator, args, kwargs or {})

    def tolist(self):
        return self.host.tolist()


def on_tensors(change, value):
    """For an operator's arguments and results. torch's own tree functions cost more than most operators."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)([on_tensors(change, each) for each in value])
    if type(value) is dict:
        return {name: on_tensors(change, each) for name, each in value.items()}
    return value


def compute(operator, args, kwargs):
    tensors = []

    def unwrapped(tensor):
        tensors.append(tensor)
        return tensor.host if isinstance(tensor, OnDevice) else tensor

    inner_args, inner_kwargs = on_tensors(unwrapped, (args, kwargs))
    has_input = any(isinstance(each, OnDevice) for each in tensors)
    target = kwargs.get("device")
    stays = has_input if target is None else torch.device(target).type == NAME
    if not (has_input or stays):
        return operator(*args, **kwargs)
    refuse_what_a_device_would(operator, args, kwargs, tensors)
    if operator == aten._efficientzerotensor.default:  # it has no memory, which a wrapper would hide
        operator = aten.zeros.default
    used_operators.add(operator)
    result = operator(*inner_args, **inner_kwargs | ({"device": "cpu"} if target else {}))
    given = {id(each.host if isinstance(each, OnDevice) else each): each for each in tensors}

    def wrapped(host):
        if operator._schema.is_mutable and id(host) in given:
            return given[id(host)]
        return OnDevice(host) if stays else host

    return on_tensors(wrapped, result)


def refuse_what_a_device_would(operator, args, kwargs, tensors):
    if operator in INDEXING:  # indices may lie on the host
        tensors = [args[0], *(each for each in args[2:] if isinstance(each, torch.Tensor))]
    on_host = [each for each in tensors if not isinstance(each, OnDevice)]
    if operator not in COPIES and (
        any(each.ndim for each in on_host) or (operator in INDEXING and args[0].is_cpu)
    ):
        raise RuntimeError(f"{operator} was given tensors on two devices.")
    if operator in COPIES and (kwargs.get("non_blocking") or args[2:] == (True,)):
        raise RuntimeError("A copy that does not wait can arrive corrupt (pytorch#139550).")
    if operator == aten._adaptive_avg_pool2d.default and any(
        max(sides) % min(sides) for sides in zip(args[0].shape[-2:], args[1], strict=True)
    ):
        raise RuntimeError("Adaptive pooling needs sizes that divide each other (pytorch#96056).")


class Factories(TorchDispatchMode):
    """Catches the operators that have no tensor on the device yet, such as `zeros` and `to`."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return compute(operator, args, kwargs or {})


class Constructors(TorchFunctionMode):
    """These build their tensor out of sight of any dispatch mode."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            return OnDevice(args[0].host.new_tensor(*args[1:], **kwargs))
        if function in (torch.tensor, torch.as_tensor) and str(kwargs.get("device")).startswith(NAME):
            return function(*args, **kwargs | {"device": None}).to(DEVICE)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], OnDevice):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(
                torch.tensor(each) if isinstance(each, list | np.ndarray) else each for each in index
            )
            values = (OnDevice(args[0].host.new_tensor(v)) if np.isscalar(v) else v for v in args[2:])
            return function(args[0], index, *values)
        return function(*args, **kwargs)
