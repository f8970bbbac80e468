"""``cllight.load`` and ``predict`` for a learner that keeps features: the answers, the inputs and the graph."""

import csv
import io
import json
import math
import random
import re
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from support import QUIET, SMALL_BACKBONE, files_in, picture, refusal, write_classes
from test_docs import blocks, commands
from test_export import READ, SIZES, WITH_ONNX, WITH_TORCH, assert_as_predicted, awkward_files

import cllight
from cllight.cli import main
from cllight.data.images import read_image, read_square, to_square
from cllight.data.listing import Found
from cllight.data.own_output import DATABASE_FILE
from cllight.errors import CllightError
from cllight.heads.scoring import Head
from cllight.learner import predict
from cllight.learner.photos.store import Store
from cllight.networks import Backbone
from cllight.networks.preprocessing import Preprocessing
from cllight.runs.checkpoint import AtomicCheckpointIO
from cllight.serving import conversion, onnx_format
from cllight.serving.database import APPLICATION_ID, FORMAT, transaction
from cllight.serving.framing import framed
from cllight.serving.graphs import BACKBONE_GRAPH, SERVING_FILES
from cllight.serving.inputs import as_image
from cllight.serving.runtime import Session
from cllight.serving.stored import Choice, Network, Stored, read_stored

CLASSES, TASKS = ["cat", "none of these", "=ñu", "dog"], {"pets": [0, 3], "gone": [], "wild": [1, 2]}
WHITENED_MEANS = "configs/methods/whitened_means.yaml"
PHOTOS = [picture(str(index), 0, size) for index, size in enumerate([*SIZES, *[(40, 30)] * 14])]


def backbone(**crop):
    options = {"pretrained": False, "pretrained_cfg_overlay": crop}
    arguments = {"name": "test_resnet", "image_size": 32, "options": options, "readout": "blocks"}
    body = Backbone(**arguments)
    body.takes_photos = True
    return body, Network(arguments, body.get_extra_state(), body.pretrained.resized)


def features_of(pretrained, paths):
    """As ``learn`` reads them."""
    squares = np.stack([read_square(path, pretrained.resized, framing=pretrained.framing) for path in paths])
    return pretrained(torch.from_numpy(squares).movedim(-1, 1) / 255).double().numpy()


def oracle(head, features):
    """Scores and cosines in float64, one image and one class at a time."""
    centre, whitening, directions, gains, offsets, power = (np.float64(part) for part in head)
    whitened = [whitening.T @ (row - centre) for row in features]
    cosines = np.array([[row @ direction / np.linalg.norm(row) for direction in directions] for row in whitened])
    return cosines * gains * np.linalg.norm(whitened, axis=1)[:, None] ** power + offsets, cosines


def write_learner(run, **crop):
    """With a random head. Returns the photos' paths, scores and cosines."""
    Path(run).mkdir()
    Path("photos").mkdir(exist_ok=True)
    paths = [f"photos/{index:02}.png" for index in range(len(PHOTOS))]
    for path, photo in zip(paths, PHOTOS, strict=True):
        photo.save(path)
    (body, network), draw = backbone(**crop), np.random.default_rng(0)
    features = features_of(body.pretrained, paths)
    width, directions = features.shape[1], draw.normal(size=(4, features.shape[1]))
    whitening = draw.normal(size=(width, width)) / (features.std(0)[:, None] + 1e-3 * features.std(0).max()) / width
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    parts = features.mean(0), whitening, directions, draw.uniform(1, 2, 4), draw.normal(0, 0.01, 4), 0.5
    head = Head(*(np.asarray(part, np.float32) for part in parts))
    scores, cosines = oracle(head, features)

    def choice(outputs):
        if not outputs:
            return Choice([], None, "it has no class")
        percentiles = np.percentile(cosines[:, outputs].max(1), range(101)) - 1e-4
        return Choice(outputs, 2.0 + len(outputs), "", len(paths), percentiles.tolist())

    with closing(sqlite3.connect(Path(run, DATABASE_FILE))) as connection:
        connection.executescript(f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};")
        connection.execute("CREATE TABLE parts(name PRIMARY KEY, checksum, content)")
    store(run, Stored(CLASSES, choice([0, 1, 2, 3]), {name: choice(own) for name, own in TASKS.items()}, network, head))
    AtomicCheckpointIO().save_checkpoint({"weights": body.pretrained.state_dict()}, Path(run, "backbone.ckpt"))
    conversion.keep_converted(body.pretrained, network.side, Path(run))
    return paths, scores, cosines


