"""What a user types, and what they are told."""

import json
import zipfile

import numpy as np
import pytest
import torch
import yaml
from support import arguments, assert_same_run, blobs, files_in, fit, refusal, results
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cllight.cli import main
from cllight.errors import CllightError, DivergedError
from cllight.runs.folder import RunFolder

DIGITS = ["fit", "-c", "configs/benchmarks/split_digits.yaml", "--model.epochs=1", "--trainer.accelerator=cpu"]
SPECTRAL = ["-c", "configs/methods/spectral.yaml"]


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["--model.epoch=3"], "unknown option epoch for cllight.methods.Finetune; did you mean epochs?"),
        (["--data.batchsize", "3"], "unknown option --data.batchsize; did you mean batch_size?"),
        (["-c", '{"data": {"taks": 3}}'], "taks"),
        (["--model.epochs=many"], "model.epochs: Expected a whole number. Got value: many"),
        (["--model.mixup=0.2"], "Finetune; did you mean --data.mixup?"),
        (["--data.label_smoothing=0.1"], "did you mean --model.label_smoothing?"),
        (["--model.memory_size=20"], "Finetune; only other methods have it"),
        (["--model=cllight.methods.ER", "--model.buffer_size=20"], "did you mean memory_size?"),
        (["--model.network=ResNet18", "--model.network.widht=20"], "did you mean width?"),
        (["--model=icarl"], "give -c configs/methods/icarl.yaml"),
        (["--method", "icarl"], "unknown option --method; for icarl, give -c configs/methods/icarl.yaml"),
        (["--backbone=nothing"], "give -c configs/backbones/NAME.yaml"),
        (["-c", "icarl"], "for icarl, give -c configs/methods/icarl.yaml"),
        (["-c", "configs/methods/er-ace.yaml"], "did you mean configs/methods/er_ace.yaml?"),
        (["--data.order_seed=random"], "Expected a whole number, or run"),
        (["--data.mask_unseen=true"], "Expected never, testing or always"),
        (["--data.task_sizes=6,2,2"], "Expected a list in square brackets"),
        (["--model.milestones=60"], "Expected a list in square brackets"),
        (["--data.blurry_images=0.1"], "no effect without --data.blurry_classes"),
        (["--model.epochs=0"], "epochs must be above 0"),
        (["--model.lr=.nan"], "lr must be above 0"),
        (["--model.optimizer=lion"], "lion"),
        (["--model.network=nowhere.Net"], "nowhere"),
        (["--model.network=cllight.networks.AlexNet"], "at least 19×19"),
        (["--model.network=support.Tiny"], "cannot take inputs of shape (1, 8, 8)"),
        (["--model.network=Timm", "--model.network.name=no_such_model"], "no_such_model"),
        (["--model.schedule=plateau"], "--data.validation"),
        ([*SPECTRAL, "--model.k=501"], "k is 501, but the kernel has only 50 probes × 10 outputs = 500 modes"),
        (["-c", "configs/methods/trgp.yaml"], "--data.scenario task"),
        (["-c", "configs/methods/nothing.yaml"], "no configuration file configs/methods/nothing.yaml"),
        (["--data.tasks=11"], "only 10 classes"),
        (["--data.validation=1"], "data.validation"),
        (["--data.mean=[0,0,0]"], "1 channels"),
        (["--data.name=miniimagenet"], "miniimagenet.npz"),
        (["--trainer.max_steps=5"], "--model.epochs"),
        (["--trainer.max_epochs=5"], "--model.epochs"),
        (["--trainer.gradient_clip_val=1"], "--model.clip_norm"),
        (["--trainer.precision=16-mixed"], "bf16-mixed"),
        (["--trainer.accelerator=abacus"], "abacus"),
        (["--trainer.devices=2", "--trainer.strategy=fsdp"], "ddp"),
    ],
)
def test_a_bad_setting_gets_one_line_and_leaves_nothing_behind(tmp_path, extra, cause):
    assert cause in refusal([*DIGITS, *extra])
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_help_and_unknown_commands(capsys):
    main([])
    assert "table" in capsys.readouterr().out
    assert "unknown command fot" in refusal(["fot"])


def test_a_run_folder(tmp_path, capsys):
    main([*DIGITS, *SPECTRAL])
    (run,) = (tmp_path / "logs").iterdir()
    found = results(run)
    assert f"ACC {found['acc']:.2f}" in capsys.readouterr().out
    assert [len(row) for row in found["matrix"]] == [1, 2, 3, 4, 5]
    assert found["acc"] == pytest.approx(np.mean(found["matrix"][-1]))
    assert (
        found["bwt"]
        == -found["forgetting"]
        == pytest.approx(np.mean([found["matrix"][-1][i] - found["matrix"][i][i] for i in range(4)]))
    )
    assert (found["format"], found["stored_examples"], found["device"]["type"]) == (1, 200, "cpu")
    assert found["state_bytes"] > 250 * 64 and found["peak_memory_bytes"] > 10**8
    assert [(task["name"], task["epochs"], task["steps"]) for task in found["tasks"]][:2] == [
        ("0, 1", 1, 9),
        ("2, 3", 1, 9),
    ]
    assert torch.load(run / "last.ckpt", weights_only=True)["cllight_format"] == 4

    events = EventAccumulator(str(run)).Reload()
    assert set(events.Tags()["images"]) == {"accuracy_matrix", "eigenvalues"}
    assert {"loss/task", "loss/spectral", "summary/acc"} <= set(events.Tags()["scalars"])
    assert [event.value for event in events.Scalars("accuracy/task 01")] == pytest.approx(
        [row[0] for row in found["matrix"]]
    )
    assert "_hparams_/session_start_info" in events.PluginTagToContent("hparams")

    main(["fit", "-c", str(run / "config.yaml"), "--trainer.default_root_dir=again"])
    assert_same_run(run, "again")


