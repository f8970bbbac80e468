"""The manual's examples, run as they are written, and every bundled configuration."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from support import BENCHMARKS, METHODS, ROOT, SMALL_BACKBONE, SMALL_VIT, blobs, picture, results, write_classes

from cllight.cli import main
from cllight.runs.fit import Fit
from cllight.tables.cells import run_cell
from cllight.tables.grid import Job
from cllight.tables.spec import read_table

TABLES = sorted(path.stem for path in (ROOT / "configs/tables").glob("*.yaml"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def commands(page):
    return [
        shlex.split(line, comments=True)
        for block in blocks(page, "sh")
        for line in block.replace("\\\n", "").splitlines()
    ]


def only_run():
    (run,) = Path("logs").iterdir()
    found = results(run)
    shutil.rmtree("logs")
    return found


def test_a_new_method_and_a_new_network(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    steady, nearest, _, wide = blocks("extending.md", "python")
    for name, source in {"steady": steady, "nearest": nearest, "wide": wide}.items():
        assert len(source.splitlines()) <= 50
        Path(f"{name}.py").write_text(source)
    for command, stored in zip(commands("extending.md"), (120, 200, 0), strict=True):
        main(command[1:])
        found = only_run()
        assert found["acc"] > 80 and found["stored_examples"] == stored


def test_the_script_gives_what_the_command_gives():
    names = {}
    exec(blocks("extending.md", "python")[2], names)
    main(["fit", "-c", "configs/benchmarks/split_digits.yaml", "-c", "configs/methods/er.yaml", "--model.write=during"])
    assert names["method"].results()["matrix"] == only_run()["matrix"]


def test_the_predictor_page():
    names = {}
    for block in blocks("predictor.md", "python"):
        exec(block, names)
    assert names["agreement"](names["predicted"], names["realised"])["centred_cosine"] > 0.9
    assert [drift.shape for drift in names["after_each"]] == [(10, 3)] * 2
    main(commands("predictor.md")[0][1:])
    assert only_run()["tasks"][1]["prediction"]["network_trial"]["cosine"] > 0.9


def test_the_recipes_example():
    main(commands("recipes.md")[0][1:])
    assert only_run()["acc"] > 80


@pytest.mark.parametrize("page", ["running.md", "methods.md"])
def test_a_pages_first_example_prints_the_figures_that_it_shows(page, capsys):
    main([*commands(page)[0][1:], "--model.epochs=1", "--trainer.logger=false"])
    printed, shown = (
        re.findall(r"(\w+) -?\d+\.\d\d", text) for text in (capsys.readouterr().out, blocks(page, "text")[0])
    )
    assert printed == shown and "ACC" in shown


def test_the_table_examples(capsys):
    def without_figures(text):
        return re.sub(r"[\d.\s-]+", "", text)

    first, columns, several, *_ = blocks("tables.md", "yaml")
    Path("replay.yaml").write_text(first)
    main(commands("tables.md")[0][1:])
    assert without_figures(capsys.readouterr().out) == without_figures(blocks("tables.md", "text")[0])
    Path("several.yaml").write_text(several + columns)
    main(["table", "several.yaml", "--only", "finetune", "--seeds", "1"])
    assert "| A head for each task: State ↓ |" in capsys.readouterr().out


def test_the_learner_walk_through(capsys):
    for folder, classes in {"fruit": ["banana", "kiwi"], "veg": ["carrot", "cucumber"]}.items():
        write_classes(folder, classes)
    Path("basket").mkdir()
    picture("carrot", 99, (60, 45)).save("basket/1.png")
    for index, (program, *words) in enumerate(commands("learner.md")):
        if program == "cllight":
            main(words + SMALL_BACKBONE * (index == 0))
        else:
            subprocess.run([program, *words], check=True)
    printed = capsys.readouterr().out
    assert "basket/1.png,carrot," in printed and "took back rename (cucumber to gherkin)" in printed
    assert "forgot 14 photos: kiwi (14)" in printed
    assert re.search(r"fruit +100.0% +100.0%\nveg +0.0% +100.0%", printed)


def test_the_page_on_learners_that_train(capsys):
    write_classes("pets", ["cat", "rabbit"], 6)
    write_classes("farm", ["cattle", "hen"], 6)
    for _, *words in commands("trained-learners.md"):
        main(words)
    assert "no longer knows rabbit" in capsys.readouterr().out and results("animals")["classes"] == [
        "cat",
        "cow",
        "hen",
    ]


def test_the_forecast_page(capsys, caplog):
    for folder, classes in {"pets": ["hamster", "rabbit"], "farm": ["cattle"]}.items():
        write_classes(folder, classes, 4)
    for _, *words in commands("forecasts.md"):
        main([*words, "--trainer.logger=false"])
    assert "The rehearsal is kept" in " ".join(capsys.readouterr().out.split()) and "going on from" in caplog.text


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_and_names():
    for page in (*ROOT.glob("*.md"), ROOT / "benchmarks/README.md", *(ROOT / "docs").glob("*.md")):
        for name, anchor in re.findall(r'(?:\]\(|src=")(?!http)([^)#"]*)#?([^)"]*)', page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {name}#{anchor}"
    assert all(f"`{name}`" in (ROOT / "docs/methods.md").read_text() for name in METHODS)
    assert all(f"`{name}`" in (ROOT / "docs/running.md").read_text() for name in BENCHMARKS)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    root = tmp_path_factory.mktemp("stand-ins")
    sets = {
        "mnist": (10, (28, 28)),
        "cifar10": (10, (8, 8, 3)),
        "cifar100": (100, (19, 19, 3)),
        "gtsrb_signs": (43, (8, 8, 3)),
        "miniimagenet": (100, (17, 17, 3)),
    }
    for name, (classes, shape) in (sets | {"fashion_mnist": sets["mnist"]}).items():
        np.savez(root / f"{name}.npz", **blobs(classes, 26 if classes == 10 else 2, 1, shape))
    for domain in ("art_painting", "cartoon", "photo", "sketch"):
        write_classes(root / "PACS" / domain, ["dog", "horse"], 6)
    write_classes(root / "imagenet_r", [f"n{label:02}" for label in range(20)], 4)
    return root


def test_the_makefile_reaches_every_table():
    targets = re.findall(
        r"^((?:ntk|lss|adapters)-[\w-]+|adapters|demo|streams|best-replay):",
        (ROOT / "Makefile").read_text(),
        re.MULTILINE,
    )
    dry_run = ["make", "--dry-run", "--old-file=.venv/.installed", "-C", ROOT]
    printed = subprocess.check_output([*dry_run, *targets], text=True)
    printed += subprocess.check_output(
        [*dry_run, "ON=cifar10", "best-replay", *(name for name in targets if "ntk" in name)], text=True
    )
    printed += subprocess.check_output([*dry_run, "ON=online", "best-replay"], text=True)
    assert sorted(set(re.findall(r"configs/tables/(\w+)\.yaml", printed))) == TABLES


@pytest.mark.parametrize("name", TABLES)
def test_every_table_has_valid_rows_and_runs(stand_ins, name):
    """Every row's options are parsed; the last row trains, at a tiny size."""
    *others, last = read_table(f"configs/tables/{name}.yaml").rows.values()
    for row in {(row.method, *row.set, *row.choose): row for row in others}.values():
        assert Fit(row.arguments(row.candidates()[-1])).model
    tiny = [f"--data.root={stand_ins}", "--data.first_tasks=2", "--model.epochs=1", "--trainer.logger=false"]
    tiny += ["--trainer.enable_checkpointing=false", "--trainer.accelerator=cpu"]
    if "frozen" in last.benchmark or name.startswith("streams"):
        tiny += [*SMALL_BACKBONE, *["--model.width=64"] * ("ranpac" in last.method)]
    if name in ("adapters_signs", "adapters_cifar100"):
        tiny += [*SMALL_VIT, "--data.image_size=8"]
    elif name.startswith("adapters"):
        tiny += [*SMALL_BACKBONE, "--model.network.name=test_vit", *["--model.width=64"] * ("ranpac" in last.method)]
    if "AlexNet" in yaml.safe_load((ROOT / last.benchmark).read_text())["model"]["init_args"]["network"]["class_path"]:
        tiny.append("--model.fisher_examples=2")
    cell = run_cell(Path("cells"), 1, Job([*last.arguments(last.candidates()[0]), *tiny], False), 0)
    assert len(cell.get("matrix", ())) == 2, cell
