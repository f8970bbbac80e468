"""Sources, and their division into tasks."""

import gzip
import hashlib
import http.server
import struct
import threading
from functools import partial

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image, ImageEnhance, ImageOps
from support import blobs

from cllight.data import TaskStream, augmix
from cllight.data.augment import crop_and_flip
from cllight.data.sources import load_dataset
from cllight.data.splits import SUPERCLASSES, even_groups, scramble
from cllight.errors import CllightError
from cllight.memory.replay import Reservoir


def stream(root, **options):
    made = TaskStream("blobs", str(root), **options)
    made.setup()
    return made


@pytest.mark.parametrize("seed", range(12))
def test_every_image_is_in_one_task_under_its_own_name(tmp_path, seed):
    random = np.random.default_rng(seed)
    classes = int(random.integers(2, 12))
    arrays = blobs(classes, train=int(random.integers(3, 9)), test=2)
    np.savez(tmp_path / "blobs.npz", **arrays)
    tasks = int(random.integers(1, classes + 1))
    made = stream(tmp_path, tasks=tasks, order_seed=seed, validation=0.2)
    sizes = [len(task.outputs) for task in made.tasks]
    assert sum(sizes) == classes and max(sizes) - min(sizes) <= 1
    for split, parts in (("train", ("train", "validation")), ("test", ("test",))):
        batches = [getattr(task, part)[:] for task in made.tasks for part in parts]
        found = [
            (x.permute(1, 2, 0).numpy().tobytes(), made.classes[y])
            for batch in batches
            for x, y in zip(batch.x, batch.y, strict=True)
        ]
        expected = [
            (x.tobytes(), arrays["classes"][y]) for x, y in zip(arrays[f"x_{split}"], arrays[f"y_{split}"], strict=True)
        ]
        assert sorted(found) == sorted(expected)
        assert all(
            y in made.tasks[task].outputs
            for batch in batches
            for y, task in zip(batch.y.tolist(), batch.task, strict=True)
        )


def test_the_published_orders_and_layout():
    assert even_groups(100, 20, 37)[0] == [61, 49, 86, 78, 5]
    assert sorted(label for group in SUPERCLASSES for label in group) == list(range(100))
    record = np.arange(3072)
    true_image = record.reshape(3, 32, 32).transpose(1, 2, 0)
    assert scramble(true_image[None])[0, 5, 7, 2] == record[96 * 5 + 3 * 7 + 2]


def test_domains_permute_the_same_images(data):
    first, second = (task.test for task in stream(data, scenario="domain", tasks=2).tasks)
    one, two = (each.subset(each.rows.argsort())[:] for each in (first, second))
    assert torch.equal(one.y, two.y) and not torch.equal(one.x, two.x)
    assert sorted(one.x.flatten(1).T.tolist()) == sorted(two.x.flatten(1).T.tolist())


def test_even_samples_and_batches(data):
    train = stream(data, tasks=2).tasks[0].train
    assert sorted(train.sample_evenly(8).labels.bincount().tolist()) == [2, 3, 3]
    assert len(train.sample_evenly(999)) == 45
    assert [[len(batch.y) for batch in train.subset(slice(count)).batches(4)] for count in (0, 1, 8, 9, 10)] == [
        [],
        [1],
        [4, 4],
        [4, 5],
        [4, 4, 2],
    ]


def test_a_reservoir_is_uniform(data):
    batch = stream(data, tasks=1).tasks[0].train[:40]._replace(y=torch.arange(40))
    counts = torch.zeros(40)
    for _ in range(1000):
        reservoir = Reservoir(10)
        for start in range(0, 40, 16):
            reservoir.offer(batch.take(slice(start, start + 16)))
        assert torch.equal(reservoir.x, batch.x[reservoir.y]) and len(reservoir.y.unique()) == 10
        counts[reservoir.y] += 1
    assert (counts - 250).abs().max() < 55


def test_crops_and_flips_are_windows_of_the_padded_image():
    image = torch.randint(1, 256, (1, 3, 5, 6), dtype=torch.uint8)
    padded = torch.nn.functional.pad(image[0], (1, 1, 1, 1))
    windows = [padded[:, top : top + 5, left : left + 6] for top in range(3) for left in range(3)]
    expected = {str(each.tolist()) for window in windows for each in (window, window.flip(2))}
    assert {str(each.tolist()) for each in crop_and_flip(image.expand(400, -1, -1, -1), 1, True)} == expected


