"""Any timm model as a body, and what a run remembers of it so that it can be built again."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypedDict

from torch import Tensor, nn

from cllight.errors import CllightError, require

# Of the rules by which a model is sized, fed and unfrozen. A run keeps the version that it began with.
VERSION = 2
BODY_PREFIX = "net.body"


class Architecture(TypedDict):
    """What the ``config.json`` of an ``hf-hub:`` or ``local-dir:`` model says."""

    name: str
    pretrained_cfg: dict[str, Any]
    arguments: dict[str, Any]


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise CllightError(f"cannot load the timm model {name}: {error}") from error


def _read_architecture(name: str, cache_dir: str | None) -> Architecture | None:
    """None for a model that timm knows by name."""
    import timm  # takes seconds, and most runs never need it
    from timm.models import _hub

    source, place = timm.models.parse_model_name(name)
    if source == "hf-hub":
        config, architecture, arguments = _hub.load_model_config_from_hf(place, cache_dir=cache_dir)
    elif source == "local-dir":
        config, architecture, arguments = _hub.load_model_config_from_path(place)
    else:
        return None
    loader_options = inspect.signature(timm.create_model).parameters
    return {
        "name": architecture,
        "pretrained_cfg": {key: value for key, value in config.items() if not key.startswith(("file", "label_"))},
        "arguments": {key: value for key, value in arguments.items() if key not in loader_options},
    }


class TimmPart(nn.Module):
    """A module around a timm model. Its state says how that was built, so a saved copy needs nothing but itself."""

    def __init__(self, name: str, options: dict[str, Any] | None) -> None:
        super().__init__()
        self.name, self.options = name, options or {}
        self.download = True  # off where saved weights will be loaded
        self.version = VERSION
        self.architecture: Architecture | None = None

    def read_architecture(self) -> None:
        """Weights that are fetched come with their own description; saved ones have the one that was saved."""
        if self.download or not self.architecture:
            with _loading(self.name):
                self.architecture = _read_architecture(self.name, self.options.get("cache_dir"))

    def create_model(self, image_size: int | None, **options: Any) -> nn.Module:
        """The model without its head. One that works at a single size is made for ``image_size``."""
        import timm

        name = self.name
        with _loading(name):
            if self.architecture:
                one_size = self.version > 1 and self.architecture["pretrained_cfg"].get("fixed_input_size")
            else:
                published = timm.get_pretrained_cfg(name)
                one_size = published and published.fixed_input_size
            if image_size and one_size:
                options.setdefault("img_size", image_size)
            if not self.download:
                options |= {"pretrained": False, "checkpoint_path": None}
            if not self.download and self.architecture:
                given = {key: value for key, value in options.items() if value is not None}
                options = self.architecture["arguments"] | given
                name, options["pretrained_cfg"] = self.architecture["name"], self.architecture["pretrained_cfg"]
            options["num_classes"] = 0
            return timm.create_model(name, **options)

    def get_extra_state(self) -> dict[str, Any]:
        return {"version": self.version, "architecture": self.architecture}

    def set_extra_state(self, state: Any) -> None:
        saved, present = upgraded(state)["architecture"], self.architecture
        same = not saved or (present and all(saved[key] == dict(present)[key] for key in ("name", "arguments")))
        require(same, f"the config.json of {self.name} is not the one that this run began with")


def upgraded(state: Any) -> dict[str, Any]:
    """Version 1 stored a frozen model's fingerprint, and otherwise nothing."""
    state = state if isinstance(state, dict) else {"version": 1, "architecture": None, "fingerprint": state}
    require(state["version"] <= VERSION, "this run's network was stored by a newer cllight; upgrade to open it")
    return state


def timm_parts(body: nn.Module) -> dict[str, TimmPart]:
    """By their names in a checkpoint."""
    return {name: part for name, part in body.named_modules(prefix=BODY_PREFIX) if isinstance(part, TimmPart)}


def continue_from(body: nn.Module, state_dict: Mapping[str, Any]) -> None:
    """Have a body that is not yet built come out as it was when a method's ``state_dict`` was saved."""
    for name, part in timm_parts(body).items():
        state = upgraded(state_dict.get(f"{name}._extra_state"))
        part.version, part.architecture = state["version"], state["architecture"]


class Timm(TimmPart):
    """A timm model, trained whole at the size of the benchmark's images.

    Args:
        name: The model's name in timm.
        pretrained: Start from its published weights.
        options: Further arguments of ``timm.create_model``, such as ``img_size``.
    """

    def __init__(self, name: str = "resnet18", pretrained: bool = False, options: dict[str, Any] | None = None) -> None:
        super().__init__(name, options)
        self.pretrained = pretrained

    def build(self, shape: tuple[int, ...]) -> None:
        self.read_architecture()
        self.model = self.create_model(
            shape[-1], **{"pretrained": self.pretrained, "in_chans": shape[0]} | self.options
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)
