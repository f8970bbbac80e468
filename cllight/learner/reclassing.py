"""Give a saved learner fewer classes or images, and score it again."""

from dataclasses import replace

import torch
from torch import Tensor

from cllight.data.folder_stream import FolderStream
from cllight.data.layout import layout_of
from cllight.engine.new_classes import reindex_saved
from cllight.errors import require
from cllight.learner.assessment import assess
from cllight.learner.kinds import solves_its_head
from cllight.learner.learner_fit import LearnerFit
from cllight.learner.removal import Removal, StreamState, stream_after
from cllight.learner.store import Checkpoint, history_of
from cllight.memory import ClassMap, Memory, reindex_classes
from cllight.methods import Method
from cllight.methods.closed_form.base import ClosedForm
from cllight.methods.loading import STREAM_KEY
from cllight.methods.same_answers import answers_to_noise
from cllight.model.statistics import TaskStatistics


def unkept_counts(method: ClosedForm, stream: StreamState) -> Tensor:
    """For each class, how many of the examples in the sums are not in the sample."""
    return method.counts.cpu() - stream["sample"]["labels"].bincount(minlength=len(stream["classes"]))


def sums_are_exact(method: ClosedForm, stream: StreamState) -> bool:
    """Whether each kept example has its own weight in the sums, and so can be taken out to the last digit.

    Reweighing a class whose examples are not all kept scales the spread of every class.
    """
    if method.keeps_classes_apart:
        return True
    outputs = torch.tensor([output for task in stream["tasks"] for output in task["outputs"]])
    recurring = outputs.bincount(minlength=len(stream["classes"])) > 1
    return not stream["sums_are_approximate"] and not unkept_counts(method, stream)[recurring].any()


@torch.no_grad()
def reclassed(fit: LearnerFit, removal: Removal, classes: ClassMap, names: list[str]) -> tuple[Checkpoint, list[str]]:
    """The checkpoint afterwards, and what its assessment has to say. ``fit`` is of no further use."""
    assert fit.saved
    before, stream = fit.restored, fit.saved[STREAM_KEY]
    changed = stream_after(stream, removal, classes, names)
    if isinstance(before, ClosedForm):
        changed["sums_are_approximate"] = _take_out(before, fit, removal, classes)
    if not classes.only_adds:
        _require_known_state(before, fit.saved)
        head, tasks = set(before.net.head.parameters()), [task.outputs for task in fit.datamodule.tasks]
        in_head = [weight in head for weight in before.model.weights]
        reindex_classes(before, replace(classes, in_head=in_head, outputs_by_task=tasks))
    # The code has passed its check, and the answers that it was checked by are about to change.
    checkpoint = fit.saved | {STREAM_KEY: changed, "state_dict": before.state_dict(), "user_code": {}}
    after = LearnerFit(fit.learner, checkpoint, fit.options, fit.workshop)
    reindex_saved(checkpoint["state_dict"], after.built, classes)
    method = after.restored
    if solves_its_head(method):
        method.solve_again()  # type: ignore[operator]
    assessment = assess(method, after.datamodule)[0]
    changed["assessment"] = assessment.state()
    checkpoint["state_dict"] = method.state_dict()
    history = history_of(checkpoint)
    last_left = max(task.index for task in after.datamodule.tasks if task.outputs)
    for index in {last_left, len(history) - 1}:
        history[index] |= {"accuracy": assessment.accuracy[: index + 1], "examples_kept": method.stored_examples()}
        history[index]["measurements"]["unscored_classes"] = assessment.unscored
    if fit.code.digests:
        checkpoint["user_code"] = {"digests": fit.code.digests} | answers_to_noise(method)
    return checkpoint, assessment.notes


def with_descriptions(checkpoint: Checkpoint, fit: LearnerFit) -> Checkpoint:
    """With the parts that repeat its classes and tasks made again."""
    stream = FolderStream(**fit.settings["data"])
    stream.restore(checkpoint[STREAM_KEY], torch.device("cpu"))
    recipe, provenance = checkpoint["recipe"] | {"layout": layout_of(stream)}, checkpoint["provenance"]
    return checkpoint | {"recipe": recipe, "provenance": provenance | stream.description()}


def _take_out(method: ClosedForm, fit: LearnerFit, removal: Removal, classes: ClassMap) -> bool:
    """Returns whether the sums are approximate afterwards."""
    assert fit.saved
    stream = fit.saved[STREAM_KEY]
    exact, unkept = sums_are_exact(method, stream), unkept_counts(method, stream)
    merged = [output for source in classes.sources if len(source) > 1 for output in source]
    # From scaled sums, more would be taken than an example left there. Its class's mean goes all the same.
    method.prepare_change(classes, fit.datamodule.sample, (removal.sample & exact).to(fit.device))
    return not method.keeps_classes_apart and (not exact or bool(unkept[merged].any()))


def _require_known_state(method: Method, checkpoint: Checkpoint) -> None:
    """An entry for each class that stayed where it was would from then on stand for another class."""
    if type(method).__module__.startswith("cllight."):
        return
    opaque = [
        f"self.{name}"
        for name, module in method.named_children()
        if isinstance(module, Memory)
        and type(module).reindex_classes is Memory.reindex_classes
        and not isinstance(module, TaskStatistics)
        and any(tensor.numel() for tensor in module.buffers(recurse=False))
    ]
    opaque += ["the attributes and modules that it set while learning"] * bool(checkpoint["own_state"])
    require(
        not opaque,
        f"{type(method).__name__} keeps state that may have an entry for each class, and does not say how to change "
        f"it: {', '.join(opaque)}. Make a new learner; to correct such a one, keep its state in a Memory that "
        "overrides reindex_classes",
    )
