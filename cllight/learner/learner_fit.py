"""``Fit`` for a learner: its saved options and state, with any new options on top."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from cllight.data.folder_stream import FolderStream
from cllight.data.images import Framing
from cllight.data.listing import Columns
from cllight.data.photo_cache import PhotoCache
from cllight.engine.checkpoints import progress_of
from cllight.errors import require
from cllight.learner.advice import KEEP_THE_IMAGES, NOTHING_CHANGED
from cllight.learner.assessment import Assessment, stored_assessment
from cllight.learner.guarded import EDITED
from cllight.learner.kinds import leaves_one_out
from cllight.learner.scores import tell
from cllight.learner.store import Checkpoint, LearnerFolder
from cllight.methods import Method, WhitenedMeans
from cllight.methods.answers import find_task
from cllight.methods.loading import STREAM_KEY, restore_body
from cllight.methods.same_answers import recorded_answers, require_same_answers
from cllight.networks import Backbone
from cllight.runs.code import differing, files_of
from cllight.runs.code_edits import unless_edited
from cllight.runs.fit import Command, Fit
from cllight.runs.identity import Identity
from cllight.text import counted

DEFAULT_BACKBONE, DEFAULT_SIDE = "vit_small_patch14_dinov2.lvd142m", 224  # its own 518 pixels are five times the work
LEARN = Command("learn", "cllight.methods.WhitenedMeans", FolderStream)
STILL_KEPT = (
    "--data.held_out 0 applies only to new photos: this learner still keeps {} from earlier calls, {}. To be rid of "
    "those, run cllight forget --class on their classes and teach them again with that option, or make a new learner"
)

# What may differ from one task to the next. Anything else would change the meaning of the saved state.
PER_TASK = {
    *(
        f"model.{name}"
        for name in ("epochs", "lr", "schedule", "patience", "lr_divisor", "min_lr", "optimizer", "momentum")
    ),
    *(f"model.{name}" for name in ("weight_decay", "clip_norm", "drift_penalty", "strength", "mu", "alpha", "beta")),
    *(f"model.{name}" for name in ("soft_weight", "temperature", "regularisation", "threshold", "threshold_growth")),
    *(f"model.{name}" for name in ("milestones", "warmup_epochs", "replay_batch_size", "label_smoothing")),
    *(f"model.{name}" for name in ("sam_radius", "share_radius", "mixup_weight", "mixup_alpha")),
    *(f"data.{name}" for name in ("crop_scale", "colour_jitter", "mixup", "views")),
    *(f"data.{name}" for name in ("held_out", "validation", "batch_size", "crop_padding", "flip")),
}


class LearnerFit(Fit):
    datamodule: FolderStream
    model: Method

    def __init__(
        self,
        learner: LearnerFolder,
        saved: Checkpoint | None,
        options: Sequence[str],
        workshop: Path,
        config: str | None = None,
    ) -> None:
        """A learner that keeps features has no checkpoint, and gives its ``config`` alone."""
        self.saved_config = config = saved["config"] if saved else config
        self.learner, self.saved, self.options, self.workshop = learner, saved, options, workshop
        base = "configs/learner.yaml"
        if config:
            base = yaml.safe_dump(yaml.safe_load(config), default_flow_style=True, width=10**6).strip()
        super().__init__(["-c", base, *options], LEARN)
        trainer = self.config["trainer"]
        require(not trainer["default_root_dir"], "a learner lives in RUN, so --trainer.default_root_dir cannot be set")
        require(
            not self.model.diagnostics and not self.model.model_settings.batch_statistics,
            "diagnostics and batch_statistics are for benchmarks",
        )
        self.device, body = self.trainer.strategy.root_device, self.model.body
        if isinstance(body, Backbone):
            body.takes_photos = True
        self.datamodule.leaves_one_out = leaves_one_out(self.model)
        self.frozen = body if isinstance(body, Backbone) and body.frozen else None
        changes = self.identity.changes_from(Identity.of(yaml.safe_load(config), FolderStream)) if config else []
        self.changed_options = {change.partition(" ")[0]: change for change in changes}
        fixed = [change for option, change in self.changed_options.items() if option not in PER_TASK]
        require(not fixed, f"a learner keeps the method and network it began with, but {'; '.join(fixed[:3])}")
        if saved:
            self.datamodule.restore(saved[STREAM_KEY], self.device)
            restore_body(body, saved, learner.path)

    def before_instantiate_classes(self) -> None:
        super().before_instantiate_classes()
        network = self.config["model"]["init_args"].get("network")
        if not self.saved_config and network and network["class_path"].endswith(".Backbone"):
            chosen = network["init_args"]
            has_size = chosen["image_size"] is not None or "img_size" in (chosen["options"] or {})
            if chosen["name"] == DEFAULT_BACKBONE and not has_size:
                chosen["image_size"] = DEFAULT_SIDE

    @property
    def keeps_features(self) -> bool:
        """Whether this is the default learner, whose state is a store of features and no checkpoint."""
        is_default = type(self.model) is WhitenedMeans and self.frozen and self.datamodule.scenario == "class"
        return bool(is_default) and not self.saved

    @property
    def framing(self) -> Framing | None:
        """How the backbone frames a photo, if not by its centre square."""
        return self.model.body.pretrained.framing if isinstance(self.model.body, Backbone) else None

    def default_folder(self) -> Path:
        return self.workshop

    def how_to_go_on(self) -> str:
        return KEEP_THE_IMAGES if self.workshop == self.learner.workshop else NOTHING_CHANGED

    def dump(self) -> str:
        return yaml.safe_dump(_portable(yaml.safe_load(super().dump())), sort_keys=False, allow_unicode=True)

    def read(self, source: Path, name: str | None, skip_problems: bool, columns: Columns | None) -> bool:
        """Make ``source`` the next task. False if it holds nothing new."""
        if self.edited_files:
            # Restoring refuses an edit that changes the answers. It fixes the classes, so a copy has to do it.
            _ = LearnerFit(self.learner, self.saved, self.options, self.workshop).restored
        stream, body = self.datamodule, self.model.body
        if isinstance(body, Backbone) and not self.saved:
            stream.side = body.pretrained.resized
        self.model.accept(stream)
        self.start_ranks()  # they share the backbone's work through its cache
        if self.frozen:
            stream.use_features(self.frozen)
        cache = PhotoCache(self.frozen.pretrained) if self.frozen else None
        is_new = stream.add_folder(
            source,
            name,
            cache,
            self.device,
            skip_problems,
            columns=columns,
            run=self.learner.path,
            framing=self.framing,
        )
        tell(self.trainer, *stream.notes)
        return is_new

    def tell_what_stays_kept(self, photos: int) -> None:
        """In the call that turns to ``--data.held_out 0``, which might be taken to reach back."""
        if photos and not self.datamodule.held_out and "data.held_out" in self.changed_options:
            form = "as features" if self.frozen else "as small images"
            tell(self.trainer, STILL_KEPT.format(counted(photos, "photo"), form))

    @property
    def edited_files(self) -> str:
        """Empty if there are none, or if the learner is from before code was recorded."""
        recorded = self.saved and self.saved.get("user_code")
        return files_of(differing(recorded["digests"], self.code.digests)) if recorded else ""

    @cached_property
    def built(self) -> Method:
        """For the saved classes, but without the saved state."""
        assert self.saved
        self.model.cursor.seed = progress_of(self.saved)["cursor"]["seed"]
        self.model.attach(self.datamodule, self.trainer.precision)
        return self.model

    @cached_property
    def restored(self) -> Method:
        """The saved method, ready to predict."""
        assert self.saved
        refusal = self.edited_files and EDITED.format(self.edited_files)
        method = self.built
        with unless_edited(refusal):
            method.restore(self.saved, self.device)
        if self.edited_files:
            require_same_answers(self.model, recorded_answers(self.saved), refusal)
        return self.model.requires_grad_(False)

    def assessment(self) -> Assessment:
        return stored_assessment(self.datamodule, lambda: self.restored)

    def confidence_scale(self, task: int | None) -> float | None:
        """The factor on the logits that calibrates their softmax. None, with a warning, where nothing can."""
        assessment = self.assessment()
        confidence = assessment.confidence if task is None else assessment.task_confidence[task]
        assert confidence, "task_index requires a task of such a learner"
        if confidence.scale is None:
            tell(self.trainer, f"this learner gives no confidence, because {confidence.why_none}")
        return confidence.scale

    def task_index(self, name: str | int | None) -> int | None:
        """None stands for all classes at once."""
        return find_task(self.datamodule, len(self.datamodule.tasks), name, "learner")


def _portable(config: dict[str, Any]) -> dict[str, Any]:
    """Without the hardware and logging options, which belong to one call on one machine."""
    return config | {"trainer": {"precision": config["trainer"].get("precision")}}


def open_learner(run: str | Path, options: Sequence[str] = ()) -> LearnerFit:
    learner = LearnerFolder(Path(run))
    return LearnerFit(learner, learner.load(), options, learner.workshop)
