"""L2P, DualPrompt and CODA-Prompt against their formulas, worked out for one image at a time in float64."""

import json
import math
import re
import shlex
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support import QUIET, ROOT, SMALL_VIT, TINY_VIT, fit, tensors, write_classes

import cllight
from cllight.engine.quarter_cosine import QuarterCosine
from cllight.errors import CllightError
from cllight.networks.adapters.prefix_components import GrowingRows
from cllight.runs.checkpoint import load_checkpoint
from cllight.runs.fit import Fit

PLAIN = TINY_VIT["options"] | {"patch_size": 4, "depth": 3, "mlp_ratio": 1, "weight_init": "jax"}
LIKE_DINOV2 = PLAIN | {"init_values": 0.7, "reg_tokens": 2, "no_embed_class": True}
OPTIONS = {
    "l2p": ["--model.prompts=6", "--model.length=2", "--model.chosen=3", "--model.pull=0.3"],
    "dualprompt": ["--model.shared_blocks=[1]", "--model.expert_blocks=[2,0]", "--model.pull=0.3"],
    "coda_prompt": ["--model.components=2", "--model.blocks=[2,0]", "--model.orthogonality=0.3"],
}


def vit(options=PLAIN):
    settings = TINY_VIT | {"options": json.dumps(options)}
    return ["--model.network=cllight.networks.Backbone", *(f"--model.network.{k}={v}" for k, v in settings.items())]


def fit_prompts(data, name, *extra, options=PLAIN, scenario="class"):
    adam = ["--model.optimizer=adam", "--model.lr=0.01", "--model.epochs=1", "--trainer.precision=64-true"]
    network = "cllight.networks.Backbone"
    return fit(data, "run", name, *vit(options), *OPTIONS[name], *adam, *extra, network=network, scenario=scenario)


def cosine(one, other):
    return one @ other / (one.norm() * other.norm())


def dense_pass(model, image, tokens=None, prefixes=None):
    """The class token's output, or the mean of those of ``tokens``."""
    x, start = model._pos_embed(model.patch_embed(image[None]))[0], model.num_prefix_tokens
    x = x if tokens is None else torch.cat([x[:start], tokens, x[start:]])
    for index, block in enumerate(model.blocks):
        queries, keys, values = block.attn.qkv(block.norm1(x)).chunk(3, dim=1)
        if prefixes and index in prefixes:
            keys, values = torch.cat([prefixes[index][0], keys]), torch.cat([prefixes[index][1], values])
        heads = zip(*(part.chunk(block.attn.num_heads, dim=1) for part in (queries, keys, values)), strict=True)
        mixed = [(q @ k.T / math.sqrt(q.shape[1])).softmax(1) @ v for q, k, v in heads]
        x = x + block.ls1(block.attn.proj(torch.cat(mixed, dim=1)))
        x = x + block.ls2(block.mlp(block.norm2(x)))
    x = model.norm(x)
    return x[0] if tokens is None else x[start : start + len(tokens)].mean(0)


# Each gives an image's changes, its share of the method's own term in the loss, and what it chose.


def l2p(pool, query, training):
    chosen = sorted(range(6), key=lambda index: -cosine(query, pool.keys[index]))[:3]
    term = -sum(cosine(query, pool.keys[index]) for index in chosen)
    return {"tokens": torch.cat([pool.prompts[index] for index in chosen])}, term, frozenset(chosen)


def dualprompt(dual, query, training):
    keys, experts = [*dual.old_keys, dual.key[0]], [*dual.old_experts, dual.expert]
    task = 2 if training else max(range(3), key=lambda index: cosine(query, keys[index]))
    prefixes = {1: dual.shared[0], 2: experts[task][0], 0: experts[task][1]}
    return {"prefixes": prefixes}, -cosine(query, keys[task]), task


def coda_prompt(coda, query, training):
    prefixes, term = {}, 0
    for place, block in enumerate([2, 0]):
        parts = [torch.cat([rows.old[place], rows.new[place]]) for rows in (coda.prefixes, coda.keys, coda.masks)]
        total = sum(cosine(query * mask, key) * prefix for prefix, key, mask in zip(*parts, strict=True))
        prefixes[block] = total.reshape(8, 16).chunk(2)
        term += sum(((rows @ rows.T - torch.eye(6)) ** 2).mean() for rows in parts)
    return {"prefixes": prefixes}, term, total.sum().item()


