"""No pass hands oneDNN a strided 1×1 convolution of few channels, whose weight gradient corrupts the heap."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from support import fit
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from cllight.accelerate.second_order import twice_differentiable
from cllight.autograd.layers import find_layers, outside_layers, trainable
from cllight.networks import AlexNet, Classifier, ReducedResNet18
from cllight.ntk.jacobian import jacobian_blocks
from cllight.ntk.tangents import Linearisation


class Strided(nn.Module):
    """Such convolutions as a user might write them: as layers, padded, grouped, and as a bare call."""

    def __init__(self):
        super().__init__()
        self.plain = nn.Conv2d(3, 12, 1, stride=(2, 1))
        self.grouped = nn.Conv2d(12, 6, 1, stride=2, padding=(1, 0), groups=2, bias=False)
        self.kernel = nn.Parameter(torch.randn(5, 6, 1, 1))
        self.gain = nn.Parameter(torch.ones(5, 1, 1))

    def forward(self, x):
        return F.conv2d(self.grouped(self.plain(x).tanh()).tanh(), self.kernel * self.gain[..., None], stride=2).tanh()


class Watch(TorchDispatchMode):
    """Sees what reaches the kernels."""

    def __init__(self):
        super().__init__()
        self.pointwise_strides = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.convolution_backward.default and args[2].shape[2:] == (1, 1):
            self.pointwise_strides.add(tuple(args[4]))
            assert args[2].shape[1] >= 16 or tuple(args[4]) == (1, 1)
        return function(*args, **(kwargs or {}))


def derivatives(network, x, second_order):
    weights = list(network.parameters())
    with second_order():
        outputs = network(x)
    first = torch.autograd.grad(outputs.square().sum(), weights, create_graph=True)
    return outputs, first, torch.autograd.grad(sum(each.square().sum() for each in first), weights)


@pytest.mark.parametrize("second_order", [torch.enable_grad, twice_differentiable])
def test_derivatives_and_jacobians_are_those_of_stock_layers(float64, second_order):
    x = torch.randn(3, 9, 8, 3).movedim(-1, 1)
    network = Classifier(Strided(), x, 2, [0.0], [1.0])
    stock = nn.Sequential(copy.deepcopy(network.body), nn.Flatten(), copy.deepcopy(network.head))
    expected = derivatives(stock, x, torch.enable_grad)
    rows = [torch.autograd.grad(each, list(stock.parameters()), retain_graph=True) for each in stock(x).flatten()]
    jacobian = torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])
    with Watch() as watch:
        torch.testing.assert_close(derivatives(network, x, second_order), expected)
        layers = find_layers(trainable(network), lambda: network(x))
        blocks = jacobian_blocks(network, x, layers, outside_layers(network.parameters(), layers))
        torch.testing.assert_close(sum(block.kernel(block) for block in blocks).view(6, 6), jacobian @ jacobian.T)
        tangent = Linearisation(network, x, route="matrix_free").at(x)
        pushed = tangent.push(tangent.pull(torch.ones(3, 2)))
        torch.testing.assert_close(pushed.flatten(), (jacobian @ jacobian.T).sum(1))
    assert watch.pointwise_strides == {(1, 1)}


@pytest.mark.parametrize("method", ["finetune", "lss_trgp", "spectral"])
def test_a_method_trains_such_a_network_safely(data, method):
    with Watch() as watch:
        fit(data, "run", method, "--data.first_tasks=2", "--model.epochs=1", network=f"{__name__}.Strided")
    assert watch.pointwise_strides == {(1, 1)}


def test_the_benchmarks_networks_go_unwatched():
    x = torch.zeros(2, 3, 20, 20)
    bodies = [AlexNet(), ReducedResNet18(), ReducedResNet18(4), ReducedResNet18(15)]
    assert [Classifier(body, x, 2, [0.0], [1.0]).has_unsafe_strides for body in bodies] == [False, False, True, True]


def test_a_narrow_resnet_trains_under_avx2():
    """In a process of its own, since a corrupt heap may hang it or crash it."""
    program = """if True:
        import torch
        from cllight.networks import Classifier, ReducedResNet18
        torch.set_num_threads(2)
        x = torch.zeros(32, 64, 64, 3, dtype=torch.uint8).movedim(-1, 1)
        network = Classifier(ReducedResNet18(4), x[:2], 5, [0.5], [0.2])
        for _ in range(6):
            network(x).square().sum().backward()
    """
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=120)
