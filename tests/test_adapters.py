"""The seam through which adapters enter a timm model, against dense float64 arithmetic and timm's own pass."""

import copy
import math

import pytest
import torch
from support import TINY_VIT
from torch import nn

from cllight.autograd.layers import record_calls
from cllight.errors import CllightError
from cllight.networks import Adapter, Backbone, Changes, LoRA, ParallelAdapter

UNTRAINED = {"pretrained": False}
MODELS = {
    "vit": TINY_VIT,
    "resnet": {"name": "test_resnet", "image_size": 32, "options": UNTRAINED},
    "convnext": {"name": "test_convnext", "image_size": 32, "options": UNTRAINED},
    "same padding": {"name": "test_efficientnet", "image_size": 32, "options": UNTRAINED | {"pad_type": "same"}},
    "eva": {
        "name": "eva02_tiny_patch14_224",
        "image_size": 28,
        "options": UNTRAINED | {"embed_dim": 24, "depth": 4, "num_heads": 2},
    },
}


def built(model="vit", **arguments):
    """With every weight drawn at random, since zeros would hide a branch."""
    backbone = Backbone(**MODELS[model], **arguments)
    for weight in backbone.pretrained.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    backbone.build((3, 8, 8))
    for weight in backbone.parameters():
        weight.data += 0.1 * weight.requires_grad * torch.randn_like(weight)
    return backbone.double().eval()


def images(count=3):
    return torch.rand(count, 3, 8, 8, dtype=torch.float64)


def without_hooks(model):
    plain = copy.deepcopy(model).eval()
    for module in plain.modules():
        module._forward_hooks.clear()
    return plain


@pytest.mark.parametrize("model", MODELS)
def test_lora_is_the_model_with_a_low_rank_change_of_each_weight_before_and_after_merging(model):
    backbone, x = built(model, adapter=LoRA(rank=2, blocks=2, scale=0.5)), images()
    dense = without_hooks(backbone.pretrained.model)
    for branch in backbone.adapter.branches:
        weight = dense.get_submodule(branch.name).weight
        for rows, down, up in zip(
            *(w.chunk(branch.groups) for w in (weight.data, branch.down.weight, branch.up.weight)), strict=True
        ):
            rows += 0.5 * (up.flatten(1) @ down.flatten(1)).view(rows.shape).detach()
    expected = dense(backbone.pretrained.prepared(x))
    assert backbone.parts.trunk
    torch.testing.assert_close(backbone(x), expected)
    torch.testing.assert_close(backbone.above(backbone.below(x)), expected)
    backbone.adapter.merge()
    assert not any(branch.up.weight.any() for branch in backbone.adapter.branches)
    torch.testing.assert_close(backbone(x), expected)


def test_lora_on_parts_of_a_fused_projection_leaves_the_others():
    backbone = built(adapter=LoRA(rank=2, blocks=1, layers=["attn.qkv:q", "qkv:v"]))
    layer, x = backbone.pretrained.model.blocks[-1].attn.qkv, torch.randn(5, 16, dtype=torch.float64)
    queries, values = (branch.up.weight @ branch.down.weight for branch in backbone.adapter.branches)
    expected = x @ (layer.weight + torch.cat([queries, 0 * queries, values])).T + layer.bias
    torch.testing.assert_close(layer(x), expected)
    backbone.adapter.merge()
    torch.testing.assert_close(layer(x), expected)


def test_the_state_has_only_the_adapter_and_brings_back_what_was_merged():
    def fresh():
        backbone = Backbone(**TINY_VIT, adapter=LoRA(rank=2, blocks=2))
        backbone.build((3, 8, 8))
        return backbone

    backbone, x = fresh(), images().float()
    for _ in range(2):
        for weight in backbone.adapter.parameters():
            nn.init.normal_(weight, std=0.3)
        backbone.adapter.merge()
    state = backbone.state_dict()
    assert all(name.startswith(("adapter.", "_extra_state")) for name in state)
    other = fresh()
    assert not torch.allclose(other(x), backbone(x))
    for _ in range(2):
        other.load_state_dict(state)
        assert torch.equal(other(x), backbone(x))


