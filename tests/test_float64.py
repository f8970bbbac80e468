"""Every method gives in float64 what release 0.2.0's did. ``record_float64`` made the record."""

import json
import tarfile

import pytest
from record_float64 import INTERRUPTED, run_case
from support import ROOT

FOLDER = ROOT / "tests/released/float64"
RECORDED = json.loads((FOLDER / "results.json").read_text())


def assert_as_recorded(case, found):
    assert found["network"] == pytest.approx(RECORDED[case]["network"], rel=1e-6, abs=1e-7)
    assert found["matrix"] == RECORDED[case]["matrix"]


@pytest.mark.parametrize("case", RECORDED)
def test_a_method_gives_what_was_recorded(data, case):
    assert_as_recorded(case, run_case(data, case))


@pytest.mark.parametrize("case", INTERRUPTED)
def test_a_run_that_the_release_left_inside_a_task_ends_as_recorded(data, case):
    with tarfile.open(FOLDER / "interrupted.tar.xz") as archive:
        archive.extractall(filter="data")
    assert_as_recorded(case, run_case(data, case))
