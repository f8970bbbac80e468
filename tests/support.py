"""Tiny data, tiny networks and a way to run them through the real command line."""

import json
import pkgutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from torch import nn

from cllight.callbacks import TaskCallback
from cllight.cli import main
from cllight.networks.dropout import Activation
from cllight.runs.checkpoint import load_checkpoint
from cllight.runs.fit import Fit


def _needs_backbone(path):
    model = yaml.safe_load(path.read_text())["model"]
    in_family = pkgutil.resolve_name(model["class_path"]).__module__.startswith("cllight.methods.adapters.")
    return in_family or path.stem.endswith("_adapter")


ROOT = Path(__file__).parent.parent
METHOD_FILES = sorted((ROOT / "configs/methods").glob("*.yaml"))
ADAPTER_METHODS = [path.stem for path in METHOD_FILES if _needs_backbone(path)]
METHODS = [path.stem for path in METHOD_FILES if path.stem not in ADAPTER_METHODS]
CLOSED_FORM = ["class_means", "fecam", "ranpac", "ridge", "whitened_means"]
SMALLER = {"ranpac": ["--model.width=64"], "gdumb": ["--model.passes=4"]}  # options that keep a test quick
SMALLER |= {"ranpac_adapter": SMALLER["ranpac"], "slca": ["--model.draws=8", "--model.alignment_epochs=2"]}
BENCHMARKS = sorted(path.stem for path in (ROOT / "configs/benchmarks").glob("*.yaml"))
QUIET = ["--trainer.logger=false", "--trainer.enable_progress_bar=false", "--trainer.accelerator=cpu"]
AUGMENTED = ("--data.crop_scale=[0.5,1]", "--data.colour_jitter=[0.3,0.3,0.3,0.1]", "--data.mixup=0.5")
ONE_PASS_RECIPES = (*AUGMENTED, "--model.label_smoothing=0.1", "--model.warmup_epochs=0.8")
RECIPES = (*ONE_PASS_RECIPES, "--model.sam_radius=0.05")
TIMING = ("train_seconds", "boundary_seconds", "test_seconds")


def blobs(classes=6, train=15, test=6, shape=(8, 8, 3), seed=0):
    """Noisy copies of one random picture for each class."""
    random = np.random.default_rng(seed)
    centres = random.uniform(0, 255, (classes, *shape))
    arrays = {"classes": np.array([f"class {label}" for label in range(classes)])}
    for split, each in (("train", train), ("test", test)):
        labels = random.permutation(np.repeat(np.arange(classes), each))
        noisy = centres[labels] + random.normal(0, 60, (len(labels), *shape))
        arrays |= {f"x_{split}": noisy.clip(0, 255).astype(np.uint8), f"y_{split}": labels}
    return arrays


class Tiny(nn.Sequential):
    """A little of everything: biases, batch norm, both kinds of dropout, and narrow and wide layers."""

    static_step = True

    def __init__(self):
        super().__init__(
            nn.Conv2d(3, 5, 3, bias=False),
            nn.BatchNorm2d(5),
            Activation(0.2, pool=True),
            nn.Conv2d(5, 6, 2),
            nn.Tanh(),
            nn.Flatten(),
            nn.Linear(24, 40),
            nn.Dropout(0.1),
            nn.ReLU(inplace=True),
            nn.Linear(40, 20, bias=False),
            nn.BatchNorm1d(20),
        )


class Noisy(nn.Module):
    """Every other kind of random layer that torch and timm have."""

    def __init__(self):
        from timm.layers import DropPath, PatchDropout
        from timm.models.vision_transformer import Block

        super().__init__()
        self.maps = nn.Sequential(
            nn.Conv2d(3, 8, 2, 2), nn.Dropout2d(0.2), nn.Dropout(0.1, inplace=True), DropPath(0.2)
        )
        self.tokens = nn.Sequential(
            nn.AlphaDropout(0.1),
            PatchDropout(0.25, num_prefix_tokens=0),
            Block(8, 2, attn_drop=0.2, proj_drop=0.1, drop_path=0.3),
            nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        )

    def forward(self, x):
        features = self.tokens(self.maps(x).flatten(2).mT).mean(1)
        return features + 0.1 * torch.randn_like(features) if self.training else features