class Everything(Adapter):
    needs_query = needs_vit = True

    def __init__(self, pools_tokens):
        super().__init__(blocks=3)
        self.pools_tokens = pools_tokens

    def attach(self, model, blocks):
        self.tokens, self.prefix = nn.Parameter(torch.randn(2, 16)), nn.Parameter(torch.randn(2, 3, 16))
        self.beside = nn.Linear(16, 16)

    def changes(self, query):
        prefix = tuple(query[:, None] * half for half in self.prefix)
        return Changes(query[:, None] + self.tokens, {3: prefix, 5: prefix}, {4: self.beside}, self.pools_tokens)


def dense_block(block, x, keys, values, beside):
    """For one image, head by head."""
    q, k, v = (block.norm1(x) @ block.attn.qkv.weight.T + block.attn.qkv.bias).split(16, dim=1)
    k, v = torch.cat([keys, k]), torch.cat([values, v])
    heads = [(q[:, h] @ k[:, h].T / math.sqrt(8)).softmax(1) @ v[:, h] for h in (slice(8), slice(8, 16))]
    x = x + block.ls1(block.attn.proj(torch.cat(heads, dim=1)))
    return x + block.ls2(block.mlp(block.norm2(x))) + beside(x)


@pytest.mark.parametrize("pools_tokens", [False, True])
def test_tokens_prefixes_and_branches_enter_where_they_should(pools_tokens, monkeypatch):
    monkeypatch.setattr(Everything, "is_bundled", True)  # for the last block's shortcut
    backbone, x = built(adapter=Everything(pools_tokens)), images()
    model, adapter, expected = backbone.pretrained.model, backbone.adapter, []
    for image in backbone.pretrained.prepared(x).split(1):
        query = model(image)[0]
        tokens = model.forward_intermediates(image, [2], return_prefix_tokens=True, output_fmt="NLC")[1][0]
        tokens = torch.cat([tokens[1][0], query + adapter.tokens, tokens[0][0]])
        for number in (3, 4, 5):
            prefix = (query * adapter.prefix)[:, : 0 if number == 4 else None]
            tokens = dense_block(model.blocks[number], tokens, *prefix, adapter.beside if number == 4 else lambda x: 0)
        expected.append(model.norm(tokens)[1:3].mean(0) if pools_tokens else model.norm(tokens)[0])
    torch.testing.assert_close(backbone(x), torch.stack(expected))


def test_a_parallel_adapter_starts_as_nothing_and_follows_its_formula():
    fresh, x = Backbone(**TINY_VIT, adapter=ParallelAdapter(4, blocks=2)), images()
    fresh.build((3, 8, 8))
    torch.testing.assert_close(fresh(x.float()), fresh.pretrained(x.float()))
    branch, h = (
        built(adapter=ParallelAdapter(4, blocks=2)).adapter.changes(None).beside_mlp[5],
        torch.randn(3, 16).double(),
    )
    hidden = (h @ branch.down.weight.T + branch.down.bias).clamp_min(0)
    torch.testing.assert_close(branch(h), 0.1 * (hidden @ branch.up.weight.T + branch.up.bias))


def test_the_last_block_computes_only_the_class_token_unless_someone_looks(monkeypatch):
    backbone, x, tokens = built(unfrozen_blocks=2), images(), []
    last, trained = backbone.pretrained.model.blocks[-1], [w for w in backbone.parameters() if w.requires_grad]
    monkeypatch.setattr(last.mlp.act, "forward", lambda x: tokens.append(x.shape[1]) or x.tanh())
    direction = torch.randn(3, 16, dtype=torch.float64)
    short, whole = (torch.autograd.grad(run(x), trained, direction) for run in (backbone, backbone.pretrained))
    torch.testing.assert_close(short, whole)
    record_calls(lambda: backbone(x))
    last.mlp.fc1.register_forward_hook(lambda *_: None)
    backbone(x)
    assert tokens == [1, 17, 17, 17]


