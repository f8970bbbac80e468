"""Sweeps and includes give the rows that one would write out."""

import re
from pathlib import Path

import pytest
from support import ROOT

from cllight.errors import CllightError
from cllight.tables.spec import read_table

DIGITS = "benchmark: split_digits\n"


def rows_of(text, files=None):
    for name, content in ({"table.yaml": text} | (files or {})).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content, encoding="utf-8")
    return list(read_table("table.yaml").rows.values())


def test_the_manuals_sweep_and_include():
    page = (ROOT / "docs/tables.md").read_text(encoding="utf-8")
    _, sweep, including = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    written_out = """rows:
      er_20: {method: er, label: Replay of 20, series: Replay, x: 20, set: {model.memory_size: 20}}
      er_50: {method: er, label: Replay of 50, series: Replay, x: 50, set: {model.memory_size: 50}}
      er_200: {method: er, label: Replay of 200, series: Replay, x: 200, set: {model.memory_size: 200}}
      der20: {method: derpp, series: DER++, x: 20, set: {model.memory_size: 20}}
      der200:
        {method: derpp, label: DER++ in full, series: DER++, x: 200, set: {model.memory_size: 200},
         published: {acc: 90}}
    """
    assert rows_of(sweep) == rows_of(DIGITS + written_out)
    rows = rows_of(including, {"memory.yaml": sweep})
    assert [row.name for row in rows] == ["er_20", "er_50", "er_200", "finetune"]
    assert rows[1].set == {"model.epochs": 3, "model.lr": 0.003, "model.memory_size": 50}


@pytest.mark.parametrize(
    ("value", "text", "x"),
    [
        ("0.5", "0.5", 0.5),
        ("1e-3", "1e-3", 0.001),
        ("null", "null", None),
        ("true", "true", None),
        ("[8, 4]", "8-4", None),
    ],
)
def test_a_value_gives_the_name_label_and_x(value, text, x):
    rows = DIGITS + f"rows: {{er: {{label: Replay, sweep: {{model.a: [{value}]}}}}}}\n"
    (row,) = rows_of(rows + "x_label: a")
    assert (row.name, row.label, row.x) == (f"er_{text}", f"Replay, a = {text}", x)
    assert rows_of(rows)[0].x is None


def test_what_an_override_keeps_and_replaces():
    shared = """rows:
      er: {set: {a: 1, b: 1}, choose: {c: [1, 2], d: [1, 2]}, published: {acc: 1, acc_std: 1}}
      si: {set: {a: 1}, choose: {a: [1, 2]}}
    """
    changes = "rows: {si: {sweep: {a: [3]}}, er: {set: {b: 2, c: 2}, published: {acc: 2}}}"
    er, si = rows_of(DIGITS + "include: shared.yaml\n" + changes, {"shared.yaml": shared})
    assert (er.set, er.choose, er.published) == ({"a": 1, "b": 2, "c": 2}, {"d": [1, 2]}, {"acc": 2})
    assert (si.set, si.choose) == ({"a": 3}, {})


def test_published_figures_stay_with_their_benchmark():
    for name in ("ntk_modes", "ntk_shared_head"):
        include = f"include: configs/tables/{name}.yaml\n"
        assert all(row.published for row in rows_of(include))
        assert not any(row.published for row in rows_of(include + DIGITS))
    shared = "benchmark: split_mnist\nrows: {er: {sweep: {a: {1: {published: {acc: 1}}}}}}"
    assert not rows_of(DIGITS + "include: shared.yaml", {"shared.yaml": shared})[0].published


def test_paths_start_at_the_file_that_names_them():
    files = {
        "parts/first.yaml": "include: deeper/second.yaml\nbenchmark: data.yaml",
        "parts/deeper/second.yaml": "rows: {mine: {method: mine.yaml}}",
    }
    files |= dict.fromkeys(["data.yaml", "mine.yaml", "parts/data.yaml", "parts/deeper/mine.yaml"], "{}")
    (row,) = rows_of("include: [parts/first.yaml, parts/deeper/second.yaml]", files)
    assert Path(row.method).samefile("parts/deeper/mine.yaml") and Path(row.benchmark).samefile("parts/data.yaml")
    Path("parts/deeper/mine.yaml").unlink()
    with pytest.raises(CllightError, match=r"no file .*deeper.mine.yaml"):
        read_table("table.yaml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("include: gone.yaml", "table.yaml includes gone.yaml, and there is no file"),
        ("include: loop.yaml", "table.yaml includes loop.yaml includes table.yaml"),
        ("include: [one.yaml, other.yaml]", "two different rows named er; the second is in other.yaml"),
        ("include: typo.yaml", "row er of typo.yaml has an unknown key lable"),
        ("include: one.yaml\nwithout: si", "without names si"),
        ("rows:\n  er:\n  er:", "line 4 gives er a second time"),
        ("rows: {er_1: {method: er}, er: {sweep: {a: [1]}}}", "second row named er_1"),
        ("rows: {er: {sweep: {a: [1, 1]}}}", "second row named er_1"),
        ("rows: {er: {sweep: {a: []}}}", "one option and its values"),
        ("rows: {er: {sweep: {a: [1], b: [1]}}}", "one option and its values"),
        ("rows: {er: {sweep: {a: {1: {acc: 3}}}}}", "value 1 of row er of table.yaml has an unknown key acc"),
        ("rows: {er: {sweep: {a: {1: {sweep: {b: [1]}}}}}}", "cannot hold another"),
        ("rows: {er: {sweep: {model.a: [1]}, choose: {model.init_args.a: [2]}}}", "model.a in sweep and choose"),
        ("rows: {er: {sweep: {a: [1]}, set: {a: 2}}}", "a in sweep and set"),
        ("rows: {'er{value}': {sweep: {a: [1]}}}", "needs a method"),
    ],
)
def test_bad_files(text, cause):
    files = {
        "loop.yaml": "include: table.yaml",
        "one.yaml": "rows: {er: {label: One}}",
        "other.yaml": "rows: {er: {label: Other}}",
        "typo.yaml": "rows: {er: {lable: One}}",
    }
    with pytest.raises(CllightError, match=cause):
        rows_of(DIGITS + text, files)
