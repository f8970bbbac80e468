"""One cell of a table, as a worker runs it."""

import gc
import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from cllight.errors import CllightError, DivergedError, require
from cllight.fitting.fit import Fit
from cllight.runs.results import read_results
from cllight.tables.grid import Job
from cllight.tables.record import Cell

TUNING_SHARE = 0.1


class CellFit(Fit):
    """A fit in a folder named by its settings, so that tables share their cells."""

    def __init__(self, job: Job, cells: Path, device: Sequence[str]) -> None:
        self.job, self.cells = job, cells
        super().__init__(["--trainer.enable_progress_bar=false", *device, *job.arguments])

    def before_instantiate_classes(self) -> None:
        data = self.config["data"]
        if self.job.tuning and not data["validation"]:
            data["validation"] = TUNING_SHARE
        super().before_instantiate_classes()

    def default_folder(self) -> Path:
        first, tasks = self.config["data"]["first_tasks"], self.config["data"]["tasks"]
        return self.cells / (self.identity.folder_name() + (f"-first-{first}" if first and first < tasks else ""))

    def results(self) -> Cell:
        require(self.trainer.world_size == 1, "a table gives each cell one device, and uses them all; see --jobs")
        with self.folder.locked(wait=True):
            if not self._finished():
                self.train()
            return read_results(self.folder.results)

    def _finished(self) -> bool:
        if not self.folder.results.exists():
            return False
        results = read_results(self.folder.results)
        if len(results["matrix"]) < self.datamodule.stop:
            return False
        self.require_same_configuration()  # a folder's name leaves out the defaults, and an upgrade may change one
        self.datamodule.require_fingerprint(results["data_fingerprint"])
        return True


def run_cell(cells: Path, threads: int, job: Job, slot: int) -> Cell:
    torch.set_num_threads(threads)
    logging.getLogger("cllight").setLevel(logging.ERROR)  # notes are in each cell's results.json
    gpus = torch.cuda.device_count()
    try:
        return CellFit(job, cells, [f"--trainer.devices=[{slot % gpus}]"] if gpus > 1 else []).results()
    except Exception as error:
        reason = " ".join(str(error).split())
        status = "diverged" if isinstance(error, DivergedError) else "failed"
        return {
            "status": status,
            "reason": reason if isinstance(error, CllightError) else f"{type(error).__name__}: {reason}",
        }
    finally:
        gc.collect()  # a trainer is a reference cycle that holds a whole data set