def store(run, stored):
    with transaction(Path(run, DATABASE_FILE), writes=True) as database:
        stored.write(database)


@pytest.fixture
def learner():
    return write_learner("animals")


def assert_same(found, expected, tolerance=1e-4):
    assert [each.label for each in found] == [each.label for each in expected]
    assert [each.confidence for each in found] == pytest.approx([each.confidence for each in expected], abs=tolerance)


@pytest.mark.parametrize("crop", [{}, {"crop_mode": "border"}], ids=["square", "border"])
def test_answers_are_the_heads_on_the_features_that_learn_computes(crop):
    paths, scores, cosines = write_learner("animals", **crop)
    predictor = cllight.load("animals")
    assert (predictor.classes, predictor.tasks) == (CLASSES, ["pets", "wild"])
    for task, outputs in ((None, [0, 1, 2, 3]), ("pets", [0, 3]), (2, [1, 2])):
        shares = torch.tensor((2 + len(outputs)) * scores[:, outputs]).softmax(1).numpy()
        answers = predictor.predict(paths, task=task, top=3)
        for answer, path, row in zip(answers, paths, shares, strict=True):
            assert [label for label, _ in answer.top] == [CLASSES[outputs[place]] for place in np.argsort(-row)[:3]]
            assert [share for _, share in answer.top] == pytest.approx(sorted(row)[::-1][:3], abs=1e-3)
            assert (answer.path, answer.label, answer.confidence) == (path, *answer.top[0])
        assert len({answer.label for answer in answers}) > 1
        greatest = cosines[:, outputs].max(1)
        for keep, rejected in ((None, 1), (50, 10), (100, 0)):
            answers = predictor.predict(paths, task=task, unknown=True, keep=keep)
            assert set(np.flatnonzero([answer.unknown for answer in answers])) == set(greatest.argsort()[:rejected])


def test_framing_gives_torchs_pixels():
    draw, wrong, total = random.Random(0), 0, 0
    for _ in range(80):
        shape = [draw.choice([1, 2, 32, draw.randint(3, 80), draw.randint(100, 700)]) for _ in range(2)]
        config = {"crop_pct": draw.choice([0.8, 1, 1.2]), "crop_mode": draw.choice(["center", "border", "squash"])}
        config |= {"interpolation": draw.choice(["bilinear", "bicubic"]), "mean": (0.2, 0.5, 0.9)}
        crop = draw.choice([None, Preprocessing.of(config, (draw.choice([16, 32]), 32))])
        x = torch.randint(256, (1, *shape, 3), dtype=torch.uint8)
        expected = (crop(x.movedim(-1, 1)) if crop else to_square(x.movedim(-1, 1), 33))[0].numpy()
        error = framed(Image.fromarray(x[0].numpy()), 33, crop).astype(int) - expected
        assert abs(error).max() <= 1
        wrong, total = wrong + np.count_nonzero(error), total + error.size
    assert wrong < 2e-4 * total


def test_every_form_of_an_image_gives_the_files_pixels():
    as_arrays = {"plain", "rgba", "grey and alpha", "16", "12 in 16", "dark widened", "8 in 32", "float"}
    for path in awkward_files("awkward"):
        content = Path(path).read_bytes()
        forms = [Path(path), content, bytearray(content), io.BytesIO(content), Image.open(io.BytesIO(content))]
        with Image.open(path) as used:
            used.load()
        forms += [used, used, read_image(path)]
        if Path(path).stem in as_arrays:
            forms.append(np.asarray(used))
        for form in forms:
            assert np.array_equal(as_image(form, "it"), read_image(path)), (path, type(form))
    colour = np.asarray(PHOTOS[0])
    for values in (colour / 255, colour.astype(int), colour * np.uint16(257), torch.tensor(colour), colour.copy("F")):
        assert np.array_equal(as_image(values, "it"), colour)
    assert np.array_equal(as_image(np.eye(5, dtype=bool), "it"), 255 * np.eye(5)[..., None].repeat(3, 2))


