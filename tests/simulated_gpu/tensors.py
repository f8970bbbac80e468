"""The functions of torch that name a device, or take values off one."""

from functools import wraps

import torch
from torch import Tensor
from torch._C import TensorBase
from torch.utils._python_dispatch import _disable_current_modes

from simulated_gpu.device import Place, place_of, put, refuse_cpu_generator, state, wait_for_device

CUDA = torch.device("cuda", 0)
FACTORIES = (
    "arange", "as_tensor", "empty", "empty_like", "empty_permuted", "eye", "full", "full_like", "linspace", "logspace",
    "ones", "ones_like", "rand", "randint", "randn", "randperm", "tensor", "zeros", "zeros_like",
)  # fmt: skip
FACTORY_METHODS = ("new_empty", "new_full", "new_ones", "new_tensor", "new_zeros")


def _kind(device):
    return "cuda" if isinstance(device, int) else torch.device(device).type


def _placing(factory):
    name = factory.__name__
    copies_data = name.endswith("tensor")
    follows_argument = copies_data or name.startswith("new_") or name.endswith("_like")

    @wraps(factory)
    def create(*args, device=None, **kwargs):
        if device is None:
            like = follows_argument and args and isinstance(args[0], Tensor)
            place = place_of(args[0]) if like else Place.HOST
        elif _kind(device) == "meta":
            return factory(*args, device=device, **kwargs)
        else:
            place, kwargs["device"] = Place(_kind(device)), "cpu"
        if place is Place.DEVICE:
            refuse_cpu_generator(kwargs)
            if copies_data and not isinstance(args[-1], Tensor):
                wait_for_device("making a tensor from Python's numbers")
        state.creating = place
        try:
            created = factory(*args, **kwargs)
        finally:
            state.creating = Place.EITHER
        if args and created is args[0]:
            return created if device is None else created.to(device)
        return put(created, place)

    return create


def _to(tensor, *args, copy=False, **kwargs):
    if args and isinstance(args[0], Tensor):
        args = (args[0].device, args[0].dtype, *args[1:])
    device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
    form = {"dtype": dtype or tensor.dtype, "memory_format": layout or torch.preserve_format}
    if device is not None and (device.type == "meta" or tensor.is_meta):
        return TensorBase.to(tensor, "meta", **form)
    if device is None or Place(device.type) is place_of(tensor):
        return TensorBase.to(tensor, copy=copy, **form)
    if place_of(tensor) is not Place.EITHER and (state.capturing or not non_blocking):
        wait_for_device("a copy between the CPU and the device")
    return put(TensorBase.to(tensor, copy=True, **form), Place(device.type))


def _numpy(tensor, force=False):
    if tensor.is_cuda and not force:
        raise TypeError("NumPy cannot see a tensor on the device")
    with _disable_current_modes():
        return TensorBase.numpy(tensor, force=force)


def _tolist(tensor):
    if tensor.is_cuda:
        wait_for_device("tolist")
    with _disable_current_modes():
        return TensorBase.tolist(tensor)


def install():
    for name in FACTORIES:
        setattr(torch, name, _placing(getattr(torch, name)))
    for name in FACTORY_METHODS:
        setattr(Tensor, name, _placing(getattr(TensorBase, name)))
    Tensor.to, Tensor.numpy, Tensor.tolist = _to, _numpy, _tolist
    Tensor.cpu = lambda tensor: _to(tensor, "cpu")
    Tensor.cuda = lambda tensor, *_: _to(tensor, CUDA)
    Tensor.is_cuda = property(lambda tensor: place_of(tensor) is Place.DEVICE)
    Tensor.is_cpu = property(lambda tensor: not tensor.is_cuda and TensorBase.is_cpu.__get__(tensor))
    Tensor.device = property(lambda tensor: CUDA if tensor.is_cuda else TensorBase.device.__get__(tensor))
