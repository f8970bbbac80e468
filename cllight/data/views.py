"""Augmentation that repeats: each image has a few fixed views, so that a backbone's cache can hold them all."""

from collections.abc import Callable
from zlib import crc32

import torch
from torch import Tensor

from cllight.seeding import derive_seed


def one_of_views(images: Tensor, views: int, augment: Callable[[Tensor], Tensor]) -> Tensor:
    """A view follows from the image's pixels and its number, and so is the same in every run."""
    numbers = torch.randint(views, (len(images),)).tolist()
    seen = []
    with torch.random.fork_rng(devices=[]):
        for image, number in zip(images.cpu().split(1), numbers, strict=True):
            torch.default_generator.manual_seed(derive_seed("view", crc32(image.contiguous().numpy().data), number))
            seen.append(augment(image))
    return torch.cat(seen).to(images.device).contiguous(memory_format=torch.channels_last)