def test_a_large_jpeg_is_decoded_as_it_is_learnt(learner):
    pixels = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    Image.fromarray(pixels).resize((640, 480), Image.Resampling.NEAREST).save("large.jpg")
    stored, predictor, path = read_stored(Path("animals")), cllight.load("animals"), Path("large.jpg")
    scores, _ = oracle(stored.head, features_of(backbone()[0].pretrained, ["large.jpg"]))
    expected = pytest.approx(float(torch.tensor(stored.overall.scale * scores[0]).softmax(0).max()), abs=1e-4)
    with path.open("rb") as file:
        assert [each.confidence for each in predictor.predict([path, path.read_bytes(), file])] == [expected] * 3
    assert predictor.predict(read_image("large.jpg")).confidence != expected


def test_a_tasks_number_is_the_same_in_test_and_predict(learner, monkeypatch):
    monkeypatch.setattr(Store, "photos", lambda _: {})
    card = cllight.test("animals", write_classes("exam", CLASSES[1:3], 2), task=2)
    top = cllight.predict("animals", learner[0][0], task=2, top=4)[0].top
    assert {each.name for each in card.classes} == {label for label, _ in top} == set(CLASSES[1:3])


def test_one_image_gives_one_answer_and_many_a_list(learner):
    predictor, photos = cllight.load("animals"), PHOTOS[-3:]
    expected = predictor.predict(learner[0][-3:])
    for many in (photos, iter(photos), np.stack(photos), np.array(learner[0][-3:]), map(np.asarray, photos)):
        assert_same(predictor.predict(many), expected)
    assert_same([predictor(photos[0]), predictor(np.asarray(photos[1])), predictor(learner[0][-1])], expected)
    assert predictor(photos[0]).path is None and predictor([]) == [] and expected[0].top == []


def test_bad_input_gets_one_clear_error(learner):
    predictor, pixels = cllight.load("animals"), np.asarray(PHOTOS[0])
    causes = [
        (pixels.transpose(2, 0, 1), "channels last"),
        (pixels.transpose(2, 0, 1)[None], "channels last"),
        (pixels / 128 - 1, "scale is unknown"),
        (pixels / 100, "0 to 1 or 0 to 255"),
        (pixels * math.nan, "scale is unknown"),
        (pixels * 1j, "not numbers"),
        (pixels[:0], "no pixels"),
        (pixels.ravel(), "height × width"),
        ([pixels, b"not a photo"], "index 1: it is not an image"),
        (Path("photos/05.png").read_bytes()[:200], "truncated"),
        (torch.ones(9, 9, requires_grad=True), "requires grad"),
        (None, "not a path, bytes"),
        ("photos", "it is a folder"),
        ("https://example.invalid/cat.jpg", "no such file"),
    ]
    for given, cause in causes:
        with pytest.raises(CllightError, match=cause):
            predictor.predict(given)
    refused = {"--top=0": "top must be", "--keep=90": "needs unknown", "--task=gone": "the tasks are pets, wild"}
    for option, cause in (refused | {"--unknown --keep=0.95": "percentage", "--unknown --keep=nan": "percent"}).items():
        assert cause in refusal(["predict", "animals", "photos", *option.split()])
    for run, device, cause in (("photos", "cpu", "holds no learner"), ("animals", "tpu", "cpu or cuda")):
        with pytest.raises(CllightError, match=cause):
            cllight.load(run, device)


def test_threads_get_the_answers_that_each_would_alone(learner):
    predictor, shared = cllight.load("animals"), Image.open(learner[0][5])
    jobs = [(learner[0][index::7], [None, "pets", "wild"][index % 3]) for index in range(7)] * 3
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda job: predictor.predict([shared, *job[0]], task=job[1]), jobs))
    assert found == [predictor.predict([shared, *paths], task=task) for paths, task in jobs]


def printed(capsys, *options):
    main(["predict", "animals", "photos", *options])
    return list(csv.reader(capsys.readouterr().out.splitlines()))


def test_the_csv(learner, capsys):
    plain, wide = printed(capsys), printed(capsys, "--top=9", "--unknown", "--keep=50")
    assert plain[0] == ["path", "label", "confidence"] and printed(capsys, "--top=1") == plain
    assert wide[0][3:] == ["label_2", "confidence_2", "label_3", "confidence_3", "label_4", "confidence_4", "verdict"]
    assert sum(row[-1] == "none of these" for row in wide) == 10
    for short, row in zip(plain[1:], wide[1:], strict=True):
        if row[-1] == "known":
            assert row[:3] == short and sorted(row[1:-1:2]) == ["'=ñu", "cat", "dog", "none of these"]
            assert sum(map(float, row[2::2])) == pytest.approx(1, abs=1e-3)
        else:
            assert row == [short[0], *[""] * 8, "none of these"]


