"""TensorBoard events in the run folder."""

from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.utilities import rank_zero_only

from cllight.internals import add_summary, writer_options


class RunLogger(TensorBoardLogger):
    """Writes nothing until training is sure to start, so that a refused or finished run is left as it was."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, name="", version="", default_hp_metric=False)

    def start(self, step: int) -> None:
        """Also hides what a killed run logged after ``step``, its last checkpoint."""
        writer_options(self)["purge_step"] = step + 1

    @property
    def experiment(self) -> Any:
        return super().experiment if "purge_step" in writer_options(self) else DummyLogger().experiment

    def save(self) -> None:
        """config.yaml takes the place of hparams.yaml."""


@rank_zero_only
def show_picture(logger: TensorBoardLogger, name: str, png: bytes, step: int) -> None:
    """Hand TensorBoard a finished PNG; ``add_figure`` would draw and encode it again."""
    from tensorboard.compat.proto.summary_pb2 import Summary

    summary = Summary(value=[Summary.Value(tag=name, image=Summary.Image(encoded_image_string=png))])
    add_summary(logger.experiment, summary, step)
