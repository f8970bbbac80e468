"""The device's state. Every tensor stays in the CPU's memory, with a tag on its storage that says where it would be."""

from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum

import torch
from torch._C import _functorch


class Place(Enum):
    HOST = "cpu"
    DEVICE = "cuda"
    EITHER = "unknown"  # made inside torch's C++, where the device that was asked for cannot be seen


@dataclass
class State:
    generator: torch.Generator = field(default_factory=torch.Generator)
    waiting_is_error: bool = False
    capturing: object = None  # the graph that is being captured
    creating: Place = Place.EITHER  # where a factory function was asked to put its tensor


state = State()


def _storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def place_of(tensor):
    try:
        return Place.EITHER if tensor._is_zerotensor() else getattr(_storage(tensor), "place", Place.HOST)
    except (RuntimeError, NotImplementedError):  # it has no storage
        return Place.EITHER


def put(tensor, place):
    with suppress(RuntimeError, NotImplementedError):
        _storage(tensor).place = place
    return tensor


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, dict):
        return tensors_in(list(value.values()))
    return [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, list | tuple) else []


def wait_for_device(reason):
    if state.capturing:
        raise RuntimeError(f"{reason} waits for the device while a graph is being captured")
    if state.waiting_is_error:
        raise RuntimeError(f"{reason} is a synchronizing operation")


def refuse_cpu_generator(keywords):
    if keywords.get("generator") is not None:
        raise RuntimeError("a CPU generator cannot draw on the device")


@contextmanager
def device_randomness():
    host = torch.default_generator.get_state()
    torch.default_generator.set_state(state.generator.get_state())
    try:
        yield
    finally:
        state.generator.set_state(torch.default_generator.get_state())
        torch.default_generator.set_state(host)