def test_a_learner_without_a_confidence_ranks_but_cannot_tell_the_unknown(learner, caplog):
    expected = cllight.predict("animals", "photos", top=2)
    store("animals", replace(read_stored(Path("animals")), overall=Choice([0, 1, 2, 3], None, "of its few photos")))
    predictor = cllight.load("animals")
    for path, before in zip(learner[0], expected, strict=True):
        assert predictor.predict(path, top=2).top == [(label, None) for label, _ in before.top]
    assert caplog.text.count("gives no confidence, because of its few photos") == 1
    assert "cannot tell an unknown image, because of its" in refusal(["predict", "animals", "photos", "--unknown"])


def test_neither_torch_nor_lightning_is_imported(learner):
    source = """
import sys
sys.modules.update(dict.fromkeys(["torch", "lightning", "timm", "onnx"]))
import cllight.cli
print(cllight.load("animals").predict("photos/00.png").label)
cllight.cli.main(["predict", "animals", "photos/00.png"])
"""
    label, _, row = subprocess.check_output([sys.executable, "-c", source], encoding="utf-8").splitlines()
    (expected,) = cllight.predict("animals", "photos/00.png")
    assert label == expected.label and row.endswith(f"{label},{expected.confidence:.4f}")


def test_a_backbone_is_converted_once_and_its_graph_is_mended(learner, monkeypatch, caplog):
    expected, graph = cllight.predict("animals", "photos"), Path("animals", BACKBONE_GRAPH)
    write_learner("other", crop_mode="border")
    whole, middle, (body, network) = graph.read_bytes(), graph.stat().st_size // 2, backbone()
    monkeypatch.setattr(onnx_format, "converted", None)
    caplog.clear()  # of the exporter's own records, if this test was the first to convert
    for wrong in (whole[:middle] + b"damage" + whole[middle + 6 :], b"", Path("other", BACKBONE_GRAPH).read_bytes()):
        graph.write_bytes(wrong)
        assert cllight.predict("animals", "photos") == expected and not caplog.text  # from the cache
        with monkeypatch.context() as patch:
            patch.setenv("CLLIGHT_GRAPHS", "empty")
            assert_same(cllight.predict("animals", "photos"), expected)
        assert "missing or damaged" in caplog.text
        caplog.clear()
        main(["export", "animals", "--serving"])
        assert graph.read_bytes() == whole
    before = graph.stat().st_ino
    conversion.keep_converted(body.pretrained, network.side, Path("animals"))
    assert graph.stat().st_ino == before


def test_a_backbone_with_no_true_onnx_form_is_tried_once_and_runs_under_torch(learner, monkeypatch, caplog):
    expected, attempts = cllight.predict("animals", "photos"), []
    monkeypatch.setenv("CLLIGHT_GRAPHS", "empty")
    monkeypatch.setattr(onnx_format, "traced", lambda *_: attempts.append(1))
    monkeypatch.setattr(onnx_format, "converted", lambda *_: one_node("Identity").SerializeToString())
    for run in ("first", "second"):
        write_learner(run)
    assert len(attempts) == 1 and caplog.text.count("other answers") == 1
    assert_same(cllight.load("second").predict(learner[0]), expected)
    monkeypatch.setattr(conversion, "version", lambda package: "newer")
    write_learner("third")
    assert len(attempts) == 2
    source = "import sys; sys.modules['lightning'] = None; import cllight; cllight.load('second')('photos/00.png')"
    subprocess.run([sys.executable, "-c", source], check=True)


def one_node(operator, *initializers, **attributes):
    kind = onnx.TensorProto.INT32 if operator == "Add" else onnx.TensorProto.UINT8  # older runtimes add no bytes
    x, y = (onnx.helper.make_tensor_value_info(name, kind, None) for name in "xy")
    node = onnx.helper.make_node(operator, ["x", *(tensor.name for tensor in initializers)], ["y"], **attributes)
    graph = onnx.helper.make_graph([node], "graph", [x], [y], initializers)
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 18)])