@pytest.mark.parametrize(
    ("operation", "by_pillow", "tolerance"),
    [
        (-1, lambda image: image, 0),
        (augmix.AUTOCONTRAST, ImageOps.autocontrast, 1),
        (augmix.EQUALISE, ImageOps.equalize, 4),
        (augmix.POSTERISE, partial(ImageOps.posterize, bits=4), 0),
        (augmix.SOLARISE, partial(ImageOps.solarize, threshold=231), 0),
        (augmix.COLOUR, lambda image: ImageEnhance.Color(image).enhance(0.28), 1),
        (augmix.CONTRAST, lambda image: ImageEnhance.Contrast(image).enhance(0.28), 1),
        (augmix.BRIGHTNESS, lambda image: ImageEnhance.Brightness(image).enhance(0.28), 1),
        (augmix.SHARPNESS, lambda image: ImageEnhance.Sharpness(image).enhance(0.28), 1),
    ],
)
def test_augmix_operations_match_pillow(operation, by_pillow, tolerance):
    pixels = np.random.default_rng(0).integers(20, 245, (128, 128, 3), dtype=np.uint8)
    x = torch.from_numpy(pixels).permute(2, 0, 1)[None].float()
    found = augmix.apply_operations(x, torch.tensor([operation]), torch.tensor([0.1]))[0].permute(1, 2, 0).numpy()
    assert np.abs(found - np.asarray(by_pillow(Image.fromarray(pixels))))[1:-1, 1:-1].max() <= tolerance


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x_train": np.zeros((90, 8, 8, 3))}, "uint8"),
        ({"x_train": np.zeros((90, 3, 8, 8), np.uint8)}, "channels last"),
        ({"x_test": np.zeros((36, 9, 9, 3), np.uint8)}, "differ in shape"),
        ({"y_train": np.zeros(89, int)}, "89 labels"),
        ({"y_train": np.full(90, 0.5)}, "whole numbers"),
        ({"y_test": np.full(36, 6)}, "outside 0 to 5"),
        ({"y_train": np.zeros(90, int)}, "no training image of class class 1"),
        ({"y_test": np.zeros(36, int)}, "no test image"),
        ({"y_test": None}, "lacks the arrays y_test"),
        ({"classes": np.array([{}] * 6)}, "not a readable"),
    ],
)
def test_bad_archives(tmp_path, change, cause):
    np.savez(tmp_path / "blobs.npz", **{name: value for name, value in (blobs() | change).items() if value is not None})
    with pytest.raises(CllightError, match=cause):
        stream(tmp_path, tasks=3)


def test_labels_as_other_tools_save_them(tmp_path, data):
    arrays = blobs()
    del arrays["classes"]
    np.savez(tmp_path / "blobs.npz", **arrays | {name: arrays[name][:, None] + 1.0 for name in ("y_train", "y_test")})
    assert load_dataset("blobs", str(tmp_path)).fingerprint == load_dataset("blobs", str(data)).fingerprint


def write_folders(root, arrays, splits):
    for split, name in splits.items():
        for index, (x, y) in enumerate(zip(arrays[f"x_{split}"], arrays[f"y_{split}"], strict=True)):
            folder = root / name / arrays["classes"][y]
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(x).save(folder / f"{index:03}.PNG")
            (folder / f"._{index:03}.PNG").write_bytes(b"resource fork")
            (folder / "Thumbs.db").write_bytes(b"")


@pytest.mark.parametrize("held_out", ["test", "val"])
def test_class_folders_hold_the_same_images(tmp_path, held_out):
    arrays = blobs()
    write_folders(tmp_path / "blobs", arrays, {"train": "train", "test": held_out})
    dataset = load_dataset("blobs", str(tmp_path))
    assert dataset.classes == arrays["classes"].tolist()
    for split in ("train", "test"):
        order = np.argsort(arrays[f"y_{split}"], kind="stable")
        assert np.array_equal(getattr(dataset, f"x_{split}"), arrays[f"x_{split}"][order])
        assert np.array_equal(getattr(dataset, f"y_{split}"), arrays[f"y_{split}"][order])


def test_undivided_folders_are_split_and_resized(tmp_path):
    write_folders(tmp_path / "miniimagenet", blobs(train=12), {"train": ""})
    dataset = load_dataset("miniimagenet", str(tmp_path))
    assert (dataset.x_train.shape, dataset.x_test.shape) == ((60, 84, 84, 3), (12, 84, 84, 3))
    (tmp_path / "miniimagenet/class 2/broken.jpg").write_text("not a picture")
    with pytest.raises(CllightError, match=r"class 2/broken\.jpg"):
        load_dataset("miniimagenet", str(tmp_path))


def test_splits_with_different_classes_are_pooled(tmp_path):
    write_folders(tmp_path / "blobs", blobs(train=12), {"train": "train"})
    (tmp_path / "blobs/val").mkdir()
    (tmp_path / "blobs/train/class 5").rename(tmp_path / "blobs/val/class 5")
    assert np.bincount(load_dataset("blobs", str(tmp_path)).y_test).tolist() == [2] * 6


def test_download_from_a_loopback_server(tmp_path, monkeypatch):
    arrays, resources, served = blobs(10, 3, 1, (28, 28)), [], tmp_path / "served"
    served.mkdir()
    for split, prefix in (("train", "train"), ("test", "t10k")):
        for key, name in (("x", "images-idx3"), ("y", "labels-idx1")):
            array = arrays[f"{key}_{split}"].astype(np.uint8)
            content = gzip.compress(
                struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
            )
            (served / f"{prefix}-{name}-ubyte.gz").write_bytes(content)
            resources.append((f"{prefix}-{name}-ubyte.gz", hashlib.md5(content).hexdigest()))
    server = http.server.HTTPServer(("127.0.0.1", 0), partial(http.server.SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(torchvision.datasets.MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
    monkeypatch.setattr(torchvision.datasets.MNIST, "resources", resources)
    try:
        dataset = load_dataset("mnist")
    finally:
        server.shutdown()
        server.server_close()
    assert np.array_equal(dataset.x_train[..., 0], arrays["x_train"]) and np.array_equal(
        dataset.y_test, arrays["y_test"]
    )
    assert load_dataset("mnist").fingerprint == dataset.fingerprint
    with pytest.raises(CllightError, match=r"cannot be downloaded: put .*elsewhere/mnist\.npz"):
        load_dataset("mnist", "elsewhere")
