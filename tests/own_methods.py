"""Methods as researchers write them, with nothing done for cllight's sake."""

import copy
import random
import threading

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from cllight.callbacks import TaskCallback
from cllight.data import Examples
from cllight.memory.replay import ExampleMemory
from cllight.methods import LayerProjection, Method, Projection, Replay, Solve, Train
from cllight.spaces import GPM


class AuxiliaryHead(Method):
    def build(self):
        self.aux = nn.Linear(self.net.head.in_features, len(self.stream.classes))
        self.start = self.aux.weight.detach().clone()

    def loss(self, batch):
        return super().loss(batch) | {"aux": F.cross_entropy(self.aux(self.features(batch.x)), batch.y)}

    def on_task_end(self):
        self.measurements["moved"] = (self.aux.weight - self.start).norm()


class LowRank(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.downs, self.ups = inner, nn.ParameterList(), nn.ParameterList()

    def grow(self):
        self.requires_grad_(False)
        self.downs.append(torch.randn(2, self.inner.in_features))
        self.ups.append(torch.zeros(self.inner.out_features, 2))

    def forward(self, x):
        return self.inner(x) + sum(x @ down.T @ up.T for down, up in zip(self.downs, self.ups, strict=True))


class AdapterForEachTask(Method):
    """Wraps a layer of ``support.Tiny`` at the second task, and adds to the wrapper at each later one."""

    def on_task_start(self):
        if self.cursor.task == 1:
            self.net.body[6] = LowRank(self.net.body[6])
        if self.cursor.task:
            self.net.body[6].grow()

    def on_task_end(self):
        self.measurements["moved"] = self.net.body[6].ups[-1].norm() if self.cursor.task else 1


class ProjectorForEachTask(Method):
    def on_task_start(self):
        self.projector = nn.Sequential(nn.Linear(20, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Dropout(0.1)).to(self.device)
        self.start = self.projector[0].weight.clone()

    def loss(self, batch):
        if len(batch.y) == 1:
            return super().loss(batch)
        return super().loss(batch) | {"spread": self.projector(self.features(batch.x)).square().mean()}

    def on_task_end(self):
        self.measurements["moved"] = (self.projector[0].weight - self.start).norm()


class Herding(Method):
    """iCaRL: a copied teacher, a memory, and the nearest mean as the test rule."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.memory, self.teacher, self.known = ExampleMemory(), None, 0

    def loss(self, batch):
        if len(self.memory):
            batch = batch.join(self.memory[self.memory.draw(6)])
        logits = self(batch.x)
        targets = F.one_hot(batch.y, logits.shape[1]).to(logits)
        if self.teacher:
            with torch.no_grad():
                targets[:, : self.known] = self.teacher(batch.x)[:, : self.known].sigmoid()
        return {"bce": F.binary_cross_entropy_with_logits(logits, targets)}

    def on_task_end(self):
        self.memory.add(self.task.train.sample_evenly(8)[:])
        self.known += len(self.task.outputs)
        self.teacher = copy.deepcopy(self.net.eval())
        features = F.normalize(self.features(self.memory.x))
        self.means = torch.stack([features[self.memory.y == label].mean(0) for label in range(self.known)])

    def test_logits(self, batch):
        return -torch.cdist(F.normalize(self.features(batch.x)), self.means)


class Shelf:
    def __init__(self):
        self.batches, self.weights, self.squash = [], np.zeros(0), lambda value: value.tanh()


class FillShelf(TaskCallback):
    def __init__(self, shelf):
        self.shelf = shelf

    def on_task_end(self, method):
        self.shelf.batches.append(method.task.train.sample(4)[:])
        self.shelf.weights = np.append(self.shelf.weights, np.random.rand())


class PlainPython(Method):
    """State in a class of its own that a callback shares, a kept set of examples, and every generator."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.shelf, self.steps, self.lock = Shelf(), 0, threading.Lock()

    def loss(self, batch):
        self.steps += 1
        if self.shelf.batches:
            old = random.choice(self.shelf.batches).join(self.kept[:2])
            weight = np.random.choice(self.shelf.weights) / (1 + self.steps / 10)
            return super().loss(batch) | {"old": weight * self.shelf.squash(self.task_loss(self.logits(old), old.y))}
        return super().loss(batch) | {"old": 0.0}

    def configure_callbacks(self):
        return [FillShelf(self.shelf)]

    def on_task_end(self):
        self.kept = self.task.train.sample(3)


class KeepsExamples(Method):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.kept = []

    def training_examples(self):
        return Examples.union([self.task.train, *self.kept])

    def on_task_end(self):
        self.kept.append(self.task.train.sample_evenly(4))


class OneCycle(Method):
    def configure_optimizers(self):
        optimizer, steps = torch.optim.SGD(self.trained, 0.1), self.trainer.estimated_stepping_batches
        self.measurements["planned"] = [self.trainer.max_epochs, steps]
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=steps)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class RandomFeatures(Method):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.early = torch.randn(3)

    def build(self):
        self.late = torch.randn(3)

    def on_task_end(self):
        self.measurements["drawn"] = [self.early, self.late]


class FrozenBody(Method):
    def on_task_start(self):
        if self.cursor.task == 1:
            self.net.body.requires_grad_(False)


class BiasCorrection(Method):
    """BiC: train the network, then only a correction on held-out examples, then solve for a number."""

    def build(self):
        self.replay, self.shift = Replay(10, "after"), nn.Parameter(torch.zeros(len(self.stream.classes)))

    def phases(self):
        return [
            Train(self.net),
            Train([self.shift], on=self.task.train.sample(9), loss=self.corrected_loss, epochs=3, lr=0.01),
            Solve(self.centre),
        ]

    def loss(self, batch):
        return super().loss(self.replay.joined(self.stream, batch))

    def corrected_loss(self, batch):
        return {"corrected": self.task_loss(self.test_logits(batch), batch.y)}

    def centre(self):
        self.measurements["moved"] = self.shift.norm()
        self.shift -= self.shift.mean()

    def test_logits(self, batch):
        return self.logits(batch) + self.shift


class StepsDown(Method):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1, momentum=0.5)
        return [optimizer], [torch.optim.lr_scheduler.MultiStepLR(optimizer, [1], 0.1)]


class WarmsUp(Method):
    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.01)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: np.sin((step + 1) / 9))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


class DecayingGPM(Projection):
    def __init__(self, **kwargs):
        super().__init__(hard=GPM(), **kwargs)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.01, weight_decay=0.5)


class NoFirstInput(Method):
    """Owns a projection with a projector of its own making."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.projection = LayerProjection()

    def prepare_task(self):
        self.projection.projectors = {
            layer: lambda rows: F.pad(rows[:, 1:], (1, 0)) for layer in self.projection.layers
        }
