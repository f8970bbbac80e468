"""timm models are fed, unfrozen and stored as they need."""

import json
import random
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from record_backbones import CASES, FINETUNE, LEARNERS, NARROW_VIT, network, run, wide_photos
from safetensors.torch import save_file
from support import QUIET, ROOT, fit, picture, results, tensors, write_classes

import cllight
from cllight.errors import CllightError
from cllight.learner.learner_fit import LearnerFit, open_learner
from cllight.learner.store import LearnerFolder
from cllight.networks import Backbone
from cllight.networks.blocks import last_blocks
from cllight.networks.preprocessing import Preprocessing
from cllight.runs.checkpoint import load_checkpoint

ARCHIVE = ROOT / "tests/released/backbones/version-1.tar.xz"


def as_batch(image):
    return torch.from_numpy(np.array(image))[None].movedim(-1, 1)


def published_preprocessings():
    """Each combination that timm's models use."""
    configs = (timm.get_pretrained_cfg(name) for name in timm.list_models(pretrained=True))
    return {(each.crop_mode, each.crop_pct, each.interpolation, each.input_size): each for each in configs}.values()


def test_every_published_preprocessing_is_timms_own():
    """At an eighth of each size. On noise, a crop that is one pixel off differs by tens of levels."""
    draw, noise = random.Random(0), np.random.default_rng(0)
    for published in published_preprocessings():
        size = tuple(side // 8 for side in published.input_size[1:])
        config = timm.data.resolve_data_config({"input_size": (3, *size)}, published.to_dict())
        for mode in {config["crop_mode"], draw.choice(["center", "squash", "border"])}:
            config["crop_mode"] = mode
            image = Image.fromarray(noise.integers(256, size=(draw.randint(9, 90), draw.randint(9, 90), 3), dtype="u1"))
            expected = timm.data.create_transform(**config, normalize=False)(image).float()
            ours = Preprocessing.of(config, None)
            assert (ours(as_batch(image))[0] - expected).abs().mean() < 1, (config, image.size)
            assert (ours(as_batch(image) / 255)[0] * 255 - expected).abs().mean() < 1, (config, image.size)


@pytest.mark.parametrize(
    "crop", [{}, {"crop_mode": "squash"}, {"crop_mode": "border", "crop_pct": 0.9}, {"crop_pct": 1.15}], ids=str
)
def test_a_learner_sees_a_wide_photo_as_timm_does(crop):
    options = ["-c", "configs/methods/ridge.yaml", *network("test_vit", crop=crop, **NARROW_VIT)]
    cllight.learn("run", wide_photos("photos", ["ant", "bee"]), *options, *QUIET)
    model = open_learner("run").frozen.pretrained.model
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, 32, 32)}
    Path("new").mkdir()
    picture("ant", 99, (105, 33)).save("new/wide.png")
    expected = timm.data.create_transform(**config)(Image.open("new/wide.png"))
    seen = []

    def watch(module, inputs):
        seen.extend(inputs[0] if isinstance(module, type(model)) else ())

    with torch.nn.modules.module.register_module_forward_pre_hook(watch):
        cllight.predict("run", "new")
        predicted = seen[-1]
        shutil.copytree("new", "more/cat")
        cllight.learn("run", "more", *QUIET)
    assert (predicted - expected).abs().mean() < 0.02 and torch.equal(seen[-1], predicted)


def test_each_crop_has_a_cache_of_its_own():
    crops = [{}, {"crop_mode": "squash"}, {"crop_mode": "border"}]
    prints = set()
    for crop, photos in [(crop, photos) for crop in crops for photos in (False, True)]:
        model = Backbone("test_vit", 0, 32, {"pretrained": False, "pretrained_cfg_overlay": crop, **NARROW_VIT})
        model.takes_photos = photos
        prints.add(model.pretrained.fingerprint)
    assert len(prints) == 5  # a centre crop is the same for photos


@pytest.mark.parametrize(
    ("options", "side"),
    [
        ([], 224),
        (["--model.network.name=vit_small_patch14_dinov2.lvd142m"], 224),
        (["--model.network.image_size=280"], 280),
        (["--model.network.name=vit_base_patch16_siglip_384.webli"], None),
        (["--model.network.name=test_resnet"], None),
    ],
)
def test_only_the_default_backbone_is_held_to_224_pixels(options, side):
    assert LearnerFit(LearnerFolder(Path("run")), None, [*options, *QUIET], Path("work")).frozen.image_size == side


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("resnet18", ["layer4.1."]),
        ("vit_small_patch14_dinov2", ["blocks.11.", "norm."]),
        ("vit_base_patch16_siglip_224", ["blocks.11.", "norm.", "attn_pool."]),
        ("mobilenetv3_small_050", ["blocks.4.2.", "blocks.5.0.", "conv_head."]),
        ("mobilenetv4_conv_small", ["blocks.3.5.", "blocks.4.0.", "conv_head.", "norm_head."]),
        ("maxvit_tiny_tf_224", ["stages.3.blocks.1.", "head."]),
        ("pvt_v2_b0", ["stages.3.blocks.1.", "stages.3.norm."]),
        ("convnext_atto", ["stages.3.blocks.1.", "head."]),
        ("inception_v3", ["Mixed_7c."]),
        ("regnetx_002", ["s4.b7."]),
        ("vgg11", ["features.18.", "pre_logits."]),
    ],
)
def test_the_last_block_is_a_block(name, expected):
    with torch.device("meta"):
        model = timm.create_model(name, num_classes=0)
    one = set().union(*last_blocks(model, 1, name))
    assert one == {name for name, _ in model.named_parameters() if name.startswith(tuple(expected))}
    assert one < set().union(*last_blocks(model, 2, name))
    with pytest.raises(CllightError, match="has only"):
        last_blocks(model, 99, name)


