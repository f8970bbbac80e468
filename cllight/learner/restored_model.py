"""Answer with a learner's method itself, made again from its checkpoint."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cllight.cropping import Crop
from cllight.learner.guarded import installed_method
from cllight.learner.learner_fit import open_learner
from cllight.learner.learner_graph import choices_of, task_indices
from cllight.learner.store import LearnerFolder
from cllight.methods.answers import framing_of, inputs_of, scores
from cllight.runs.devices import choose_accelerator
from cllight.runs.process import library_call
from cllight.serving.framing import framed
from cllight.serving.model import Encoder, Model, Scores, by_greatest_logit


@library_call()
def restored_model(run: Path, trust: bool) -> Model:
    """With ``trust``, whatever its settings name is imported and made."""
    learner, device = LearnerFolder(run), torch.device(choose_accelerator("auto"))
    method: Any = open_learner(run).restored if trust else installed_method(learner.load(), run, device)
    framing, side, indices = framing_of(method), method.stream.side, task_indices(method)

    @library_call()
    def score(pixels: np.ndarray, task: str | None) -> Scores:
        images = torch.from_numpy(pixels).to(method.device).contiguous(memory_format=torch.channels_last)
        return by_greatest_logit(scores(method, inputs_of(method, images), indices[task]).cpu().double().numpy())

    encoder = Encoder(side, partial(framed, side=side, crop=framing if isinstance(framing, Crop) else None))
    return Model(choices_of(method), encoder, score)
