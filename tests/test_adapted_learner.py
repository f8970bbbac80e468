"""A learner whose backbone has an adapter gives the same answers through every command, wherever it is moved."""

import json
import shutil
from pathlib import Path

import onnx
import pytest
import timm
import torch
from support import QUIET, SMALL_BACKBONE, SMALLER, TINY_VIT, files_in, tensors, write_classes
from test_export import READ, WITH_TORCH, between
from test_serving import assert_same

import cllight
from cllight.errors import CllightError
from cllight.internals import forward_hooks
from cllight.learner import restored_model
from cllight.learner.deployed import deployed
from cllight.learner.guarded import bundled_method
from cllight.learner.learner_fit import open_learner
from cllight.learner.store import LearnerFolder
from cllight.methods.answers import scores
from cllight.networks.adapters.lora import LoRA
from cllight.serving import loading, onnx_format
from cllight.serving.predictor import Prediction, Predictor

LORA = ["--model.network.adapter=cllight.networks.LoRA", "--model.network.adapter.blocks=1"]
QUICK = ["--model.epochs=2", "--model.lr=0.03", *QUIET]
RUN = Path("run")


def vit(depth):
    options = json.dumps(TINY_VIT["options"] | {"depth": depth})
    return ["--model.network.name=test_vit", "--model.network.image_size=8", f"--model.network.options={options}"]


def teach(method, *options):
    cllight.learn(
        RUN, write_classes("pets", ["cat", "dog"], 8), "-c", f"configs/methods/{method}.yaml", *options, *QUICK
    )
    return write_classes("farm", ["cow", "hen"], 8)


def photos():
    Path("photos").mkdir(exist_ok=True)
    for index in range(4):
        between(index, (30 + 9 * index, 40)).save(f"photos/{index}.png")
    return sorted(map(str, Path("photos").iterdir()))


def under_torch(run=RUN, **keywords):
    model = Predictor(restored_model.restored_model(Path(run), trust=True))
    return model.predict(photos(), **keywords)


def assert_deployed_as_it_answers():
    method = bundled_method(LearnerFolder(RUN).load(), RUN)
    images = onnx_format.blotchy_pictures(3, method.stream.example.shape[1:])
    expected, model = scores(open_learner(RUN).restored, images, None), deployed(method, None, None)
    torch.testing.assert_close(model.logits(images), expected, rtol=1e-4, atol=1e-4)
    if isinstance(method.body.adapter, LoRA):
        assert not len(method.body.adapter.branches)
        assert not any(forward_hooks(layer) for layer in method.body.modules() if not list(layer.children()))


def test_every_way_of_asking_gives_one_answer(converts, monkeypatch, caplog):
    teach("best_adapter", *vit(2), "--model.blocks=1")  # which merges into the weights as it ends
    assert "keeps 2 photos as small images" in caplog.text
    state = tensors(RUN)
    assert any(".adapter." in name and "merged_up" in name and state[name].any() for name in state)
    assert not any(".trained." in name for name in state)
    expected, create = under_torch(), timm.create_model
    assert len({round(answer.confidence, 3) for answer in expected}) > 1
    shutil.move(RUN, "moved")
    # Without backbone.ckpt's weights, these would answer otherwise.
    monkeypatch.setattr(timm, "create_model", lambda *given, **named: create(*given, **named).apply(spoil))
    assert_same(under_torch("moved"), expected)
    with monkeypatch.context() as patch:
        patch.setattr(LearnerFolder, "load", None)
        patch.setattr(loading, "_converted_elsewhere", None)
        assert_same(cllight.predict("moved", "photos"), expected)
        assert_same(cllight.load("moved").predict(photos()), expected)
    graph = onnx.load_from_string(loading.kept_graph(Path("moved")).graphs["all"]).graph
    assert sum(node.op_type in ("MatMul", "Gemm") for node in graph.node) <= 2 * 6 + 2  # six a block, and the head's
    cllight.export("moved", "animals.pt2")
    exec(READ + WITH_TORCH, names := {})
    assert_same([Prediction(path, *names["classify"](path)) for path in photos()], expected)
    shutil.copytree("photos", "exam/cat")
    assert cllight.test("moved", "exam").confusion[0] == [[a.label for a in expected].count(n) for n in ("cat", "dog")]


def spoil(module):
    for weight in module.parameters(recurse=False):
        weight.data.add_(1)


def test_best_adapter_is_scored_on_held_out_photos_and_is_forecast_and_corrected():
    farm = teach("best_adapter", *vit(2), "--model.blocks=1")
    (forecast,) = cllight.forecast(RUN, farm, *QUIET).tasks
    old, _ = cllight.learn(RUN, farm, *QUIET)
    assert (forecast.accuracy_now, forecast.accuracy_after, forecast.held_out) == (old.before, old.after, 2)
    assert [(known.images, known.test_images) for known in cllight.info(RUN).classes] == [(7, 1)] * 4
    assert "the adapter stays" in cllight.rename(RUN, "hen", "cow", merge=True)[1]
    assert "the adapter was trained on them and cannot unlearn" in " ".join(cllight.forget(RUN, classes="dog"))
    assert not any(b"dog" in content for path, content in files_in(RUN).items() if path.suffix != ".ckpt")
    assert [answer.label for answer in cllight.predict(RUN, "pets/cat", "farm/hen")] == ["cat"] * 8 + ["cow"] * 8
    quick = cllight.forecast(RUN, zoo := write_classes("zoo", ["emu"], 8), *QUIET, quick=True)  # one class: no step
    *olds, _ = cllight.learn(RUN, zoo, *QUIET)
    assert quick.exact and [task.accuracy_after for task in quick.tasks] == [old.after for old in olds]


# A branch of its own form, a closed-form head, and prompts that grow.
@pytest.mark.parametrize("method", ["sd_lora", "ranpac_adapter", "dualprompt"])
def test_a_method_learns_on_after_a_forget_and_is_deployed(method):
    farm = teach(method, *vit(5), *SMALLER.get(method, []))
    assert "the adapter was trained on them" in " ".join(cllight.forget(RUN, classes="dog"))
    cllight.learn(RUN, farm, *QUIET)
    assert_deployed_as_it_answers()


def test_lora_is_folded_into_convolutions_and_a_correction_can_be_undone():
    cllight.learn(RUN, teach("gpm", *SMALL_BACKBONE, *LORA), "--data.flip=true", "--data.views=2", *QUIET)
    assert_deployed_as_it_answers()
    expected = cllight.predict(RUN, *photos())
    cllight.rename(RUN, "cat", "lynx")
    assert [answer.confidence for answer in cllight.predict(RUN, "photos")] == [each.confidence for each in expected]
    cllight.undo(RUN)
    assert cllight.predict(RUN, "photos") == expected
    assert "a trained adapter" in cllight.info(RUN).keeps


def test_an_adapted_learner_with_no_graph_says_so_once_and_predicts_under_torch(converts, monkeypatch, caplog):
    monkeypatch.setattr(torch.export, "export", None)
    teach("finetune", *vit(1), *LORA)
    assert_same(cllight.predict(RUN, *photos()), under_torch())
    assert caplog.text.count("will predict through PyTorch") == 1
    with pytest.raises(CllightError, match=r"cannot trace.*cllight.predict can answer"):
        cllight.load(RUN)