def publish(folder, **arguments):
    """A model folder as the hub holds them, with arguments and a preprocessing that timm's registry does not know."""
    arguments = NARROW_VIT | {"img_size": 48} | arguments
    preprocessing = {"input_size": [3, 48, 48], "fixed_input_size": True, "crop_mode": "squash", "mean": [0.1] * 3}
    config = {"architecture": "test_vit", "num_classes": 0, "model_args": arguments, "pretrained_cfg": preprocessing}
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit", num_classes=0, **arguments).state_dict(), f"{folder}/model.safetensors")


@pytest.mark.parametrize(
    "kind",
    [
        ["--model.network.image_size=32"],
        [*FINETUNE, "--model.network.unfrozen_blocks=1"],
        [*FINETUNE, "--model.network=cllight.networks.Timm", "--model.network.pretrained=true", "--data.image_size=32"],
    ],
    ids=["frozen", "unfrozen", "timm"],
)
@pytest.mark.parametrize("name", ["local-dir:model", "hf-hub:someone/model"])
def test_a_learner_outlives_its_models_folder(name, kind, monkeypatch):
    def download(repo_id, filename, **_):
        if not Path("model", filename).exists():
            raise OSError("offline")
        return f"model/{filename}"

    monkeypatch.setattr(timm.models._hub, "hf_hub_download", download)
    publish("model")
    cllight.learn("run", write_classes("pets", ["cat", "dog"], 8), *kind, f"--model.network.name={name}", *QUIET)
    before = cllight.predict("run", "pets")
    shutil.rmtree("model")
    assert cllight.predict("run", "pets") == before
    assert len(cllight.learn("run", write_classes("farm", ["cow"], 8), *QUIET)) == 2
    cllight.undo("run")
    assert cllight.predict("run", "pets") == before


def test_a_learner_outlives_its_checkpoint_path():
    torch.save(timm.create_model("test_vit", num_classes=0, img_size=32, **NARROW_VIT).state_dict(), "weights.pt")
    options = network("test_vit", checkpoint_path="weights.pt", **NARROW_VIT)
    cllight.learn("run", write_classes("pets", ["cat", "dog"], 8), *options, *QUIET)
    before = cllight.predict("run", "pets")
    Path("weights.pt").unlink()
    assert cllight.predict("run", "pets") == before


def test_a_changed_config_with_the_same_weights_is_another_model(data):
    options = ("ridge", "--model.network.name=local-dir:model")
    publish("model")
    before = Backbone("local-dir:model").pretrained.fingerprint
    fit(data, "run", *options, "--data.first_tasks=1", network="cllight.networks.Backbone", scenario="class")
    publish("model", num_heads=4)
    assert Backbone("local-dir:model").pretrained.fingerprint != before
    with pytest.raises(CllightError, match=r"config\.json"):
        fit(data, "run", *options, network="cllight.networks.Backbone", scenario="class")


@pytest.fixture
def version_1():
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(filter="data")


def moved(before, after):
    body = "net.body.trained.model."
    changed = (name for name in before if name.startswith(body) and not torch.equal(before[name], after[name]))
    return {name.removeprefix(body).partition(".")[0] for name in changed}


@pytest.mark.parametrize("name", CASES)
def test_an_earlier_run_goes_on_as_it_began(version_1, name):
    folder = Path("runs", name)
    before, stored = tensors(folder), load_checkpoint(folder / "last.ckpt")["state_dict"]["net.body._extra_state"]
    body = run(name).body
    assert len(results(folder)["matrix"]) == 3 and body.get_extra_state()["fingerprint"] == stored
    assert moved(before, tensors(folder)) == ({"attn_pool"} if name == "pooling" else set())
    assert run(name).body.pretrained.preprocessing.sees_centre_square  # also from the checkpoint just written


@pytest.mark.parametrize("name", LEARNERS)
def test_an_earlier_learner_goes_on_as_it_began(version_1, name):
    """Its confidences are compared without the calibration that came later."""
    expected, before = json.loads(Path(f"{name}.json").read_text()), tensors(name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cllight.learner.assessment.calibrated_scale", lambda logits, labels: 1.0)
        found = cllight.predict(name, "first")
    assert [each.label for each in found] == [each["label"] for each in expected]
    assert [each.confidence for each in found] == pytest.approx([each["confidence"] for each in expected], abs=1e-3)
    cllight.learn(name, "second", *QUIET)
    assert moved(before, tensors(name)) == ({"attn_pool"} if name == "pooling" else set())
    assert open_learner(name).framing is None and len(cllight.predict(name, "second")) == 8