@pytest.mark.parametrize("model, blocks", [("vit", 2), ("resnet", 1), ("resnet", 3), ("convnext", 2)])
def test_the_two_parts_give_the_features_of_every_depth_through_rows(model, blocks):
    trained = {"adapter": LoRA(blocks=blocks)} if model == "vit" else {"unfrozen_blocks": blocks}
    backbone, x = built(model, **trained, readout="blocks"), images()
    below = backbone.parts.trunk.blank.with_rows(backbone.below(x).rows())
    torch.testing.assert_close(backbone.above(below), backbone.pretrained(x))


def test_features_that_go_through_a_trained_norm_are_not_cached():
    assert built(unfrozen_blocks=2, readout="blocks").parts.trunk is None


def test_a_stage_that_is_split_is_still_read():
    backbone = Backbone("test_resnet", 2, 32, UNTRAINED | {"layers": (1, 1, 2, 1)}, readout="blocks")
    backbone.build((3, 8, 8))
    x = images().float()
    assert backbone.parts.split.links[0].module == "layer3.1"
    torch.testing.assert_close(backbone.above(backbone.below(x)), backbone.pretrained.eval()(x))


class Biases(Adapter):
    def attach(self, model, blocks):
        for block in blocks:
            model.get_submodule(block).mlp.fc1.bias.requires_grad_()


def test_the_models_own_weights_are_saved_once_they_are_trained_or_edited():
    backbone, other = (Backbone(**TINY_VIT, adapter=Biases(blocks=1)) for _ in range(2))
    for each in (backbone, other):
        each.build((3, 8, 8))
        each.double()
    model, x = backbone.pretrained.model, images()
    model.blocks[5].mlp.fc1.bias.data += 1
    model.blocks[0].attn.proj.weight.data[0] *= -1
    saved = {"trained.model.blocks.5.mlp.fc1.bias", "trained.model.blocks.0.attn.proj.weight", "_extra_state"}
    assert set(backbone.state_dict()) == saved and backbone.bytes_learnt() == 8 * (48 + 16 * 16)
    other.load_state_dict(backbone.state_dict())
    assert torch.equal(other(x), backbone(x)) and set(other.state_dict()) == saved


class Mixing(Adapter):
    def attach(self, model, blocks):
        self.gain = nn.Parameter(torch.randn(16))

    def changes(self, query):
        return Changes(beside_mlp={5: lambda tokens: self.gain * tokens.mean(1, keepdim=True)})


def test_a_branch_of_ones_own_is_given_every_token():
    backbone, x = built(adapter=Mixing(blocks=1)), images()
    fast, backbone.fast = backbone(x), False
    torch.testing.assert_close(backbone(x), fast)


class Closure(Adapter):
    def attach(self, model, blocks):
        self.gain = nn.Parameter(torch.ones(16))
        model.blocks[-1].attn.register_forward_hook(lambda layer, inputs, output: self.gain * output)


@pytest.mark.parametrize(
    "model, arguments, message",
    [
        ("vit", {"adapter": LoRA(layers=["q_proj"])}, "no layer named q_proj.*end in qkv, proj, fc1, fc2"),
        ("vit", {"adapter": LoRA(layers=["proj:q"])}, "only qkv has parts"),
        ("vit", {"adapter": LoRA(layers=["qkv:qv"])}, "only qkv has parts"),
        ("vit", {"adapter": LoRA(layers=["qkv", "qkv:k"])}, "same outputs twice"),
        ("vit", {"adapter": LoRA(blocks=7)}, "only 6 blocks"),
        ("vit", {"adapter": LoRA(), "unfrozen_blocks": 1}, "unfrozen_blocks must be 0"),
        ("vit", {"adapter": Closure(blocks=1)}, "a teacher would use the student's"),
        ("resnet", {"adapter": ParallelAdapter()}, "needs a plain ViT"),
    ],
)
def test_what_cannot_be_adapted_is_refused(model, arguments, message):
    with pytest.raises(CllightError, match=message):
        built(model, **arguments)
