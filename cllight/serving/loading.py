"""Open a learner for predicting. Nothing that its files name is imported, called or fetched."""

import io
import logging
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cllight.cropping import Crop
from cllight.data.own_output import CHECKPOINT_FILE
from cllight.errors import CllightError, DamagedError, require
from cllight.host import warnings_and_levels_kept
from cllight.serving import graphs
from cllight.serving.database import keeps_features
from cllight.serving.framing import framed
from cllight.serving.graphs import BACKBONE_GRAPH, LEARNER_GRAPH, Bundle, read_bundle
from cllight.serving.model import Choices, Encoder, Model, Scores, by_greatest_logit
from cllight.serving.predictor import Predictor
from cllight.serving.runtime import Session
from cllight.serving.stored import Network, read_stored

CONVERTER = "cllight.learner.learner_graph"
log = logging.getLogger("cllight")


def load(run: str | os.PathLike, device: str = "cpu") -> Predictor:
    """The learner in ``run``, ready to answer. With ``device="cuda"``, its frozen backbone runs there under torch."""
    run, device = Path(run), str(device)
    require(re.fullmatch(r"cpu|cuda(:\d+)?", device), f"device must be cpu or cuda, not {device}")
    if keeps_features(run):
        return Predictor(stored_model(run, device))
    require((run / CHECKPOINT_FILE).is_file(), f"{run} holds no learner; cllight learn makes one")
    bundle = kept_graph(run) or _converted_elsewhere(run)
    require(bundle.graphs, f"cannot load {run}: {bundle.description.get('failure')}; cllight.predict can answer")
    return Predictor(graph_model(run, bundle, device))


def stored_model(run: Path, device: str) -> Model:
    with _understood(run):
        stored = read_stored(run)
        encoder = _backbone_encoder(run, stored.network, device)
    choices = Choices.of_stored(stored)

    def score(features: np.ndarray, task: str | None) -> Scores:
        outputs, answers = choices.of(task).outputs, stored.head.answers(features)
        return Scores(answers.scores[:, outputs], answers.cosines[:, outputs].max(1))

    return Model(choices, encoder, score)


def kept_graph(run: Path) -> Bundle | None:
    """None unless it was made from the checkpoint that is there now."""
    if (run / LEARNER_GRAPH).exists() and (run / CHECKPOINT_FILE).exists():
        return read_bundle(run / LEARNER_GRAPH, graphs.checkpoint_source(run))
    return None


def graph_model(run: Path, bundle: Bundle, device: str) -> Model:
    """A task with no graph of its own takes its scores from among those of all classes."""
    with _understood(run):
        saved, sessions = bundle.description, {name: Session(graph) for name, graph in bundle.graphs.items()}
        choices = Choices.from_json(saved["choices"])
        if saved["backbone"]:
            encoder = _backbone_encoder(run, Network(**saved["backbone"]), device)
        else:
            require(device == "cpu", "only a frozen backbone can be loaded on a GPU; cllight.predict will use one")
            encoder = Encoder(saved["side"], partial(framed, side=saved["side"], crop=_crop(saved["crop"])))

    def score(inputs: np.ndarray, task: str | None) -> Scores:
        own = sessions.get(graphs.name_for(task))
        session = own or sessions[graphs.name_for(None)]
        logits = np.concatenate([session(example[None]) for example in inputs])
        return by_greatest_logit(logits if own else logits[:, choices.of(task).outputs])

    return Model(choices, encoder, score)


@contextmanager
def _understood(run: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DamagedError(f"{run} is damaged ({error!r}); restore it from a copy") from error


def _crop(fields: dict[str, Any] | None) -> Crop | None:
    return Crop(**fields) if fields else None


def _backbone_encoder(run: Path, network: Network, device: str) -> Encoder:
    if device == "cpu":
        source = graphs.backbone_source(network.state["fingerprint"], network.side)
        bundle = read_bundle(run / BACKBONE_GRAPH, source) or read_bundle(graphs.in_cache(source), source)
        if bundle and bundle.graphs:
            session, crop = Session(bundle.graphs["features"]), _crop(bundle.description["crop"])
            return Encoder(network.side, lambda image: session(framed(image, network.side, crop)[None])[0])
        if not bundle:
            log.warning(f"{run / BACKBONE_GRAPH} is missing or damaged; cllight export RUN --serving makes it again")
    with warnings_and_levels_kept():
        from cllight.serving.torch_backbone import torch_encoder

        return torch_encoder(run, network, device)


def _converted_elsewhere(run: Path) -> Bundle:
    """In a process of its own, since building a method takes Lightning. It refuses classes that are not cllight's."""
    source = graphs.checkpoint_source(run)
    # -P keeps the working folder, which may be the learner's, from supplying modules.
    paths = [str(Path(__file__).parents[2]), *filter(os.path.isabs, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-P", "-m", CONVERTER, str(run)]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise CllightError(f"cannot load {run}: {last_line or f'its conversion ended with status {done.returncode}'}")
    bundle = read_bundle(io.BytesIO(done.stdout), source)
    if not bundle:
        raise CllightError(f"another process has just changed {run}; load it again")
    with suppress(CllightError, OSError):  # a folder that cannot be written is converted at each load
        graphs.keep_learner_graph(run, bundle)
    return bundle
