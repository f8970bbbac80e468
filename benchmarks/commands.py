"""Time whole commands, start-up included, at a small size and at ten times that size."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import print_heading, print_row, write_folder, write_noise

# Random weights cost what pretrained ones do, and need no network.
BACKBONES = {"resnet18": 160, "vit_tiny_patch16_224": 224}
PLAIN_SCRIPT = """
import sys, timm, torch, torchvision
model = timm.create_model(sys.argv[1], num_classes=0).eval()
transform = timm.data.create_transform(int(sys.argv[2]))
with torch.no_grad():
    for images, _ in torch.utils.data.DataLoader(torchvision.datasets.ImageFolder(sys.argv[3], transform), 32):
        model(images)
"""


def seconds(root, *words, program=("-m", "cllight")):
    with tempfile.TemporaryDirectory(dir=root) as cache:
        environment = os.environ | {"XDG_CACHE_HOME": cache, "CLLIGHT_DATA": str(root)}
        started, command = time.perf_counter(), [sys.executable, *program, *map(str, words)]
        subprocess.run(command, cwd=root, env=environment, check=True, capture_output=True)
        return time.perf_counter() - started


def report(name, sizes, measure):
    print_row(name, " and ".join(map(str, sizes)), *(f"{measure(size):.1f}" for size in sizes))


def fits(root):
    write_noise(root, "mnist", 10, 6000, 1000)
    for method in ("derpp", "spectral", "lss_sgp"):
        files = ["-c", "configs/benchmarks/split_mnist.yaml", "-c", f"configs/methods/{method}.yaml"]
        report(
            f"fit, {method}",
            (6000, 60000),
            lambda images, files=files: seconds(root, "fit", *files, f"--data.train_per_class={images // 10}"),
        )


def tables(root):
    table = {"benchmark": "split_digits", "rows": dict.fromkeys(("finetune", "ewc", "er", "spectral"))}
    (root / "short.yaml").write_text(json.dumps(table))

    def run(cells, cores):
        usable = os.sched_getaffinity(0)
        os.sched_setaffinity(0, sorted(usable)[:cores])
        try:
            return seconds(root, "table", "short.yaml", f"--seeds={cells // 4}", f"--logs=logs {cells} {cores}")
        finally:
            os.sched_setaffinity(0, usable)

    for cores in (1, 2):
        report(f"table of digits cells, {cores} core(s)", (8, 80), lambda cells, cores=cores: run(cells, cores))


def learners(root):
    first = write_folder(root / "first", 40)
    folders = {count: write_folder(root / str(count), count, (640, 480)) for count in (40, 400)}
    for name, side in BACKBONES.items():
        options = {"name": name, "image_size": side, "options": "{pretrained: false}"}
        for count in folders:
            seconds(root, "learn", f"{name} {count}", first, *(f"--model.network.{k}={v}" for k, v in options.items()))
        for command in ("forecast", "learn", "predict"):
            report(
                f"{command}, {name}",
                folders,
                lambda count, command=command, name=name: seconds(root, command, f"{name} {count}", folders[count]),
            )
        report(
            f"a plain timm script's features, {name}",
            folders,
            lambda count, name=name, side=side: seconds(root, name, side, folders[count], program=("-c", PLAIN_SCRIPT)),
        )


def main():
    parts = {"fit": fits, "table": tables, "learner": learners}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(parts), choices=parts)
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        print_heading("Command", "Images or cells", "Small, s", "Large, s")
        print_row("--help", "", f"{seconds(root, '--help'):.2f}", "")
        print_row("importing Lightning alone", "", f"{seconds(root, program=('-c', 'import lightning')):.1f}", "")
        for name in chosen.only:
            parts[name](root)


if __name__ == "__main__":
    main()
