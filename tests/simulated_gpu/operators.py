"""Check and run each of torch's operators as a GPU would."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from simulated_gpu.device import (
    Place,
    device_randomness,
    place_of,
    put,
    refuse_cpu_generator,
    state,
    tensors_in,
    wait_for_device,
)

# The host needs a value, a size or an error code from these.
WAITING = {
    "_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "_local_scalar_dense", "_unique2", "bincount", "equal",
    "masked_select", "nonzero", "unique_consecutive", "unique_dim",
}  # fmt: skip
INDEXING = {"_index_put_impl_", "index", "index_put", "index_put_"}
ACROSS_DEVICES = {"_foreach_copy_", "_has_same_storage_numel", "copy_", "is_same_size"}
FLOATING_POINT_ONLY = {"_upsample_bicubic2d_aa", "_upsample_bilinear2d_aa", "addmm", "bmm", "dot", "mm", "mv"}
CONVOLUTION_OPERANDS = {"convolution": 2, "convolution_backward": 3}


class OnDevice(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operator.overloadpacket.__name__
        if operator.is_view or name in ("set_", "lift_fresh"):
            return operator(*args, **kwargs)
        inputs = tensors_in((args, kwargs))
        places = [place_of(tensor) for tensor in inputs]
        # A host tensor of no dimensions counts as a plain number.
        on_host = [tensor for tensor, place in zip(inputs, places, strict=True) if place is Place.HOST and tensor.ndim]
        if Place.DEVICE in places:
            _check(name, args, kwargs, on_host)
            place = Place.HOST if name == "copy_" and places[0] is Place.HOST else Place.DEVICE
        else:
            place = Place.HOST if on_host else Place.EITHER if inputs else state.creating
        result = execute(operator, args, kwargs, place)
        for output in tensors_in(result):
            if place is not Place.EITHER or not any(output is tensor for tensor in inputs):
                put(output, place)
        if state.capturing and place is not Place.HOST:
            state.capturing.record(operator, args, kwargs, place, result)
        return result


def execute(operator, args, kwargs, place):
    if place is not Place.DEVICE:
        return operator(*args, **kwargs)
    operands = CONVOLUTION_OPERANDS.get(operator.overloadpacket.__name__)
    if operands and torch.backends.cudnn.conv.fp32_precision == "tf32":
        args = (*map(_as_tf32, args[:operands]), *args[operands:])
    if torch.Tag.nondeterministic_seeded not in operator.tags:
        return operator(*args, **kwargs)
    with device_randomness():
        return operator(*args, **kwargs)


def _as_tf32(tensor):
    """Round away the last 13 of float32's 23 bits."""
    if tensor.dtype != torch.float32 or tensor._is_zerotensor():
        return tensor
    return ((tensor.view(torch.int32) + 2**12) >> 13 << 13).view(torch.float32)


def _check(name, args, kwargs, on_host):
    indices = tensors_in(args[1]) if name in INDEXING else []
    if on_host:
        # Host indices may select from a tensor on the device, but not the other way round.
        only_indices = all(any(tensor is index for index in indices) for tensor in on_host)
        if name not in ACROSS_DEVICES and not only_indices:
            raise RuntimeError(f"{name} needs its tensors on the same device, but some are on the CPU")
        wait_for_device(f"{name} with a tensor on the CPU")
    if name in WAITING or any(index.dtype == torch.bool for index in indices):
        wait_for_device(name)
    refuse_cpu_generator(kwargs)
    if name in FLOATING_POINT_ONLY and not tensors_in(args)[-1].is_floating_point():
        raise RuntimeError(f"the device has no {name} for integers")
    if name.startswith("_fused_adam"):
        for weight_gradient_and_moments in zip(*args[:4], strict=True):
            if len(set(map(_layout, weight_gradient_and_moments))) > 1:
                raise RuntimeError("fused Adam needs a weight, its gradient and its moments in one type and layout")


def _layout(tensor):
    return tensor.dtype, tuple(stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1)
