"""Answer with a learner's method itself, made again from its checkpoint. This imports the classes that it names."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

from cllight.cropping import Crop
from cllight.learner.learner_fit import open_learner
from cllight.learner.learner_graph import choices_of, task_indices
from cllight.methods.answers import inputs_of, scores
from cllight.runs.process import library_call
from cllight.serving.framing import framed
from cllight.serving.model import Encoder, Model, Scores, by_greatest_logit


@library_call()
def restored_model(run: Path) -> Model:
    fit = open_learner(run)
    method, crop = fit.restored, fit.framing if isinstance(fit.framing, Crop) else None
    indices = task_indices(method)

    @library_call()
    def score(pixels: np.ndarray, task: str | None) -> Scores:
        images = torch.from_numpy(pixels).to(fit.device).contiguous(memory_format=torch.channels_last)
        return by_greatest_logit(scores(method, inputs_of(method, images), indices[task]).cpu().double().numpy())

    encoder = Encoder(fit.datamodule.side, partial(framed, side=fit.datamodule.side, crop=crop))
    return Model(choices_of(method), encoder, score)