def test_a_graph_may_name_no_other_file_and_no_other_operator():
    weights = onnx.numpy_helper.from_array(np.int32([7]), "weights")
    assert Session(one_node("Add", weights).SerializeToString())(np.int32([1])) == [8]
    Path("beside").write_bytes(np.int32([7]).tobytes())
    onnx.external_data_helper.set_external_data(weights, "beside")
    weights.ClearField("raw_data")
    inner = one_node("Add", weights)
    others = one_node("Constant", value=weights), one_node("If", then_branch=inner.graph)
    for model in (inner, *others, one_node("Gelu", domain="com.microsoft")):
        with pytest.raises(CllightError, match="names another file, or an operator"):
            Session(model.SerializeToString())
    with pytest.raises(CllightError, match="cut short"):
        Session(one_node("Identity").SerializeToString()[:-20])


@pytest.mark.parametrize(
    ("name", "architecture"),
    [
        ("local-dir:photos", None),
        ("test_resnet", {"name": "local-dir:photos", "pretrained_cfg": {}, "arguments": {}}),
        ("test_resnet", {"name": "test_resnet", "pretrained_cfg": {}, "arguments": {"checkpoint_path": "beside"}}),
    ],
)
def test_a_backbone_is_built_from_nothing_outside_the_learner(learner, name, architecture):
    stored = read_stored(Path("animals"))
    state = stored.network.state | {"architecture": architecture, "fingerprint": "another"}
    store("animals", replace(stored, network=Network(stored.network.arguments | {"name": name}, state, 32)))
    with pytest.raises(CllightError, match="not one of timm's own"):
        cllight.load("animals")


@pytest.mark.parametrize(("suffix", "program", "task"), [("onnx", WITH_ONNX, None), ("pt2", WITH_TORCH, "wild")])
def test_an_export_answers_as_predict_does(learner, suffix, program, task):
    before, names = files_in("animals"), {}
    cllight.export("animals", f"animals.{suffix}", task)
    exec(READ + program, names)
    assert_as_predicted([names["classify"](path) for path in learner[0]], learner[0], task=task)
    directions = read_stored(Path("animals")).head.directions
    if task:
        content = Path(f"animals.{suffix}").read_bytes()
        assert [row.tobytes() in content for row in directions] == [False, True, True, False]
    assert files_in("animals") == before and json.dumps(names["classes"]).count(",") == (1 if task else 3)


def test_the_learners_files_are_neither_overwritten_nor_taken_for_photos(learner):
    for name in (DATABASE_FILE, f"{DATABASE_FILE}-journal", "backbone.ckpt", *SERVING_FILES):
        assert "needs it" in refusal(["export", "animals", f"animals/{name}", "--force"])
    for words, cause in (([], "give the FILE"), (["x.pt2", "--serving"], "no FILE")):
        assert cause in refusal(["export", "animals", *words])
    PHOTOS[0].save("animals/picture.png")
    shutil.move("animals", "photos")
    assert list(Found().images_under("photos")) == learner[0]


@pytest.mark.gpu
def test_a_large_job_goes_to_the_gpu(learner, monkeypatch):
    expected = cllight.predict("animals", "photos")
    monkeypatch.setattr(predict, "WORTH_A_GPU", len(expected))
    monkeypatch.setattr(Session, "__init__", None)
    assert_same(cllight.predict("animals", "photos"), expected, 1e-3)
    assert_same(cllight.load("animals", "cuda").predict(learner[0]), expected, 1e-3)


def test_the_manuals_examples(capsys):
    cllight.learn("animals", write_classes("pets", ["cat", "dog"]), "-c", WHITENED_MEANS, *SMALL_BACKBONE, *QUIET)
    Path("holiday").mkdir()
    picture("dog", 99).save("holiday/1.png")
    picture("lion", 99).save("holiday/2.png")
    capsys.readouterr()
    main(commands("predicting.md")[0][1:])
    without_figures = partial(re.sub, r"\d\.\d{4}", "")
    assert without_figures(capsys.readouterr().out) == without_figures(blocks("predicting.md", "text")[0])
    exec(blocks("predicting.md", "python")[0])
    assert capsys.readouterr().out.endswith("\n['dog', 'dog', 'dog']\n")
