"""Store runs and learners whose backbones a later version would treat differently, with an export and a plot.

Run under version 0.2.0: ``python tests/record_backbones.py tests/released/backbones/version-1.tar.xz``.
"""

import contextlib
import json
import sys
import tarfile
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from record_release import anonymous
from support import QUIET, blobs, fit, picture

import cllight
from cllight.cli import main

NARROW_RESNET = {"channels": [4, 4, 4, 8], "stem_width": 4}
NARROW_VIT = {"embed_dim": 8, "depth": 2, "global_pool": "map"}


def network(name, unfrozen=0, crop=None, **options):
    options |= {"pretrained": False, "pretrained_cfg_overlay": crop or {}}
    settings = {"name": name, "image_size": 32, "unfrozen_blocks": unfrozen, "options": json.dumps(options)}
    return [f"--model.network.{name}={value}" for name, value in settings.items()]


FINETUNE = ["-c", "configs/methods/finetune.yaml", "--model.epochs=2"]
CASES = {
    "squash": network("test_resnet", crop={"crop_mode": "squash"}, **NARROW_RESNET),
    "sliver": network("test_resnet", crop={"crop_pct": 1.3}, **NARROW_RESNET),
    "pooling": network("test_vit", 1, {"crop_mode": "squash"}, **NARROW_VIT),
}
TIMM = ["--model.network=cllight.networks.Timm", "--model.network.name=test_resnet", "--data.image_size=16"]
LEARNERS = CASES | {
    "pooling": [*FINETUNE, *CASES["pooling"]],
    "timm": [*FINETUNE, *TIMM, f"--model.network.options={json.dumps(NARROW_RESNET)}"],
}


def wide_photos(folder, classes):
    for label in classes:
        Path(folder, label).mkdir(parents=True)
        for index in range(8):
            picture(label, index, (56, 24)).save(Path(folder, label, f"{index}.png"))
    return folder


def run(name, *options):
    method = "sgp" if name == "pooling" else "derpp"
    return fit(".", f"runs/{name}", method, *CASES[name], *options, network="cllight.networks.Backbone")


def record():
    np.savez("blobs.npz", **blobs())
    for name in CASES:
        run(name, "--data.first_tasks=2")
    wide_photos("first", ["ant", "bee"])
    for name, options in LEARNERS.items():
        cllight.learn(name, "first", *options, *QUIET)
        Path(f"{name}.json").write_text(json.dumps([asdict(each) for each in cllight.predict(name, "first")]))
    cllight.export("squash", "export.pt2")
    main(["forecast", "squash", wide_photos("second", ["cat"]), "--plot", "forecast.png", *QUIET])


if __name__ == "__main__":
    torch.set_num_threads(1)
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        record()
        with tarfile.open(target, "w:xz") as archive:
            archive.add(".", filter=anonymous)