@pytest.mark.parametrize("formula", [l2p, dualprompt, coda_prompt])
@pytest.mark.parametrize(("options", "scenario"), [(PLAIN, "task"), (LIKE_DINOV2, "class")], ids=["plain", "dinov2"])
def test_answers_loss_and_gradients(data, formula, options, scenario):
    method = fit_prompts(data, formula.__name__, options=options, scenario=scenario)
    adapter, pretrained, head = method.backbone.adapter, method.backbone.pretrained, method.net.head
    batch = method.task.train[:6]
    images = (method.net.normalised(batch.x) - pretrained.mean) / pretrained.std
    queries = [dense_pass(pretrained.model, image) for image in images]

    def by_formula(training):
        changes, terms, choices = zip(*(formula(adapter, query, training) for query in queries), strict=True)
        features = [dense_pass(pretrained.model, image, **own) for image, own in zip(images, changes, strict=True)]
        return head(torch.stack(features)), torch.stack(terms).mean(), set(choices)

    with torch.no_grad():
        if formula is dualprompt:  # so that the images do not all choose alike
            adapter.old_keys[0], adapter.old_keys[1], adapter.key[0] = queries[:3]
        elif formula is l2p:
            adapter.keys.copy_(torch.stack(queries))
        logits, _, choices = by_formula(training=False)
        with method.inference(2):
            torch.testing.assert_close(method(batch.x), logits, rtol=0, atol=1e-11)
    assert len(choices) > 1

    logits, term, _ = by_formula(training=True)
    expected = F.cross_entropy(logits[:, 4:], batch.y - 4) + 0.3 * term
    found, trained = sum(method.train().loss(batch).values()), method.trained_parameters()
    assert set(trained) == {*adapter.parameters(), *head.parameters()}
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-11)
    gradients = [torch.autograd.grad(loss, trained) for loss in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-11)
    assert all(gradient.any() for gradient in gradients[0])

    if options is LIKE_DINOV2:  # tracing is slow, so it is done once for each method
        any_batch = [{0: torch.export.Dim("images")}]
        exported = torch.export.export(method.net.eval(), (batch.x[:2],), dynamic_shapes=any_batch).module()
        torch.testing.assert_close(exported(batch.x), method.net(batch.x), rtol=0, atol=1e-11)


@pytest.mark.parametrize("name", ["dualprompt", "coda_prompt"])
def test_old_prompts_stay_as_their_task_left_them(data, name):
    decay = ["--model.optimizer=AdamW", "--model.optimizer.weight_decay=0.1", "--model.weight_decay=0.1"]
    fit_prompts(data, name, *decay, "--keep_each_task=true")
    states = [load_checkpoint(Path(f"run/after-task-{task}.ckpt"))["state_dict"] for task in (1, 2, 3)]
    pairs = {"old_experts": "expert", "old_keys": "key"}
    if name == "coda_prompt":
        pairs = {f"{rows}.old": f"{rows}.new" for rows in ("prefixes", "keys", "masks")}
    for old, new in pairs.items():
        first, second, third = (state[f"net.body.adapter.{new}"] for state in states)
        kept = states[2][f"net.body.adapter.{old}"].chunk(2, dim=int(name == "coda_prompt"))
        assert [part.flatten().tolist() for part in kept] == [part.flatten().tolist() for part in (first, second)]
        assert not torch.equal(first, second) and not torch.equal(second, third)


def test_a_class_yet_to_come_is_never_the_answer(data):
    method = fit_prompts(data, "l2p", "--data.first_tasks=1")
    method.net.head.bias.data[2:] = 100
    assert set(method.classify(method.stream.tasks[2].test[:].x)) <= {"class 0", "class 1"}


def test_new_components_are_orthonormal_and_clear_of_as_many_old_ones_as_fit(float64):
    rows = GrowingRows(blocks=2, count=3, width=8)
    for _ in range(4):
        torch.testing.assert_close(rows.new @ rows.new.mT, torch.eye(3).expand(2, 3, 3))
        assert (rows.new @ rows.old[:, -5:].mT).abs().sum() < 1e-12
        rows.new.data += torch.randn(2, 3, 8)  # training leaves them neither orthogonal nor of length 1
        rows.grow()
    assert rows().shape == (2, 15, 8)


@pytest.mark.parametrize(("name", "grown"), [("dualprompt", "old_keys"), ("coda_prompt", "keys.old")])
def test_a_learner_gains_prompts_with_each_folder(name, grown):
    first = ["-c", f"configs/methods/{name}.yaml", *vit(), *OPTIONS[name], "--model.epochs=1", "--data.image_size=8"]
    for folder, options in {"pets": first, "farm": [], "zoo": []}.items():
        cllight.learn("run", write_classes(folder, [f"{folder} 1", f"{folder} 2"], 4), *options, *QUIET)
    assert tensors("run")[f"net.body.adapter.{grown}"].shape[-2] == {"dualprompt": 2, "coda_prompt": 4}[name]


@pytest.mark.parametrize(
    ("name", "option", "cause"),
    [
        ("l2p", "chosen=7", "the pool has only 6 prompts"),
        ("l2p", "initial_range=[0,0]", "initial_range must rise"),
        ("dualprompt", "expert_blocks=[1,2]", r"shared_blocks is \[1\] and expert_blocks is \[1, 2\]"),
        ("coda_prompt", "blocks=[3]", "this ViT has blocks 0 to 2"),
        ("coda_prompt", "components=17", "only 16 keys can be orthogonal"),
    ],
)
def test_bad_settings(data, name, option, cause):
    with pytest.raises(CllightError, match=cause):
        fit_prompts(data, name, f"--model.{option}")


def test_the_manuals_example(data):
    command = re.search(r"```sh\n(.*?)```", (ROOT / "docs/prompt-methods.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    small = ["--data.name=blobs", f"--data.root={data}", "--data.tasks=3", "--model.epochs=1", *SMALL_VIT, *QUIET]
    assert len(Fit([*shlex.split(command.replace("\\\n", ""))[2:], *small]).run().history) == 2


def test_the_published_schedule():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 2.0)
    schedule, rates = QuarterCosine(optimizer, epochs=3), []
    for _ in range(4):
        rates += schedule.get_last_lr()
        optimizer.step()
        schedule.step()
    assert rates == pytest.approx([2 * math.cos(99 * math.pi * epoch / 400) for epoch in (0, 1, 2, 2)])
