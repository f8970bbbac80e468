"""What the folders of both kinds of learner have in common."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cllight.data.own_output import BACKBONE_FILE
from cllight.errors import require
from cllight.runs.folder import RunFolder
from cllight.serving.database import keeps_features
from cllight.serving.graphs import SERVING_FILES, discard


@dataclass(frozen=True)
class Home(RunFolder):
    @property
    def backbone(self) -> Path:
        """The pretrained weights that no task changes, so that the learner works offline on any machine."""
        return self.path / BACKBONE_FILE

    @property
    def matrix_picture(self) -> Path:
        return self.path / "accuracy_matrix.png"

    @property
    def removed(self) -> Path:
        """Where the learner goes when its only task is taken back, since its images may be gone."""
        return self.path / "undo" / "removed-learner"

    def holds_learner(self) -> bool:
        return keeps_features(self.path) or self.checkpoint.exists()

    def require_vacant(self) -> None:
        """A new learner must not land among other files, as it would if RUN and FOLDER were swapped."""
        ours = (self.backbone.name, *SERVING_FILES, "undo")
        others = [path.name for path in self.path.glob("[!.]*") if path.name not in ours]
        require(not others, f"{self.path} holds no learner but is not empty; the command is cllight learn RUN FOLDER")

    def _move_aside(self, files: Iterable[Path]) -> None:
        """The learner's state is the last of ``files``, so that a kill leaves a whole learner in one place."""
        shutil.rmtree(self.removed, ignore_errors=True)
        self.removed.mkdir(parents=True)
        for path in filter(Path.exists, (self.backbone, *(self.path / name for name in SERVING_FILES))):
            shutil.copyfile(path, self.removed / path.name)
        for path in filter(Path.exists, files):
            os.replace(path, self.removed / path.name)
        self._remove_network()

    def _remove_network(self) -> None:
        self.backbone.unlink(missing_ok=True)
        for name in SERVING_FILES:
            discard(self.path, name)
