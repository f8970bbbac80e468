"""A tiny ViT and SGD written out in float64, and the record of a method's run to hold against them."""

import json

import torch
import torch.nn.functional as F
from support import arguments

from cllight.callbacks import TaskCallback
from cllight.runs.fit import Fit

WIDTH, DEPTH, ADAPTED = 16, 3, (1, 2)
RATE, EPOCHS = 0.05, 2
AS_THEY_ARE = {"crop_pct": 1.0, "mean": [0.0] * 3, "std": [1.0] * 3}
SIZE = {"patch_size": 4, "embed_dim": WIDTH, "depth": DEPTH, "num_heads": 2, "mlp_ratio": 2}
OPTIONS = SIZE | {"pretrained": False, "weight_init": "jax", "init_values": 0.0, "pretrained_cfg_overlay": AS_THEY_ARE}
NETWORK = {"name": "test_vit", "image_size": 8, "options": json.dumps(OPTIONS)}
TWO_BLOCKS = [*(f"--model.network.{name}={value}" for name, value in NETWORK.items()), "--model.blocks=2"]


def features(weights, images, after=lambda name, output: output, beside=lambda block, x: 0):
    """``after`` may change the output of each linear layer and norm, and ``beside`` adds to a block's."""

    def linear(name, x):
        return after(name, x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"])

    def norm(name, x):
        return after(name, F.layer_norm(x, (WIDTH,), weights[f"{name}.weight"], weights[f"{name}.bias"], 1e-6))

    x = images.double() * torch.tensor(1 / 255, dtype=torch.float32)  # as the classifier's gain is rounded
    x = F.conv2d(x, weights["patch_embed.proj.weight"], weights["patch_embed.proj.bias"], stride=4).flatten(2).mT
    x = torch.cat([weights["cls_token"].expand(len(x), -1, -1), x], 1) + weights["pos_embed"]
    for block in range(DEPTH):
        at = f"blocks.{block}."
        q, k, v = (part.chunk(2, -1) for part in linear(at + "attn.qkv", norm(at + "norm1", x)).chunk(3, -1))
        heads = [(q[head] @ k[head].mT / (WIDTH / 2) ** 0.5).softmax(-1) @ v[head] for head in range(2)]
        x = x + linear(at + "attn.proj", torch.cat(heads, -1))
        x = x + linear(at + "mlp.fc2", F.gelu(linear(at + "mlp.fc1", norm(at + "norm2", x)))) + beside(block, x)
    return norm("norm", x)[:, 0]


def descend(loss, tensors, steps, shares=None, momentum=0.0, decay=0.0):
    """In place. Each of ``steps`` is a rate, and then any arguments of ``loss``."""
    velocities = [torch.zeros_like(tensor) for tensor in tensors]
    for rate, *given in steps:
        for tensor in tensors:
            tensor.requires_grad_()
        slopes = torch.autograd.grad(loss(*given), tensors)
        for place, (tensor, slope, velocity) in enumerate(zip(tensors, slopes, velocities, strict=True)):
            velocity.mul_(momentum).add_(slope + decay * tensor.requires_grad_(False))
            tensor -= rate * (shares[place] if shares else 1) * velocity


class Record(TaskCallback):
    """The parameters that each task began to train from, and the scores of some images after it."""

    def __init__(self):
        self.starts, self.scores = [], []
        self.probe = torch.randint(256, (5, 3, 8, 8), generator=torch.Generator().manual_seed(0)).byte()

    def on_train_epoch_start(self, trainer, method):
        if not self.starts:
            self.method, self.batches = method, [task.train[:] for task in method.stream.tasks]
            self.pretrained = {name: value.clone() for name, value in method.body.pretrained.model.state_dict().items()}
        if method.cursor.epoch == 0:
            self.starts.append({name: value.detach().clone() for name, value in method.named_parameters()})

    def on_task_end(self, method):
        with method.inference(0):
            self.scores.append(method(self.probe))

    def drawn(self, ending, task=0):
        return [value.clone() for name, value in self.starts[task].items() if name.endswith(ending)]

    def heads(self):
        """Each task's weight and bias, as they were drawn."""
        weight, bias = self.drawn("net.head.weight") + self.drawn("net.head.bias")
        return [[rows.clone() for rows in pair] for pair in zip(weight.split(2), bias.split(2), strict=True)]


def recorded(data, method, *options, scenario="class"):
    """Three tasks of two classes, with one step an epoch."""
    common = ["--data.batch_size=64", "--data.validation=0", "--trainer.precision=64-true", *TWO_BLOCKS]
    common += [f"--model.lr={RATE}", f"--model.epochs={EPOCHS}", "--trainer.enable_checkpointing=false"]
    network, record = "cllight.networks.Backbone", Record()
    fit = Fit(arguments(data, "run", method, *common, *options, network=network, scenario=scenario))
    fit.trainer.callbacks.append(record)
    fit.run()
    return record


def scores(features, heads):
    return torch.cat([F.linear(features, *head) for head in heads], 1)