class Unshareable(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(192, 8))

    def forward(self, x):
        return super().forward(x) * torch.randint(1, 3, (len(x), 1))


class Interrupted(Exception):
    pass


class InterruptAfterEachSave(TaskCallback):
    """Stops a run two steps after its first checkpoint, or before the next if that is nearer."""

    def __init__(self):
        self.saved = False

    def on_resumable(self, method):
        if self.saved:
            raise Interrupted
        self.saved = True

    def on_train_batch_end(self, trainer, method, outputs, batch, index):
        if self.saved and index == 1:
            raise Interrupted


def arguments(data, run, method="finetune", *extra, network="support.Tiny", scenario="task", logged=False):
    """Three tasks of 27 training images, in batches of 13, 13 and 1."""
    settings = {
        "data": {
            "name": "blobs",
            "root": str(data),
            "scenario": scenario,
            "tasks": 3,
            "batch_size": 13,
            "validation": 0.1,
        },
        "model": {"init_args": {"network": {"class_path": network}, "optimizer": "sgd", "lr": 0.05, "epochs": 2}},
        "trainer": {"default_root_dir": str(run), "logger": logged, "enable_progress_bar": False, "accelerator": "cpu"},
    }
    small = SMALLER.get(method, [])
    return ["-c", json.dumps(settings), "-c", f"configs/methods/{method}.yaml", *small, *map(str, extra)]


def fit(*args, **kwargs):
    return Fit(arguments(*args, **kwargs)).run()


def results(run):
    return json.loads((Path(run) / "results.json").read_text())


def outcome(run):
    """The results, without what depends on the machine."""
    found = {name: value for name, value in results(run).items() if not name.startswith("peak_") and name != "device"}
    return found | {"tasks": [{name: task[name] for name in task if name not in TIMING} for task in found["tasks"]]}


def tensors(run):
    state = load_checkpoint(Path(run) / "last.ckpt")["state_dict"]
    return {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}


def assert_same_run(first, second):
    torch.testing.assert_close(tensors(first), tensors(second), rtol=0, atol=0)
    assert outcome(first) == outcome(second)


# A real timm model with fixed random weights, so that it needs no network.
SMALL_BACKBONE = [
    "--model.network.name=test_resnet",
    "--model.network.image_size=32",
    "--model.network.options={pretrained: false}",
]
# A ViT of six blocks, width 16 and 17 tokens.
TINY_VIT = {"name": "test_vit", "image_size": 8}
TINY_VIT["options"] = {"pretrained": False, "patch_size": 2, "embed_dim": 16, "num_heads": 2, "depth": 6}
SMALL_VIT = [
    f"--model.network.{name}={json.dumps(value) if name != 'name' else value}" for name, value in TINY_VIT.items()
]


def picture(label, index, size=(40, 40)):
    """Noise around a coarse pattern that belongs to the label."""
    pattern = np.random.default_rng(zlib.crc32(label.encode())).uniform(0, 255, (2, 2, 3))
    noise = np.random.default_rng([zlib.crc32(label.encode()), index]).normal(0, 25, (8, 8, 3))
    coarse = (np.kron(pattern, np.ones((4, 4, 1))) + noise).clip(0, 255).astype(np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.NEAREST)


def write_classes(folder, classes, count=14, start=0):
    for label in classes:
        Path(folder, label).mkdir(parents=True, exist_ok=True)
        for index in range(start, start + (classes[label] if isinstance(classes, dict) else count)):
            picture(label, index).save(Path(folder, label, f"{index}.png"))
    return Path(folder)


def files_in(folder):
    return {
        path.relative_to(folder): path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file() and path.name != ".lock"
    }


def refusal(words):
    """The one line that the command line ends with."""
    with pytest.raises(SystemExit) as exit:
        main([*map(str, words)])
    message = exit.value.code
    assert message.startswith("cllight: ") and "\n" not in message
    return message
