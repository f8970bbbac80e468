"""Give a partly trained backbone its cache of activations, for as long as a fit lasts."""

from collections.abc import Callable

from cllight.data.activation_cache import ActivationCache
from cllight.data.stream import TaskStream
from cllight.engine.contract import Learning
from cllight.errors import require
from cllight.networks.backbone import Backbone


def _partly_trained(method: Learning) -> Backbone | None:
    body = method.model.net.body
    return body if isinstance(body, Backbone) and not body.frozen else None


def begin_task(method: Learning, is_stepping: Callable[[], bool]) -> None:
    stream, backbone = method.stream, _partly_trained(method)
    if backbone is None:
        require(not stream.views, "data.views serves only a backbone with an adapter or unfrozen blocks; leave it null")
        return
    if not (method.model.settings.fast_paths and method.device.type == "cpu"):
        return  # a GPU runs those blocks about as fast as it would read their outputs
    if not isinstance(backbone.cache, ActivationCache):
        steps_repeat = not stream.mixup and bool(stream.views or not stream.changes_images)
        is_benchmark = isinstance(stream, TaskStream)
        backbone.cache = ActivationCache(not is_benchmark, will_recur=lambda: steps_repeat or not is_stepping())
    backbone.cache.begin_task()
    if backbone.parts.trunk:
        backbone.parts.trunk.look_again()


def end_fit(method: Learning) -> None:
    """Images that are shown to the method afterwards leave nothing on disk."""
    if (backbone := _partly_trained(method)) and isinstance(backbone.cache, ActivationCache):
        backbone.cache.close()
        backbone.cache = None
