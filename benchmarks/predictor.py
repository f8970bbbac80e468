"""Time the predictor beside the dense formula, and feature extraction beside a plain timm loop."""

import time

import timm
import torch
import torch.nn.functional as F
from common import print_heading, print_row
from PIL import Image

from cllight import machine
from cllight.data.feature_cache import extract
from cllight.networks import Backbone
from cllight.ntk import Training, predict_drift
from cllight.runs import process

FEATURES, CLASSES = 768, 100


def timed(work, repeats=1):
    best = torch.inf
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        best = min(best, time.perf_counter() - started)
    return best, result


@torch.no_grad()
def dense_formula(head, probes, x, labels):
    """Eq. 3 on the (nC)² kernels, built from Gram matrices rather than Jacobians to be generous."""
    old, new = (torch.kron((rows.double() @ x.double().T + 1), torch.eye(CLASSES)) for rows in (probes, x))
    new.diagonal().add_(1)
    residual = (head(x) - F.one_hot(labels, CLASSES)).double().flatten()
    return -(old @ torch.linalg.solve(new, residual)).view(-1, CLASSES)


def predictor():
    head, probes = torch.nn.Linear(FEATURES, CLASSES), torch.randn(100, FEATURES)
    print_heading(
        "Examples", "cllight, s", "Peak MB of the process", "Dense formula, s", "Speed-up", "Relative difference"
    )
    for count in (50_000, 100):
        x, labels = torch.randn(count, FEATURES), torch.arange(count) % CLASSES
        machine.reset_peak_memory(x.device)
        ours, drift = timed(lambda x=x, labels=labels: predict_drift(head, probes, x, labels, Training(ridge=1)), 3)
        cells = [f"{ours:.3g}", f"{machine.peak_memory(x.device)['peak_memory_bytes'] / 2**20:.0f}", "", "", ""]
        if count == 100:
            theirs, expected = timed(lambda x=x, labels=labels: dense_formula(head, probes, x, labels))
            cells[2:] = f"{theirs:.3g}", f"{theirs / ours:.0f}×", f"{(drift - expected).norm() / expected.norm():.0e}"
        print_row(count, *cells)


@torch.inference_mode()
def plain_loop(model, images):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    batches = (torch.stack([transform(Image.fromarray(image.numpy())) for image in part]) for part in images.split(32))
    return torch.cat([model(batch) for batch in batches])


def extraction():
    print_heading("Backbone", "cllight, images/s", "Plain timm loop", "Speed-up")
    for name, count in (("resnet18.tv_in1k", 128), ("vit_base_patch16_224.augreg_in21k", 16)):
        model = Backbone(name, options={"pretrained": False}).pretrained
        images = torch.randint(256, (count, 32, 32, 3), dtype=torch.uint8)
        theirs, _ = timed(lambda model=model, images=images: plain_loop(model.model, images), 2)
        ours, _ = timed(lambda model=model, images=images: extract(model, images.movedim(-1, 1)), 2)
        print_row(name, f"{count / ours:.1f}", f"{count / theirs:.1f}", f"{theirs / ours:.2f}×")


if __name__ == "__main__":
    process.tune()
    predictor()
    extraction()
