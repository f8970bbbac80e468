"""Exports equal ``predict``, and neither they nor plots overwrite what they should not."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from record_backbones import FINETUNE, NARROW_RESNET, NARROW_VIT, network, wide_photos
from support import QUIET, ROOT, files_in, fit, picture, refusal, write_classes
from torch import nn

import cllight
from cllight.cli import main
from cllight.data.images import read_image
from cllight.errors import CllightError
from cllight.learner.destinations import EXPORT
from cllight.learner.learner_fit import LearnerFit
from cllight.runs.plots import draw_matrix, save_figure
from cllight.serving import onnx_format

PAGE = (ROOT / "docs/export.md").read_text()
READ, WITH_TORCH, WITH_ONNX = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
LINEAR = ["--model.network=cllight.networks.MLP", "--model.network.hidden=[]", "--data.image_size=8"]
SIZES = [(50, 31), (20, 90), (33, 33), (1, 1), (300, 2), (641, 480), (32, 32)]


def between(index, size):
    """Half cat and half dog, so that a small change of pixels moves its confidence."""
    return Image.blend(picture("cat", index, size), picture("dog", index, size), 0.5)


def awkward_files(folder):
    Path(folder).mkdir()
    image = between(0, (50, 31))
    grey, alpha = np.array(image.convert("L")).astype(np.uint16), picture("hen", 0, image.size).convert("L")
    turned = Image.Exif()
    turned[0x0112] = 6
    saved = {
        "plain.png": (image, {}),
        "rgba.png": (Image.merge("RGBA", (*image.split(), alpha)), {}),
        "grey and alpha.png": (Image.merge("LA", (image.convert("L"), alpha)), {}),
        "palette.png": (image.quantize(8), {"transparency": 2}),
        "keyed.png": (image, {"transparency": image.getpixel((25, 15))}),
        "16.png": (Image.fromarray(grey * 256 + 9), {}),
        "16 keyed.png": (Image.fromarray(grey * 256), {"transparency": int(grey[15, 25]) * 256}),
        "12 in 16.png": (Image.fromarray(grey * 16), {}),
        "dark widened.png": (Image.fromarray(grey // 20 * 257), {}),
        "8 in 32.tif": (Image.fromarray(grey.astype(np.int32)), {}),
        "float.tif": (Image.fromarray(grey.astype(np.float32) / 255), {}),
        "turned.jpg": (image, {"exif": turned}),
        "large.jpg": (between(0, (333, 250)), {}),
        "cmyk.jpg": (image.convert("CMYK"), {}),
    }
    for name, (each, options) in saved.items():
        each.save(Path(folder, name), **options)
    return sorted(map(str, Path(folder).iterdir()))


def assert_as_predicted(answers, paths, **keywords):
    expected = cllight.predict("animals", *paths, **keywords)
    assert [label for label, _ in answers] == [each.label for each in expected]
    assert [score for _, score in answers] == pytest.approx([each.confidence for each in expected], abs=2e-4)
    return [each.confidence for each in expected]


def test_the_manual_reads_the_pixels_that_predict_does():
    names = {}
    exec(READ, names)
    for path in awkward_files("awkward"):
        assert np.array_equal(names["read"](path)[0].transpose(1, 2, 0), read_image(path)), path


@pytest.mark.parametrize(
    ("line", "program", "absent"), [(0, WITH_TORCH, []), (1, WITH_ONNX, ["torch"])], ids=["pt2", "onnx"]
)
def test_the_manuals_programs_answer_as_predict_does_without_cllight(line, program, absent):
    cllight.learn("animals", write_classes("pets", ["cat", "dog", "ñu"]), *LINEAR, *QUIET)
    command = re.findall(r"^cllight (export .*?) +#", PAGE, re.MULTILINE)[line].split()
    main(command)
    paths = awkward_files("awkward")
    blocked = f"import sys; sys.modules.update(dict.fromkeys({['cllight', 'timm', 'lightning', *absent]}))"
    source = "\n".join([blocked, READ, program, "print(json.dumps([classify(path) for path in sys.argv[1:]]))"])
    answers = json.loads(subprocess.check_output([sys.executable, "-c", source, *paths]))
    assert min(assert_as_predicted(answers, paths)) < 0.99
    assert str(ROOT).encode() not in Path(command[-1]).read_bytes()
    assert EXPORT.recognise(Path(command[-1]))
    if absent:
        other_answers = [(torch.zeros(1, 3, 9, 9, dtype=torch.uint8), torch.full((1, 3), 0.5))]
        with pytest.raises(CllightError, match="other answers"):
            onnx_format.require_same_answers(Path(command[-1]).read_bytes(), other_answers)


@pytest.mark.parametrize(
    ("suffix", "options", "task"),
    [
        ("pt2", network("test_vit", crop={"crop_mode": "border"}, **NARROW_VIT), None),
        ("pt2", [*FINETUNE, *network("test_vit", 1, {"crop_pct": 1.15}, **NARROW_VIT)], "pets"),
        (
            "onnx",
            [*network("test_resnet", crop={"crop_mode": "border"}, **NARROW_RESNET), "--trainer.precision=64-true"],
            "pets",
        ),
    ],
)
def test_an_export_frames_images_of_any_size_as_predict_does(suffix, options, task):
    cllight.learn("animals", wide_photos("pets", ["cat", "dog"]), *options, *QUIET)
    cllight.learn("animals", wide_photos("farm", ["cow"]), *QUIET)
    cllight.export("animals", f"animals.{suffix}", task)
    paths, names = [f"{index}.png" for index in range(len(SIZES))], {}
    for index, size in enumerate(SIZES):
        between(index, size).save(paths[index])
    exec(READ + (WITH_ONNX if suffix == "onnx" else WITH_TORCH), names)
    assert_as_predicted([names["classify"](path) for path in paths], paths, task=task)


def test_the_portable_resizing_is_torchs_own():
    draw, wrong, total = random.Random(0), 0, 0
    for _ in range(40):
        shape = [draw.choice([1, 2, draw.randint(3, 80), draw.randint(100, 500)]) for _ in range(2)]
        size, mode = (draw.choice([8, 32, shape[0]]), draw.choice([8, 64])), draw.choice(["bilinear", "bicubic"])
        x = torch.randint(256, (2, *shape, 3), dtype=torch.uint8).movedim(-1, 1)
        error = onnx_format.resize(x, size, mode).int() - F.interpolate(x, size, mode=mode, antialias=True)
        assert error.abs().max() <= 1
        wrong, total = wrong + error.count_nonzero(), total + error.numel()
    assert wrong < 1e-4 * total


@pytest.fixture
def learner():
    cllight.learn("run", write_classes("pets", ["cat", "dog"], 8), *LINEAR, *QUIET)
    write_classes("farm", ["cow"], 8)


def commands(file):
    return ["export", "run", file], ["forecast", "run", "farm", *QUIET, "--plot", file]


def test_other_files_survive_and_nothing_slow_is_begun(data, learner, monkeypatch):
    cllight.learn("other", "pets", *network("test_resnet", **NARROW_RESNET), *QUIET)
    cllight.learn("other", "farm", *QUIET)
    fit(data, "benchmark", "finetune", "--data.first_tasks=1")
    Path("benchmark/last.ckpt").write_bytes(b"damaged")
    picture("cat", 0).save("photo.jpg")
    picture("cat", 0, (640, 440)).convert("RGBA").save("photo.png", dpi=(100, 100))
    theirs = torch.export.export(nn.Linear(2, 2), (torch.ones(1, 2),))
    torch.export.save(theirs, "theirs.pt2", extra_files={"classes.json": "[]"})
    Path("theirs.onnx").write_bytes(b"\x08\x0a\x12\x07pytorch")
    os.symlink("other", "linked")
    os.symlink("other/last.ckpt", "link.pt2")
    save_figure(draw_matrix([[50.0]]), Path("matrix.png"))
    os.mkfifo("pipe")
    before = files_in(".")
    monkeypatch.setattr(LearnerFit, "__init__", None)
    for file in ("photo.jpg", "photo.png", "theirs.pt2", "theirs.onnx", "matrix.png"):
        assert all("--force" in refusal(words) for words in commands(file))
    needed = ["run/last.ckpt", "run/config.yaml", "run/results.json", "run/backbone.ckpt", "run/.learning/last.ckpt"]
    needed += ["other/last.ckpt", "other/backbone.ckpt", "other/undo/before-task-2.ckpt", "benchmark/last.ckpt"]
    causes = dict.fromkeys([*needed, "linked/last.ckpt", "link.pt2", "pets/../other/last.ckpt"], "needs it")
    causes |= {"pets": "ordinary file", "pipe": "ordinary file", "photo.jpg/inside": "no writable folder"}
    for file, cause in causes.items():
        assert all(cause in refusal([*words, "--force"]) for words in commands(file)), file
    assert ".pt2 or an .onnx" in refusal(commands("model.tflite")[0]) and "PNG" in refusal(commands("plot.pdf")[1])
    with pytest.raises(CllightError, match="not an earlier export"):
        cllight.export("run", "photo.jpg")
    assert files_in(".") == before


def test_an_output_replaces_its_own_kind_or_anything_by_force(learner):
    with tarfile.open(ROOT / "tests/released/backbones/version-1.tar.xz") as archive:
        archive.extractall("old", filter="data")
    for kind, file in enumerate(["old/export.pt2", "old/forecast.png"]):
        for _ in ("of version 0.2.0", "of this version"):
            before = os.stat(file).st_ino
            assert "--force" in refusal(commands(file)[1 - kind])
            main(commands(file)[kind])
            assert os.stat(file).st_ino != before
        shutil.copyfile("pets/cat/0.png", "last.ckpt")  # a name alone protects nothing
        main([*commands("last.ckpt")[kind], "--force"])
        assert Path("last.ckpt").read_bytes()[:4] == Path(file).read_bytes()[:4]
        assert Path("last.ckpt").read_bytes() != Path("pets/cat/0.png").read_bytes()
    Path("empty.png").touch()
    main(commands("empty.png")[1])
    assert Image.open("empty.png").info["Software"].startswith("cllight")
