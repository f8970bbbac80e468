"""One more task for a learner whose state is a checkpoint."""

from torch import Tensor

from cllight.errors import require
from cllight.learner import learner_graph
from cllight.learner.corrections import RELABEL_REFUSAL
from cllight.learner.kinds import has_adapter
from cllight.learner.learner_fit import LearnerFit
from cllight.learner.lessons import Lesson, Request, ShowClasses, TaskScore
from cllight.learner.scores import tell
from cllight.learner.workshop import train_task
from cllight.networks import Backbone
from cllight.runs.checkpoint import AtomicCheckpointIO
from cllight.text import counted

HOLDS_PHOTOS = (
    "this learner keeps {} as small images, never trained on, to score and calibrate itself; "
    "a learner given --data.held_out 0 from its first call keeps none"
)


def teach_checkpoint(
    fit: LearnerFit, version: tuple[int, int] | None, request: Request, show_classes: ShowClasses
) -> Lesson:
    """``version`` is the learner's when ``fit`` read it."""
    require(not request.relabel, RELABEL_REFUSAL)
    learner, saved, run = fit.learner, fit.saved, fit.learner.path
    writes = fit.trainer.is_global_zero
    with fit.holding(learner):
        require(learner.version() == version, f"another process has just changed {run}; run the command again")
        if not saved:
            learner.require_vacant()
        elif writes:
            learner.mend_reports(saved)
        if saved:
            fit.tell_what_stays_kept(sum(fit.datamodule.examples_by_task()))
        if not fit.read(request.source, request.name, request.skip_problems, request.columns):
            unchanged = fit.assessment()
            tell(fit.trainer, *unchanged.notes, f"{request.source} holds no new training image, so nothing has changed")
            return _lesson(fit, unchanged.accuracy)
        if writes and show_classes:
            show_classes(fit.datamodule.class_counts)
        published = _published_weights(fit) if writes and not saved else None
        train_task(fit)
        if published:
            AtomicCheckpointIO().save_checkpoint({"weights": published}, learner.backbone)
        if writes:
            learner.commit(fit.folder, len(fit.datamodule.tasks), len(fit.datamodule.events))
            _after_adapting(fit)
        fit.trainer.strategy.barrier()  # or another rank's next call could read the learner as it was
    return _lesson(fit, fit.model.history[-1]["measurements"]["accuracy_before"])


def _published_weights(fit: LearnerFit) -> dict[str, Tensor] | None:
    """Those that stay out of the checkpoint. They are copied, since a method may merge its adapter into them."""
    body = fit.model.body
    if not (isinstance(body, Backbone) and body.keeps_published_weights):
        return None
    weights = body.pretrained.state_dict()
    return weights if body.frozen else {name: tensor.clone() for name, tensor in weights.items()}


def _after_adapting(fit: LearnerFit) -> None:
    if has_adapter(fit.model):
        if not fit.saved and (held := sum(fit.datamodule.examples_by_task())):
            tell(fit.trainer, HOLDS_PHOTOS.format(counted(held, "photo")))
        learner_graph.keep_adapted_ready(fit.learner.path)


def _lesson(fit: LearnerFit, before: list[float | None]) -> Lesson:
    assessment = fit.assessment()
    rows = zip(fit.datamodule.tasks, before, assessment.accuracy, assessment.left_out, strict=True)
    scores = [TaskScore(task.name, old, new, names) for task, old, new, names in rows if task.outputs]
    return Lesson(scores, assessment.confidence.examples if assessment.confidence else 0)