def test_the_default_folder_follows_the_settings_that_matter(tmp_path):
    for extra in (
        [],
        ["--data.root=elsewhere", "--trainer.logger=false", "--model.momentum=0"],
        ["--seed_everything=1"],
    ):
        main([*DIGITS, "--data.first_tasks=1", *extra])
    assert len(list((tmp_path / "logs").iterdir())) == 2


def test_files_combine_in_either_order(capsys):
    printed = []
    for files in (DIGITS[1:3] + SPECTRAL, SPECTRAL + DIGITS[1:3]):
        with pytest.raises(SystemExit):
            main(["fit", *files, "--print_config"])
        printed.append(yaml.safe_load(capsys.readouterr().out))
    assert printed[0] == printed[1]
    assert (printed[0]["model"]["class_path"], printed[0]["model"]["init_args"]["epochs"]) == (
        "cllight.methods.Spectral",
        15,
    )


def test_a_trial_run_writes_nothing(tmp_path):
    main([*DIGITS, "--trainer.fast_dev_run=true"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("method", "extra", "cause"),
    [
        ("finetune", ["--model.lr", 0.1], "model.lr was 0.05 and is now 0.1"),
        ("finetune", ["--seed_everything", 3], "seed_everything was 0"),
        ("finetune", ["--data.order_seed", 3], "data.order_seed was None"),
        ("finetune", ["--trainer.precision", "64-true"], "trainer.precision"),
        ("ewc", [], "(model was cllight.methods.Finetune and is now cllight.methods.EWC)"),
    ],
)
def test_a_changed_configuration_is_refused(data, tmp_path, method, extra, cause):
    fit(data, "run", "finetune", "--data.first_tasks", 1)
    before = files_in(tmp_path / "run")
    assert cause in refusal(["fit", *arguments(data, "run", method, *extra)])
    assert files_in(tmp_path / "run") == before


def test_a_foreign_config_file_is_not_overwritten(data, tmp_path):
    (tmp_path / "config.yaml").write_text("mine: true")
    assert "config.yaml" in refusal(["fit", *arguments(data, ".")])
    assert (tmp_path / "config.yaml").read_text() == "mine: true"


def test_data_may_move_but_not_change(data, tmp_path):
    fit(data, "run", "finetune", "--data.first_tasks", 1)
    np.savez(tmp_path / "blobs.npz", **blobs(seed=1))
    assert "not the one this run began with" in refusal(["fit", *arguments(tmp_path, "run")])
    np.savez_compressed(tmp_path / "blobs.npz", **blobs())
    assert len(fit(tmp_path, "run").history) == 3


def flip_a_weight(path):
    with zipfile.ZipFile(path) as archive:
        largest = max(archive.infolist(), key=lambda entry: entry.file_size * ("/data/" in entry.filename))
    content = bytearray(path.read_bytes())
    content[largest.header_offset + largest.file_size // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "is damaged"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (flip_a_weight, "is damaged"),
        (lambda path: torch.save({"weights": 1}, path), "not a cllight checkpoint"),
        (lambda path: torch.save({"cllight_format": 99}, path), "newer cllight"),
        (lambda path: torch.save({"cllight_format": 1, "code": json.JSONDecoder}, path), "is damaged"),
    ],
)
def test_a_damaged_checkpoint_is_named_and_kept(data, tmp_path, damage, cause):
    fit(data, "run", "finetune", "--data.first_tasks", 1)
    damage(tmp_path / "run/last.ckpt")
    before = files_in(tmp_path / "run")
    assert cause in refusal(["fit", *arguments(data, "run")])
    assert files_in(tmp_path / "run") == before


def test_two_processes_cannot_write_one_run(data, tmp_path):
    with RunFolder(tmp_path / "run").locked(), pytest.raises(CllightError, match="another process"):
        fit(data, "run")


def test_divergence_stops_the_run_and_keeps_the_last_checkpoint(data):
    with pytest.raises(DivergedError, match=r"task 2.*Lower --model\.mu"):
        fit(data, "run", "spectral", "--model.mu", 1e30, "--model.clip_norm", "null")
    state = torch.load("run/last.ckpt", weights_only=True)["state_dict"]
    assert all(value.isfinite().all() for value in state.values() if isinstance(value, torch.Tensor))
    assert len(results("run")["matrix"]) == 1
