"""Every use of a private part of torch, Lightning, timm or TensorBoard, so that an upgrade can break only this file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

BatchNorm = _BatchNorm  # the base of batch norm in any number of dimensions

# Arithmetic on two lists of tensors, pair by pair, in a few kernels. A final underscore means in place.
add_all, add_all_ = torch._foreach_add, torch._foreach_add_
subtract_all, subtract_all_ = torch._foreach_sub, torch._foreach_sub_
multiply_all_, add_products_all_, copy_all_ = torch._foreach_mul_, torch._foreach_addcmul_, torch._foreach_copy_
fused_adam_ = torch._fused_adam_

# What ``vars(module)`` calls a module's registers.
CHILDREN, PARAMETERS, BUFFERS, UNSAVED_BUFFERS = "_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"


def own_buffers(module: nn.Module) -> dict[str, Any]:
    """The live dictionary: a change to it changes the module."""
    return module._buffers


def times_written(tensor: Tensor) -> int:
    """It rises with each change in place."""
    return tensor._version


def forward_hooks(module: nn.Module) -> int:
    """How many it has, before or after its call."""
    return len(module._forward_hooks) + len(module._forward_pre_hooks)


def remove_forward_hooks(module: nn.Module, is_meant: Callable[[Any], bool]) -> None:
    for key in [key for key, hook in module._forward_hooks.items() if is_meant(hook)]:
        del module._forward_hooks[key]


def is_transforming() -> bool:
    """Whether this is inside ``vmap``, ``jvp`` or the like, where tensors have no storage to read."""
    return torch._C._are_functorch_transforms_active()


def embed_patches(vit: Any, images: Tensor) -> Tensor:
    """The tokens that a timm ViT gives its first block."""
    return vit.norm_pre(vit.patch_drop(vit._pos_embed(vit.patch_embed(images))))


def is_hook_register(attribute: str) -> bool:
    return attribute.startswith("_") and "hook" in attribute


class TakesSavedShapes(nn.Module):
    """Loading gives it the buffers that were saved, whatever their names and shapes."""

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for key, value in state_dict.items():
            name = key.removeprefix(prefix)
            if (
                key.startswith(prefix)
                and "." not in name
                and isinstance(value, Tensor)
                and name not in self._parameters
            ):
                self.register_buffer(name, torch.empty_like(value))
        super()._load_from_state_dict(state_dict, prefix, *rest)


def count_step(trainer: Any) -> None:
    """Lightning counts steps inside its optimiser wrapper, which cllight's updates go around."""
    trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.increment_completed()


def shorten_batches(trainer: Any, hooks: tuple[Sequence[Callable[..., Any]], ...] | None) -> None:
    """Give an epoch's inner batches only the ``hooks`` before and after a step, or with None all Lightning's work."""
    loop = trainer.fit_loop.epoch_loop
    vars(loop).pop("advance", None)
    if hooks is None:
        return
    starting, ending = hooks
    in_full, progress, logs = loop.advance, loop.batch_progress, trainer._logger_connector
    module, last = vars(trainer.lightning_module), trainer.num_training_batches - 1

    def advance(fetcher: Any) -> None:
        index, outer_hook = progress.current.ready, module["_current_fx_name"]
        if not 0 < index < last:
            return in_full(fetcher)
        batch = next(fetcher)[0]
        progress.increment_ready()
        logs.on_batch_start(batch)
        module["_current_fx_name"] = "on_train_batch_start"  # which ``self.log`` reads
        for hook in starting:
            hook(batch, index)
        progress.increment_started()
        module["_current_fx_name"] = "training_step"
        trainer.strategy.training_step(batch, index)
        progress.increment_processed()
        module["_current_fx_name"] = "on_train_batch_end"
        for hook in ending:
            hook({}, batch, index)
        module["_current_fx_name"] = outer_hook
        progress.increment_completed()
        if loop._results:
            logs.on_batch_end()
            logs.update_train_step_metrics()

    vars(loop)["advance"] = advance


def has_step_hooks(optimizer: torch.optim.Optimizer) -> bool:
    own = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    return bool(own or _global_optimizer_pre_hooks or _global_optimizer_post_hooks)


def is_fitting(module: Any) -> bool:
    """A LightningModule's public ``trainer`` raises where there is none."""
    trainer = module._trainer
    return trainer is not None and trainer.state.fn == "fit" and not trainer.state.stopped


def leave_signals_alone(trainer: Any) -> None:
    """Lightning answers SIGTERM with status 0, after a broadcast that the other ranks do not expect."""
    vars(trainer._signal_connector)["register_signal_handlers"] = lambda: None
    vars(trainer.fit_loop.epoch_loop)["_broadcast_sigterm_tensor"] = lambda: None


def synchronises_batch_norm(trainer: Any) -> bool:
    return getattr(trainer.strategy, "_layer_sync", None) is not None


def start_method(trainer: Any) -> str:
    """How the trainer starts its other ranks."""
    return getattr(trainer.strategy, "_start_method", "")


def add_summary(writer: Any, summary: Any, step: int) -> None:
    writer._get_file_writer().add_summary(summary, step)


def writer_options(logger: Any) -> dict[str, Any]:
    """What a ``TensorBoardLogger`` will pass to its writer."""
    return logger._kwargs


@contextmanager
def as_if_fitting(trainer: Any, epochs: int, batches: int) -> Iterator[None]:
    """Have ``max_epochs`` and ``estimated_stepping_batches`` describe one phase, for a scheduler that reads them."""
    loop = trainer.fit_loop
    before = loop.max_epochs, loop.max_batches, loop._combined_loader
    # With no loader yet, the estimate would ask for one.
    loop.max_epochs, loop.max_batches, loop._combined_loader = epochs, batches, SimpleNamespace(iterables=())
    try:
        yield
    finally:
        loop.max_epochs, loop.max_batches, loop._combined_loader = before
