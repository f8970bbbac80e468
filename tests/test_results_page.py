"""The results pages, and the records that they are written from."""

import json
import runpy
from pathlib import Path

import pytest
from support import ROOT

from cllight.tables.record import read_record, write_record

UPDATE = runpy.run_path(str(ROOT / "docs/results/update.py"))
TABLE, ROW = "ntk_shared_head", "derpp"
FAILED = {"status": "failed", "reason": "no data"}


@pytest.fixture
def recorded():
    return read_record(ROOT / f"docs/results/{TABLE}.json")


def collected(recorded, **changes):
    """The record after adding a table in which only ``ROW`` was run."""
    write_record(Path(f"records/{TABLE}.json"), recorded)
    fresh = json.loads(json.dumps(recorded))
    for row in fresh["rows"].values():
        row.update(chosen={}, tuning=[], cells={})
    fresh["rows"][ROW] = recorded["rows"][ROW] | changes
    write_record(Path(f"logs/tables/{TABLE}/table.json"), fresh)
    UPDATE["collect"](Path("logs"), Path("records"))
    return read_record(Path(f"records/{TABLE}.json"))


@pytest.mark.parametrize("name", UPDATE["PAGES"])
def test_a_page_agrees_with_the_records(name, capsys):
    assert UPDATE["page"](name) == (ROOT / "docs" / name).read_text(encoding="utf-8"), "run `make results`"
    assert "WARNING" not in capsys.readouterr().err


def test_every_table_is_on_one_page():
    assert sorted(table for name in UPDATE["PAGES"] for table in UPDATE["tables_on"](name)) == UPDATE["TABLES"]


def test_a_page_names_the_cells_that_it_cannot_show(recorded, capsys):
    recorded["rows"][ROW]["signature"] = "old"
    write_record(Path(f"{TABLE}.json"), recorded)
    assert "not run" in UPDATE["section"](Path(f"{TABLE}.json"), TABLE)
    assert f"the cells of {ROW} were run with other settings" in capsys.readouterr().err


def test_new_cells_join_the_recorded_ones(recorded, capsys):
    cells = recorded["rows"][ROW]["cells"]
    new = cells["0"] | {"acc": 1.0}
    found = collected(recorded, cells={"0": new, "1": FAILED, "10": new})
    cells |= {"0": new, "10": new}
    assert found == recorded and list(found["rows"][ROW]["cells"]) == list(cells)
    assert not capsys.readouterr().err


def test_a_failure_replaces_only_a_failure(recorded):
    diverged, newer = {"status": "diverged", "reason": "the loss is nan"}, FAILED | {"reason": "no room"}
    recorded["rows"][ROW]["cells"] |= {"0": diverged, "1": FAILED}
    cells = collected(recorded, cells={"0": newer, "1": newer})["rows"][ROW]["cells"]
    assert cells == recorded["rows"][ROW]["cells"] | {"1": newer}


def test_failed_tuning_erases_nothing(recorded):
    assert collected(recorded, chosen={}, tuning=[], cells={"0": FAILED}) == recorded


def test_cells_under_other_chosen_values_are_not_mixed(recorded, capsys):
    new = {"1": recorded["rows"][ROW]["cells"]["1"]}
    assert collected(recorded, cells=new, chosen={"model.alpha": 123})["rows"][ROW]["cells"] == new
    assert f"the cells of {ROW} were run with other settings" in capsys.readouterr().err


def test_old_logs_cannot_replace_newer_records(recorded, capsys):
    assert collected(recorded, signature="old", cells={}) == recorded
    assert "is older than the table's settings" in capsys.readouterr().err


def test_an_outdated_row_is_named_as_it_goes(recorded, capsys):
    current, recorded["rows"][ROW]["signature"] = recorded["rows"][ROW]["signature"], "old"
    assert collected(recorded, signature=current, cells={})["rows"][ROW]["cells"] == {}
    assert f"the cells of {ROW} were run with other settings" in capsys.readouterr().err


@pytest.mark.parametrize("path", sorted(ROOT.glob("docs/results/*.json")), ids=lambda path: path.stem)
def test_the_records_describe_the_bundled_settings(path):
    current = UPDATE["is_current"](read_record(path), path.stem.removesuffix("-short"), path.stem.endswith("-short"))
    assert current, "run the changed rows of this table, then `make results`"
