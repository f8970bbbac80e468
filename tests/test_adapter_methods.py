"""Every method for a pretrained backbone, and the general ones on its adapters, on a tiny ViT."""

import re
import shlex
from pathlib import Path

import pytest
import torch
from support import (
    ADAPTER_METHODS,
    QUIET,
    ROOT,
    SMALL_BACKBONE,
    SMALL_VIT,
    Interrupted,
    arguments,
    assert_same_run,
    fit,
    refusal,
    results,
    tensors,
)

from cllight.errors import CllightError
from cllight.methods import Method
from cllight.runs import saving
from cllight.runs.fit import Fit

BACKBONE = {"network": "cllight.networks.Backbone", "scenario": "class"}
TWO_TASKS = [*SMALL_VIT, "--data.first_tasks=2"]
LORA = ["--model.network.adapter=LoRA", "--model.network.adapter.blocks=2", "--model.network.adapter.rank=6"]


@pytest.mark.parametrize("method", ADAPTER_METHODS)
def test_it_resumes_exactly_and_reloads_with_answers_that_ignore_their_batch(data, method, monkeypatch):
    monkeypatch.setattr(saving, "WORK_PER_SAVE", 0)
    options = (*TWO_TASKS, "--model.epochs=2")
    trained = fit(data, "whole", method, *options, **BACKBONE)
    for _ in range(2):  # inside the first task, and then after it
        with pytest.raises(Interrupted):
            fit(data, "pieces", method, *options, "--trainer.callbacks=support.InterruptAfterEachSave", **BACKBONE)
    fit(data, "pieces", method, *options, **BACKBONE)
    assert_same_run("whole", "pieces")
    assert method == "slca" or not any(".trained." in name for name in tensors("whole"))

    loaded, batch = Method.load_from_checkpoint("whole/last.ckpt"), trained.stream.tasks[1].test[:6]
    with torch.no_grad(), trained.inference(1), loaded.inference(1):
        together = trained.checked_test_logits(batch)
        alone = torch.cat([loaded.checked_test_logits(batch.take(slice(row, row + 1))) for row in range(6)])
    assert together[:, 4:].max() < together[:, :4].max(1).values.min() - 1e3  # the third task's classes cannot win
    torch.testing.assert_close(alone, together, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("method", ADAPTER_METHODS)
def test_a_network_that_is_not_pretrained_is_refused(data, method):
    with pytest.raises(CllightError, match="backbone"):
        fit(data, "run", method)


def test_the_local_loss_ignores_other_classes_and_decay_leaves_their_rows(data):
    local = ("--model=cllight.methods.adapters.base.AdapterMethod", "--model.weight_decay=0.1", *SMALL_VIT, *LORA)
    first = fit(data, "run", "finetune", *local, "--data.first_tasks=1", **BACKBONE).net.head.weight
    method = fit(data, "run", "finetune", *local, "--data.first_tasks=2", **BACKBONE)
    assert (method.net.head.weight != first).any(1).tolist() == [False, False, True, True, False, False]
    logits, labels = torch.randn(4, 6, dtype=torch.float64), torch.tensor([2, 3, 3, 2])
    with method.inference(1):
        expected = logits[:, 2:4].logsumexp(1) - logits[range(4), labels]
        torch.testing.assert_close(method.task_loss(logits, labels), expected.mean())
    with pytest.raises(CllightError, match="task 1 has only one"):
        fit(data, "alone", "finetune", *local, "--data.task_sizes=[1,5]", **BACKBONE)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_projection_keeps_an_adapters_outputs_on_the_first_tasks_inputs(data, optimizer):
    """Three images have fewer tokens than the MLP's hidden layer is wide, so they can be protected wholly."""
    options = (*SMALL_VIT, *LORA, "--model.network.adapter.layers=[fc2]", "--model.network.adapter.blocks=1")
    options += ("--model.threshold=0.9999999", "--data.train_per_class=1", "--data.validation=0")
    options += (f"--model.optimizer={optimizer}", "--trainer.precision=64-true")
    moves = {}
    for method in ("gpm", "finetune"):
        own = options if method == "gpm" else [option for option in options if "threshold" not in option]
        before = fit(data, method, method, *own, "--data.first_tasks=1", **BACKBONE)
        after = fit(data, method, method, *own, "--data.first_tasks=2", **BACKBONE)
        old, new = (task.train[:].x for task in after.stream.tasks[:2])
        moves[method] = [(after.features(x) - before.features(x)).norm() for x in (old, new)]
    assert moves["gpm"][0] < 1e-3 * moves["gpm"][1] and moves["finetune"][0] > 0.1 * moves["finetune"][1]


@pytest.mark.gpu
@pytest.mark.parametrize("method", [*ADAPTER_METHODS, "sgp"])
def test_a_run_moves_between_devices_and_takes_half_precision(data, method):
    options = (*SMALL_VIT, "--model.epochs=1", "--trainer.precision=bf16-mixed", "--trainer.devices=1")
    options += (*LORA, "--data.flip=true", "--data.views=2") if method == "sgp" else ()
    for tasks, accelerator in enumerate(("cuda", "cpu", "cuda"), start=1):
        place = (f"--trainer.accelerator={accelerator}", f"--data.first_tasks={tasks}")
        trained = fit(data, "run", method, *options, *place, **BACKBONE)
    assert len(trained.history) == 3 and all(tensor.isfinite().all() for tensor in tensors("run").values())


def test_the_manuals_examples(data, monkeypatch):
    page = (ROOT / "docs/adapters.md").read_text()
    for name, source in zip(("prompt", "fresh"), re.findall(r"```python\n(.*?)```", page, re.DOTALL), strict=True):
        Path(f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(Path.cwd())
    options = (*SMALL_VIT, "--model.network.adapter=prompt.Prompt", "--data.first_tasks=1")
    fit(data, "own", "finetune", *options, **BACKBONE)
    assert Method.load_from_checkpoint("own/last.ckpt").body.adapter.gate.weight.shape == (4, 16)
    merging = fit(data, "merged", "finetune", "--model=fresh.FreshLoRA", *TWO_TASKS, "--model.epochs=1", **BACKBONE)
    assert merging.body.adapter.branches[0].merged_down.shape == (1, 2 * 4, 16)
    command = shlex.split(re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].replace("\\\n", ""))
    small = ["--data.name=blobs", f"--data.root={data}", "--data.tasks=3", "--model.epochs=1", *SMALL_VIT, *QUIET]
    assert len(Fit([*command[2:], *small]).run().history) == 2


def test_the_formula_takes_a_backbone_with_batch_norm(data):
    options = (*SMALL_BACKBONE, *LORA, "--model.diagnostics=Diagnostics", "--model.diagnostics.trials=[]")
    method = fit(data, "run", "finetune", *options, "--data.first_tasks=2", "--model.epochs=1", **BACKBONE)
    assert method.results()["tasks"][1]["prediction"] and "batch norm" not in str(results("run")["notes"])


@pytest.mark.parametrize(
    "options, message",
    [
        (["--model.network.adapter.rank=4"], "name the adapter before its rank"),
        (["--model.network.adapter=lora"], "lora is not LoRA"),
        ([*LORA, "--model.rank=4"], "--model.network.adapter.rank"),
    ],
)
def test_mistyped_adapter_options_are_explained(data, options, message):
    assert message in refusal(["fit", *arguments(data, "run", "finetune", *options, **BACKBONE)])


def test_null_reaches_a_deep_option_and_leaves_its_neighbours(data):
    nulls = ("--model.network.adapter.blocks", "null", "--model.network.options={pretrained: false, act_layer: null}")
    body = Fit(arguments(data, "run", "finetune", *SMALL_VIT, *LORA, *nulls, **BACKBONE)).model.body
    assert (body.adapter.blocks, body.adapter.rank, body.image_size, body.options["act_layer"]) == (None, 6, 8, None)
    nulls = ("--model.network.adapter=null", "--model.init_args.network.init_args.image_size=null")
    body = Fit(arguments(data, "run", "finetune", *SMALL_VIT, *LORA, *nulls, **BACKBONE)).model.body
    assert (body.adapter, body.image_size, body.name) == (None, None, "test_vit")
