"""The predictor's speed, how far it holds under batch norm, and feature extraction beside a plain timm loop."""

import argparse
import copy
import time

import timm
import torch
import torch.nn.functional as F
from common import print_heading, print_row
from PIL import Image
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from cllight import machine
from cllight.data.feature_cache import extract
from cllight.data.sources import load_dataset
from cllight.networks import CNN, MLP, Backbone, Classifier, LoRA, ReducedResNet18
from cllight.networks.trunk import Below
from cllight.ntk import Linearised, Training, agreement, predict_drift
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


class AboveTrunk(nn.Module):
    """What a step runs once the activations below the adapter are cached."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, activations):
        return self.net.head(self.net.body.above(Below(activations, {}, None)))


def classifier(body, x):
    return Classifier(body, x[:2], 10, [0.0], [1.0])


def linearised_pass():
    """Forwards and backwards. torch counts no operations in its fused attention, so that is written out to count."""
    digits, photos, large = torch.rand(128, 1, 28, 28), torch.rand(128, 3, 32, 32), torch.rand(16, 3, 112, 112)
    adapted = classifier(
        Backbone("vit_small_patch14_dinov2.lvd142m", 0, 112, {"pretrained": False}, adapter=LoRA()), large
    )
    cases = {
        "MLP": (classifier(MLP(), digits), digits),
        "CNN": (classifier(CNN(), photos), photos),
        "DINOv2 ViT-S, LoRA in four blocks": (AboveTrunk(adapted), adapted.body.below(large).activations),
    }
    print_heading("Network", "Products, against a plain pass", "Time, against a plain pass")
    for name, (network, x) in cases.items():
        costs = []
        for model in (network, Linearised(network)):
            with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
                model(x).sum().backward()
            costs.append((counter.get_total_flops(), timed(lambda model=model, x=x: model(x).sum().backward(), 3)[0]))
        print_row(name, *(f"{linear / plain:.2f}×" for plain, linear in zip(*costs, strict=True)))


def train(network, x, y, lr, epochs):
    optimizer = torch.optim.Adam(network.parameters(), lr)
    for _ in range(epochs):
        for batch in torch.randperm(len(y)).split(32):
            optimizer.zero_grad()
            F.cross_entropy(network(x[batch]), y[batch]).backward()
            optimizer.step()
    return network.eval()


def batch_norm():
    """MNIST's 0 and 1, then 2 and 3, on 480 images each. In eval mode the statistics are held, as the formulas do."""
    torch.manual_seed(0)
    data = load_dataset("mnist")
    x, y = torch.tensor(data.x_train[:3000]).view(-1, 1, 28, 28) / 255, torch.tensor(data.y_train[:3000]).long()
    old, new = ((x[y // 2 == task][:480], y[y // 2 == task][:480]) for task in (0, 1))
    blocks = [(nn.Conv2d(*widths, 3, 2), nn.BatchNorm2d(widths[1]), nn.ReLU()) for widths in ((1, 16), (16, 32))]
    bodies = {"two convolutions": nn.Sequential(*blocks[0], *blocks[1]), "ResNet-18, width 8": ReducedResNet18(8)}
    print_heading("Network", "Rate", "Centred cosine, statistics held", "Statistics modelled")
    for name, body in bodies.items():
        network = train(classifier(body, x), *old, 1e-3, 4)
        before = network(old[0][:100])
        for lr in (1e-3, 1e-4, 1e-5):
            models = copy.deepcopy(network).train(), Linearised(network).eval(), Linearised(network).train()
            real, *predicted = ((train(model, *new, lr, 2)(old[0][:100]) - before).detach() for model in models)
            print_row(name, f"{lr:.0e}", *(f"{agreement(drift, real)['centred_cosine']:.2f}" for drift in predicted))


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
    parts = {part.__name__: part for part in (predictor, linearised_pass, batch_norm, extraction)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=parts)
    chosen = parser.parse_args().parts
    process.tune()
    for name in chosen:
        parts[name]()
