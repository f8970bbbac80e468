"""A pretrained timm model: frozen, with an adapter, or with its last blocks trainable."""

import copy
import json
from itertools import chain
from typing import Any, get_args

import torch
from torch import Tensor
from torch.func import functional_call

from cllight.attributes import setting
from cllight.errors import require, require_non_negative, require_positive
from cllight.networks.adapters.base import Adapter
from cllight.networks.blocks import block_modules, first_module, last_blocks
from cllight.networks.pretrained import Pretrained
from cllight.networks.published import PublishedWeights
from cllight.networks.readout import Readout
from cllight.networks.timm_body import TimmPart, upgraded
from cllight.networks.trunk import Below, RowCache
from cllight.networks.two_parts import TwoParts
from cllight.networks.vit import is_plain_vit

_last_loaded: dict[str, Pretrained] = {}


class Backbone(TimmPart):
    """A pretrained timm model. While it is frozen it runs once for each image, and its features are cached on disk.

    Args:
        name: The model's name in timm, with its tag; a bare name may load other weights.
        unfrozen_blocks: Train this many of the last blocks, and what follows them.
        image_size: The side of the images it sees, if not that of its pretraining.
        options: Further arguments of ``timm.create_model``, such as ``img_size``.
        readout: ``last`` is the model's own pooled output, and ``blocks`` joins features from several depths to that.
            ``centres`` joins those of the image's middle, from earlier blocks. By default the method chooses.
        adapter: Train this, such as ``LoRA``, and leave the model's own weights as they are.
    """

    def __init__(
        self,
        name: str = "resnet18.tv_in1k",
        unfrozen_blocks: int = 0,
        image_size: int | None = None,
        options: dict[str, Any] | None = None,
        readout: Readout | None = None,
        adapter: Adapter | None = None,
    ) -> None:
        super().__init__(name, options)
        require_non_negative(unfrozen_blocks=unfrozen_blocks)
        require_positive(image_size=image_size)
        self.unfrozen_blocks: int | None = unfrozen_blocks
        self.image_size = image_size
        require(readout in (None, *get_args(Readout)), f"readout must be centres, last or blocks, not {readout}")
        self.readout = readout
        self.frozen = self.keeps_published_weights = unfrozen_blocks == 0
        self.static_step, self.fast = self.frozen, True
        self.takes_photos = False  # on in a learner, which reads its photos through ``pretrained.framing``
        self.cache: RowCache | None = None  # during a fit
        self.adapter: Adapter | None = None
        if adapter is not None:
            self.adapt(adapter)

    def adapt(self, adapter: Adapter) -> None:
        """Before it is built. A method with an adapter of its own calls this."""
        kind = type(adapter).__name__
        require(self.adapter is None, f"this method brings its own {kind}, so --model.network.adapter must be null")
        require(self.frozen, f"{kind} adapts a frozen model, so --model.network.unfrozen_blocks must be 0")
        self.adapter, self.frozen, self.static_step = adapter, False, False
        vars(self).pop("_model", None)  # a frozen model may be shared with other runs

    def unfreeze(self, blocks: int | None) -> None:
        """As ``adapt``, for a method that trains the model's own weights. None is all of them, embeddings included."""
        require_positive(blocks=blocks)
        require(self.frozen, "this method chooses what is trained, so the network takes no adapter or unfrozen_blocks")
        self.unfrozen_blocks, self.frozen, self.static_step = blocks, False, False
        self.keeps_published_weights = False
        vars(self).pop("_model", None)

    @property
    def pretrained(self) -> Pretrained:
        """A frozen model is no submodule, so checkpoints hold only its fingerprint."""
        if "_model" not in vars(self):
            model = vars(self)["_model"] = self._load_frozen() if self.frozen else self._load().train()
            self.architecture = model.architecture
        vars(self)["_model"].fast = self.fast  # one loaded model may serve several runs
        return vars(self)["_model"]

    def prefer(self, readout: Readout) -> None:
        """A method's choice, which holds unless the user made one."""
        if self.readout is None:
            self.readout = readout
            if readout != "last":
                vars(self).pop("_model", None)  # it may have been loaded to read the last

    def _load(self) -> Pretrained:
        return Pretrained(self, self.image_size, self.takes_photos, self.readout or "last")

    def _load_frozen(self) -> Pretrained:
        """A table's worker loads a published model once. One with options may name a local file, which can change."""
        reading = self.takes_photos, self.readout or "last"
        key = json.dumps([self.name, self.image_size, self.options, self.version, reading, self.download])
        if any(local in key for local in ("pretrained_cfg", "checkpoint_path", "local-dir:")):
            return self._load()
        if key not in _last_loaded:
            _last_loaded.clear()
            _last_loaded[key] = self._load()
        return _last_loaded[key]

    def restore(self, weights: dict[str, Tensor]) -> None:
        """Take the published weights from a saved copy."""
        self.download = False
        model = vars(self)["_model"] = self._load()
        model.load_state_dict(weights)

    def build(self, shape: tuple[int, ...]) -> None:
        if self.frozen:
            return
        self.trained = self.pretrained
        model = self.trained.model
        first = self._unfreeze(model) if self.adapter is None else self._attach(self.adapter, model)
        with setting(self.trained.modules(), training=False):
            self.parts = TwoParts(self.trained, self.adapter, first)
        if self.adapter is not None and not self.adapter.is_bundled:
            self._require_separate_copies()

    def _require_separate_copies(self) -> None:
        """A teacher is a copy, or the network with other weights put in. Neither may reach the present ones."""
        frozen = {id(weight): weight for weight in self.parameters() if not weight.requires_grad}
        clone = copy.deepcopy(self, frozen).eval()
        others = {name: weight.detach() for name, weight in clone.named_parameters() if weight.requires_grad}
        with torch.enable_grad(), torch.random.fork_rng(devices=[]):
            features = functional_call(clone, others, torch.zeros(2, 3, *self.trained.preprocessing.size))
        require(
            not features.requires_grad,
            f"a hook of {type(self.adapter).__name__} holds on to its weights, so a teacher would use the student's: "
            "in place of a lambda, closure or partial, register a method of the module that owns them",
        )

    def _unfreeze(self, model: Any) -> str:
        """Returns the name of the first module that is trained."""
        if self.unfrozen_blocks is None:
            model.requires_grad_()
            return ""
        groups = last_blocks(model, self.unfrozen_blocks, self.name, as_in_version_1=self.version == 1)
        for group in groups:
            for name in group:
                model.get_parameter(name).requires_grad_()
        return first_module(model, groups[0])

    def _attach(self, adapter: Adapter, model: Any) -> str:
        is_vit = is_plain_vit(model)
        needs_vit = adapter.needs_vit or type(adapter).changes is not Adapter.changes
        require(is_vit or not needs_vit, f"{type(adapter).__name__} needs a plain ViT, and {self.name} is none")
        if is_vit:
            depth = len(model.blocks)
            require((adapter.blocks or depth) <= depth, f"{self.name} has only {depth} blocks to adapt")
            blocks = [f"blocks.{number}" for number in range(depth - (adapter.blocks or depth), depth)]
        else:
            blocks = block_modules(model, adapter.blocks, self.name)
        _ = self.trained.fingerprint  # which is remembered, before anything is merged into the weights
        self.published = PublishedWeights(self.trained)
        adapter.attach(model, blocks)
        self.register_state_dict_post_hook(_leave_out_model)
        self.register_load_state_dict_pre_hook(_keep_present_model)
        return blocks[0]

    def forward(self, x: Tensor) -> Tensor:
        """Features pass through; images are run without dropout and on the pretrained batch-norm statistics."""
        if x.ndim == 2:
            return x
        with setting(self.pretrained.modules(), training=False):
            return self.pretrained(x) if self.frozen else self.parts.features(x, self.cache)

    def below(self, x: Tensor) -> Below:
        """The part of ``forward`` beneath the first trained block."""
        with setting(self.pretrained.modules(), training=False):
            return self.parts.below(x, self.cache)

    def above(self, below: Below) -> Tensor:
        """The rest of it."""
        with setting(self.pretrained.modules(), training=False):
            return self.parts.above(below)

    def bytes_learnt(self) -> int:
        """What must be kept beside the published weights: all of an adapter, or the unfrozen blocks."""
        if self.adapter is None:
            return sum(weight.nbytes for weight in self.parameters() if weight.requires_grad)
        return sum(value.nbytes for value in self.state_dict().values() if isinstance(value, Tensor))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"cache": None}

    def get_extra_state(self) -> dict[str, Any]:
        fingerprint = self.pretrained.fingerprint if self.keeps_published_weights else None
        return super().get_extra_state() | {"fingerprint": fingerprint}

    def set_extra_state(self, state: Any) -> None:
        state, present = upgraded(state), self.get_extra_state()
        super().set_extra_state(state)
        same_weights = state["fingerprint"] == present["fingerprint"]
        require(same_weights, f"the weights of {self.name} are not those that this run began with")
        require(
            self.keeps_published_weights or state["version"] == self.version or self._alike_in_both_versions(),
            f"this run of {self.name} began under an earlier cllight: continue it with cllight fit or cllight learn",
        )

    def _alike_in_both_versions(self) -> bool:
        """A program with a ``Trainer`` of its own loads a checkpoint only after the model is built."""
        assert self.unfrozen_blocks
        then, now = (last_blocks(self.trained.model, self.unfrozen_blocks, self.name, old) for old in (True, False))
        return [*chain(*then)] == [*chain(*now)] and self.trained.preprocessing.sees_centre_square


def _leave_out_model(backbone: Backbone, state: dict[str, Any], prefix: str, _: Any) -> None:
    assert backbone.adapter is not None
    for name in backbone.published.checksums.keys() - backbone.published.changed(backbone.adapter.merged_into()):
        state.pop(f"{prefix}trained.{name}", None)


def _keep_present_model(backbone: Backbone, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for key, tensor in backbone.trained.state_dict(prefix=f"{prefix}trained.").items():
        state.setdefault(key, tensor)
