"""Several blocks of a timm model, read in one pass."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from cllight.errors import CllightError
from cllight.methods import Ridge, WhitenedMeans
from cllight.networks import Backbone, readout

SWIN = {"embed_dim": 8, "depths": (1, 1, 1, 1), "num_heads": (1, 1, 1, 1)}
MODELS = [
    ("test_vit", {}, (64,) * 6),
    ("test_vit2", {}, (64,) * 3),  # averages its tokens, and has a register
    ("test_vit3", {}, (96,) * 4),  # pools by attention
    ("cait_xxs24_224", {"depth": 4, "embed_dim": 16}, (16,) * 4),  # its class token joins after the blocks
    ("test_resnet", {}, (96, 192, 48)),
    ("test_convnext", {}, (64, 48, 32)),
    ("swin_tiny_patch4_window7_224", SWIN, (64, 32, 16)),  # channels last
    ("test_vit", {"depth": 1}, (64,)),
]


def backbone(name="test_vit", readout="blocks", **options):
    return Backbone(name, image_size=64, options={"pretrained": False, **options}, readout=readout)


@pytest.mark.parametrize(("name", "options", "widths"), MODELS)
def test_the_first_group_is_the_models_own_output(name, options, widths):
    x, blocks, last = torch.rand(2, 3, 40, 40), *(backbone(name, each, **options) for each in ("blocks", "last"))
    features = blocks.pretrained(x)
    assert blocks.pretrained.widths == widths and features.shape == (2, sum(widths))
    assert last.pretrained.widths == widths[:1]
    assert torch.equal(features[:, : widths[0]], last.pretrained(x))
    assert blocks.pretrained.fingerprint != last.pretrained.fingerprint


def test_the_groups_are_timms_own_intermediates():
    pretrained, x = backbone(depth=4).pretrained, torch.rand(2, 3, 40, 40)
    prepared = (pretrained.preprocessing(x) - pretrained.mean) / pretrained.std
    half, late, last = pretrained.model.forward_intermediates(
        prepared, [1, 2, 3], return_prefix_tokens=True, norm=True, output_fmt="NLC", intermediates_only=True
    )
    expected = [last[1], late[1], half[0], last[0], late[0], half[1]]
    torch.testing.assert_close(pretrained(x), torch.cat([tokens.mean(1) for tokens in expected], dim=1))


@pytest.mark.parametrize(
    ("name", "options", "layers", "middles"),
    [
        ("test_vit", {"depth": 6}, [2, 3, 1], [slice(1, 3)] * 3),
        ("test_resnet", {}, [3, 2], [slice(1, 3), slice(2, 6)]),
    ],
)
def test_centres_are_the_middles_of_timms_own_maps(name, options, layers, middles):
    pretrained, x = backbone(name, "centres", **options).pretrained, torch.rand(2, 3, 40, 40)
    model, prepared = pretrained.model, pretrained.prepared(x)
    maps = [model.forward_intermediates(prepared, [at], norm=True, intermediates_only=True)[0] for at in layers]
    means = [grid[:, :, middle, middle].mean((2, 3)) for grid, middle in zip(maps, middles, strict=True)]
    torch.testing.assert_close(pretrained(x), torch.cat([model(prepared), *means], dim=1))
    assert pretrained.fingerprint != backbone(name, **options).pretrained.fingerprint


def test_a_wide_model_gives_the_groups_that_fit(monkeypatch):
    monkeypatch.setattr(readout, "WIDEST", 200)
    assert backbone(depth=3).pretrained.widths == (64, 64, 64)
    monkeypatch.setattr(readout, "WIDEST", 10)
    assert backbone(depth=5).pretrained.widths == (64,)


def test_the_method_chooses_unless_the_user_has():
    plain = Ridge(network=backbone(readout=None)).body.pretrained
    assert plain.widths == (64,) and plain.fingerprint == backbone(readout="last").pretrained.fingerprint
    assert WhitenedMeans(network=backbone(readout="last")).body.pretrained.widths == (64,)
    body = WhitenedMeans(network=backbone(readout=None)).body
    rebuilt, x = backbone(readout=body.readout), torch.rand(2, 3, 40, 40)
    rebuilt.restore(body.pretrained.state_dict())
    assert body.readout == "blocks" and torch.equal(rebuilt.pretrained(x), body.pretrained(x))
    with pytest.raises(CllightError, match="last or blocks"):
        backbone(readout="all")


def test_threads_do_not_mix_their_images():
    pretrained, images = backbone().pretrained, torch.rand(12, 1, 3, 40, 40)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(pretrained, images))
    torch.testing.assert_close(together, [pretrained(x) for x in images])


def test_it_can_be_exported():
    pretrained, x = backbone(depth=2).pretrained, torch.rand(3, 3, 64, 64)
    program = torch.export.export(pretrained, (x[:2],), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    torch.testing.assert_close(program.module()(x), pretrained(x))
