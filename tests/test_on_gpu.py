"""``make gpu``'s script, on a CPU, with stand-ins for its checks and tables."""

import json
import runpy
from pathlib import Path

import pytest
from support import ROOT

from cllight.cli import main as cllight


@pytest.fixture
def script(tmp_path):
    names = runpy.run_path(str(ROOT / "benchmarks/on_gpu.py"))["main"].__globals__
    names.update(ROOT=tmp_path, CHECKS={"tests.txt": ["-c", "print('passed', file=open('count', 'a')); print('ok')"]})
    rows = "{finetune: , sgp: , lost: {method: finetune, set: {data.name: absent}}}"
    Path("grid.yaml").write_text(f"{{benchmark: split_digits, seeds: 2, set: {{model.epochs: 1}}, rows: {rows}}}")
    return names


def run(script, minutes):
    options = ["--tables", "grid.yaml", "--jobs=1", "--trainer.logger=false", "--trainer.accelerator=cpu"]
    with pytest.raises(SystemExit) as exit:
        script["main"](["--time-limit", minutes, *options])
    return exit.value.code


def test_it_resumes_and_repeats_nothing_that_is_recorded(script):
    cllight(["table", "grid.yaml", "--only=finetune", "--seed=0", "--logs=elsewhere", "--trainer.logger=false"])
    Path("docs/results").mkdir(parents=True)
    Path("elsewhere/tables/grid/table.json").rename("docs/results/grid.json")
    assert script["missing_rows"]("grid.yaml", 1, Path("logs"), tuned=False) == ["sgp", "finetune", "lost"]

    assert run(script, "0:00:09") == 75 and not Path("logs/tables").exists()
    assert "Cells failed in grid.yaml" in run(script, "10")
    rows = json.loads(Path("logs/tables/grid/table.json").read_text())["rows"]
    assert {name: list(row["cells"]) for name, row in rows.items()} == {"finetune": [], "sgp": ["0"], "lost": ["0"]}
    assert Path("count").read_text() == "passed\n" and Path("logs/gpu/tests.txt").read_text() == "ok\n"


def test_no_cell_runs_after_a_check_has_failed(script):
    script["CHECKS"]["steps.md"] = ["-c", "raise SystemExit(1)"]
    assert "so no cell was run" in run(script, "10")
    assert [path.name for path in Path("logs").rglob("*.*")] == ["tests.txt"]
