"""Network bodies, and the classifier around them."""

from cllight.networks.adapters.base import Adapter, Changes
from cllight.networks.adapters.lora import LoRA
from cllight.networks.adapters.parallel import ParallelAdapter
from cllight.networks.adapters.ssf import SSF
from cllight.networks.alexnet import AlexNet
from cllight.networks.backbone import Backbone
from cllight.networks.classifier import Classifier
from cllight.networks.lenet import LeNet
from cllight.networks.resnet import ReducedResNet18, ResNet18, ResNet32
from cllight.networks.small import CNN, MLP
from cllight.networks.timm_body import Timm

__all__ = [
    "CNN",
    "MLP",
    "SSF",
    "Adapter",
    "AlexNet",
    "Backbone",
    "Changes",
    "Classifier",
    "LeNet",
    "LoRA",
    "ParallelAdapter",
    "ReducedResNet18",
    "ResNet18",
    "ResNet32",
    "Timm",
]
