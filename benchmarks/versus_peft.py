"""Time LoRA on a ViT's last blocks through ``cllight fit``, beside a plain timm and peft loop that ends the same.

Both load the model, start from the same weights and take the same batches. cllight begins with an empty cache, so its
first pass is included, and so are its configuration, its test and its bookkeeping.
"""

import argparse
import os
import tempfile
from pathlib import Path

import peft
import timm
import torch
import torch.nn.functional as F
from common import CLOCKS, print_heading, print_row, run_fit, write_noise
from torch import nn

from cllight.callbacks import TaskCallback

MODEL, SIDE, RANK, LR, BATCH, CLASSES = "vit_small_patch14_dinov2.lvd142m", 112, 16, 1e-3, 32, 10
LAYERS = ["attn.qkv", "attn.proj", "mlp.fc1"]


class Witness(TaskCallback):
    """What the plain loop needs in order to repeat the run, and the logits that it should end with."""

    def on_task_start(self, method):
        self.downs = {branch.name: branch.down.weight.clone() for branch in method.body.adapter.branches}
        self.head = {name: value.clone() for name, value in method.net.head.state_dict().items()}
        self.examples, self.batches = method.task.train[:], []

    def on_train_batch_start(self, trainer, method, positions, index):
        self.batches.append(positions)

    def on_task_end(self, method):
        self.logits = method(self.examples.x[:BATCH])


def through_cllight(root, blocks, epochs):
    network = {"name": MODEL, "image_size": SIDE, "adapter": "LoRA"}
    network |= {"adapter.rank": RANK, "adapter.blocks": blocks, "adapter.layers": LAYERS}
    arguments = ["-c", "configs/methods/finetune.yaml", "--trainer.accelerator=cpu", "--model.network=Backbone"]
    arguments += [f"--model.network.{name}={value}" for name, value in network.items()]
    arguments += ["--data.name=cifar100", f"--data.root={root}", "--data.tasks=1", f"--data.batch_size={BATCH}"]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        (record,) = run_fit([*arguments, f"--model.epochs={epochs}", f"--model.lr={LR}"], witness := Witness())
    return witness, record


def through_peft(witness):
    backbone = timm.create_model(MODEL, pretrained=True, img_size=SIDE, num_classes=0)
    config = timm.data.resolve_model_data_config(backbone)
    mean, std = (torch.tensor(config[name]).view(3, 1, 1) for name in ("mean", "std"))
    images = F.interpolate(witness.examples.x / 255, SIDE, mode="bicubic", antialias=True).clamp(0, 1).sub(mean) / std
    adapted = peft.get_peft_model(backbone, peft.LoraConfig(r=RANK, lora_alpha=RANK, target_modules=[*witness.downs]))
    for name, down in witness.downs.items():
        backbone.get_submodule(name).lora_A["default"].weight.data.copy_(down)
    network = nn.Sequential(adapted, nn.Linear(backbone.num_features, CLASSES))
    network[1].load_state_dict(witness.head)
    optimizer = torch.optim.Adam([weight for weight in network.parameters() if weight.requires_grad], LR)
    for rows in witness.batches:
        optimizer.zero_grad()
        F.cross_entropy(network(images[rows]), witness.examples.y[rows]).backward()
        optimizer.step()
    with torch.no_grad():
        return network(images[:BATCH])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", nargs="+", type=int, default=[4, 2])
    parser.add_argument("--images", type=int, default=160)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--clock", default="wall", choices=CLOCKS, help="cpu is steadier on a busy machine")
    chosen = parser.parse_args()
    read = CLOCKS[chosen.clock]
    timm.create_model(MODEL, pretrained=True)  # downloads it, outside the clock
    with tempfile.TemporaryDirectory() as root:
        write_noise(Path(root), "cifar100", CLASSES, chosen.images // CLASSES, 1)
        ours = {}
        for blocks in chosen.blocks:  # all before the plain loop, whose memory would count too
            started = read()
            ours[blocks] = (*through_cllight(root, blocks, chosen.epochs), read() - started)
    print_heading("Blocks", "cllight, s", "timm and peft, s", "Speed-up", "Logits differ by", "cllight's peak, GB")
    for blocks, (witness, record, seconds) in ours.items():
        started = read()
        logits = through_peft(witness)
        plain = read() - started
        difference = (logits - witness.logits).norm() / logits.norm()
        peak = record["peak_memory_bytes"] / 1e9
        print_row(
            blocks, f"{seconds:.1f}", f"{plain:.1f}", f"{plain / seconds:.2f}×", f"{difference:.0e}", f"{peak:.1f}"
        )


if __name__ == "__main__":
    main()
