"""What a method has made or changed since it was built, and a ``state_dict`` would lose.

That is modules and parameters that came later, which of them are frozen, and plain attributes such as a count or a
list of prototypes. A checkpoint holds only the difference, so the options of a later call still take effect.
"""

import pickle
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn

from cllight.data.examples import Batch, Examples
from cllight.engine.containers import contents, everything_in, is_container, refill
from cllight.engine.packing import Packed, pack, unpack
from cllight.errors import CllightError
from cllight.internals import BUFFERS, CHILDREN, PARAMETERS, UNSAVED_BUFFERS, TakesSavedShapes, is_hook_register

REGISTERS = (CHILDREN, PARAMETERS, BUFFERS, UNSAVED_BUFFERS)
SIMPLE = (bool, int, float, str, type(None))
UNPICKLABLE = (pickle.PicklingError, AttributeError, TypeError, RuntimeError)
CPU = torch.device("cpu")


def _is_cllights(value: Any) -> bool:
    return type(value).__module__.startswith("cllight.") and not isinstance(value, tuple)


class OwnState:
    """Made once ``method`` is built. Its attributes named in ``machinery`` are cllight's, and saved elsewhere.

    With ``pins_tensors``, plain tensors are saved even if unchanged, since another build may draw other values.
    """

    def __init__(self, method: nn.Module, machinery: Collection[str], pins_tensors: bool) -> None:
        self.method, self.left_out = method, set(machinery) - set(REGISTERS)
        self.home = type(method).__module__.partition(".")[0]
        self.modules = dict(method.named_modules())
        self.parameters = dict(method.named_parameters())
        # Whatever every build makes anew is saved as a name, which keeps it shared with those who hold it.
        self.known: dict[str, Any] = self.modules | self.parameters
        for path, module in self.modules.items():
            for name, value in vars(module).items():
                if isinstance(value, nn.Module) or _is_cllights(value) or (module is method and name == "stream"):
                    self.known[f"{path}:{name}"] = value
        attributes = self._attributes()
        self._name_fixtures(attributes)
        self.containers = {
            key: value
            for key, value in attributes.items()
            if key[1] not in REGISTERS and is_container(value, self.home)
        }
        self.trainable = {name: parameter.requires_grad for name, parameter in self.parameters.items()}
        self.shapes = {name: value.shape for name, value in self.parameters.items() if not nn.parameter.is_lazy(value)}
        self.as_built = {key: self._snapshot(*key, value) for key, value in attributes.items()}
        self.pinned = {key for key, value in attributes.items() if pins_tensors and self._has_tensors(key, value)}

    def _name_fixtures(self, attributes: dict[tuple[str, str], Any]) -> None:
        """Functions, and whatever else cannot be pickled, are part of the build; a container around one is not."""
        closed = set(map(id, self.known.values()))
        for (path, name), value in attributes.items():
            inside = () if name in REGISTERS or type(value) in SIMPLE else everything_in([value], self.home, closed)
            for place, entry in enumerate(inside):
                holds_others = isinstance(entry, tuple) or is_container(entry, self.home)
                fixture = type(entry) if holds_others else entry
                if isinstance(fixture, FunctionType | MethodType) or not self._pickles(fixture):
                    self.known[f"{path}:{name}:{place}"] = fixture

    def _pickles(self, value: Any) -> bool:
        try:
            return type(value) in SIMPLE or bool(pack(value, self.known, CPU, home=None))
        except UNPICKLABLE:
            return False

    @contextmanager
    def deriving(self) -> Iterator[None]:
        """An attribute that is assigned in here will be assigned again on resuming, and so is never saved."""
        before = dict(vars(self.method))
        yield
        assigned = {
            name for name, value in vars(self.method).items() if name not in before or before[name] is not value
        }
        self.left_out |= assigned

    def held(self) -> list[Tensor | Batch | Examples]:
        """What lies in the method's plain attributes, however deep, each once."""
        own = [value for name, value in vars(self.method).items() if name not in (*self.left_out, *REGISTERS)]
        found = everything_in(own, self.home, closed={id(self.method)})
        return [value for value in found if isinstance(value, Tensor | Batch | Examples)]

    def examples_held(self) -> int:
        sets = (
            value.y if isinstance(value, Batch) else value for value in self.held() if not isinstance(value, Tensor)
        )
        return sum(map(len, sets))

    def bytes_held(self) -> int:
        batches = (value[:] if isinstance(value, Examples) else value for value in self.held())
        return sum((value if isinstance(value, Tensor) else value.original).nbytes for value in batches)

    def save(self, device: torch.device) -> Packed | None:
        attributes = self._attributes()
        changed = {key: value for key, value in attributes.items() if not self._is_as_built(*key, value)}
        deleted = [key for key in self.as_built if key not in attributes and key[1] not in self.left_out]
        toggled = [name for name, value in self.parameters.items() if value.requires_grad != self.trainable[name]]
        refilled = {key: contents(value) for key, value in changed.items() if self._is_same_container(key, value)}
        replaced = {key: value for key, value in changed.items() if key not in refilled}
        difference = replaced, refilled, deleted, toggled, self._resized()
        if not any(difference):
            return None
        try:
            return pack(difference, self._known_with_containers(), device, self.home)
        except UNPICKLABLE as error:
            raise CllightError(
                f"{self._culprit(changed)} cannot be saved ({error}). Keep tensors, numbers, containers, modules or "
                "your own classes there, or assign it in prepare_task, which runs again on resuming"
            ) from error

    def restore(self, packed: Packed, device: torch.device) -> None:
        """Before the ``state_dict`` is loaded, so that each of its tensors has a place."""
        replaced, refilled, deleted, toggled, resized = unpack(packed, self._known_with_containers(), device, self.home)
        for key, saved in refilled.items():
            refill(self.containers[key], saved)
        for (path, name), value in replaced.items():
            vars(self.modules[path])[name] = value
        for path, name in deleted:
            vars(self.modules[path]).pop(name, None)
        for name in toggled:
            self.parameters[name].requires_grad_(not self.trainable[name])
        for name, shape in resized.items():
            self.parameters[name].data = self.parameters[name].new_empty(shape)

    def _is_same_container(self, key: tuple[str, str], value: Any) -> bool:
        return key in self.containers and self.containers[key] is value

    def _known_with_containers(self) -> dict[str, Any]:
        return self.known | {f"{path}:{name}:container": value for (path, name), value in self.containers.items()}

    def _resized(self) -> dict[str, tuple[int, ...]]:
        shapes = {name: self.parameters[name].shape for name in self.shapes}
        return {name: tuple(shape) for name, shape in shapes.items() if shape != self.shapes[name]}

    def _attributes(self) -> dict[tuple[str, str], Any]:
        return {
            (path, name): value
            for path, module in self.modules.items()
            for name, value in vars(module).items()
            if self._is_watched(module, name)
        }

    def _is_watched(self, module: nn.Module, name: str) -> bool:
        if module is self.method:
            stands_in = callable(getattr(type(module), name, None))  # as Lightning's wrappers for several ranks do
            return name not in self.left_out and not is_hook_register(name) and not stands_in
        if isinstance(module, TakesSavedShapes) and name in (BUFFERS, "training"):
            return False
        return name in (*REGISTERS, "training") if _is_cllights(module) else not is_hook_register(name)

    def _snapshot(self, path: str, name: str, value: Any) -> Any:
        if type(value) in SIMPLE or name in REGISTERS:
            return self._outline(name, value)
        packed = pack(value, self.known, CPU, home=None) if self._pickles(value) else None
        if packed is None:
            return None  # never equal to what it holds later, so saving refuses it
        return packed | {"tensors": [tensor.cpu().clone() for tensor in packed["tensors"]]}

    def _has_tensors(self, key: tuple[str, str], value: Any) -> bool:
        if not isinstance(self.as_built[key], dict):
            return False
        try:
            return bool(pack(value, self.known, CPU, self.home)["tensors"])
        except UNPICKLABLE:
            return False

    def _is_as_built(self, path: str, name: str, value: Any) -> bool:
        if (path, name) not in self.as_built or (path, name) in self.pinned:
            return False
        before = self.as_built[path, name]
        if type(value) in SIMPLE or name in REGISTERS:
            return self._outline(name, value) == before
        try:
            now = pack(value, self.known, CPU, home=None)
        except UNPICKLABLE:
            return False
        if not isinstance(before, dict) or not torch.equal(now["pickle"], before["pickle"]):
            return False
        return all(torch.equal(one.cpu(), two) for one, two in zip(now["tensors"], before["tensors"], strict=True))

    def _outline(self, name: str, value: Any) -> tuple[Any, ...]:
        """Enough to compare by. The values in a register are the ``state_dict``'s business."""
        if name == BUFFERS:
            return tuple((key, getattr(buffer, "shape", None)) for key, buffer in value.items())
        if name in (CHILDREN, PARAMETERS):
            return tuple((key, id(entry)) for key, entry in value.items())
        return tuple(sorted(value)) if name == UNSAVED_BUFFERS else (type(value), value)

    def _culprit(self, changed: dict[tuple[str, str], Any]) -> str:
        for (path, name), value in changed.items():
            for label, entry in value.items() if name == CHILDREN else [(name, value)]:
                try:
                    pack(entry, self.known, CPU, self.home)
                except UNPICKLABLE:
                    return ".".join(filter(None, ("self", path, label)))
        return "the method's state"
