import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance
from torch import nn

import leanfit as lf
from leanfit.regularizers import geometry
from leanfit.regularizers.colour import colour_changes
from leanfit.regularizers.pixels import recolour, warp


def pictures(*shape, dtype=torch.uint8):
    return torch.randint(256, shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def augmented(batch, *parts):
    with lf.Recipe(*parts).attach(nn.Identity(), None, seed=0) as run:
        return run.augment(batch)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("shape", [(40, 3, 19, 33), (3, 1, 8, 5), (2, 4, 1, 7), (2, 3, 2, 2)])
def test_the_kernels_equal_pytorch(shape, dtype, layout):
    x, rng, (n, channels, height, width) = pictures(*shape, dtype=dtype), np.random.default_rng(0), shape
    x = x.contiguous(memory_format=layout)
    moves = geometry.rotations(n, 180, rng) @ geometry.shifts(n, 0.5, (width, height), rng)
    for function, matrices in ((warp, moves), (recolour, colour_changes(n, channels, 0.9, 0.3, rng))):
        slack = 1 if dtype is torch.uint8 else 0.01
        torch.testing.assert_close(function(x, matrices), function(x, matrices, fused=False), atol=slack, rtol=0)


def test_flips_and_shifts_are_exact_and_drawn_for_each_picture():
    x = pictures(1, 3, 12, 20).expand(200, -1, -1, -1)
    flipped = augmented(x, lf.Flip())
    mirrored = (flipped == x.flip(3)).flatten(1).all(1)
    assert 70 < mirrored.sum() < 130 and torch.equal(flipped[~mirrored], x[~mirrored])
    assert torch.equal(augmented(x, lf.Flip(1.0, vertical=True)), x.flip(2))
    padded = np.pad(x[0], [(0, 0), (1, 1), (2, 2)], "edge")
    windows = {padded[:, top : top + 12, left : left + 20].tobytes() for top in range(3) for left in range(5)}
    assert {own.numpy().tobytes() for own in augmented(x, lf.Shift(0.1))} == windows


def test_a_turn_and_a_change_of_saturation_agree_with_pillow():
    x = pictures(1, 3, 16, 16)
    image = Image.fromarray(x[0].permute(1, 2, 0).numpy())
    quarter = warp(x, np.array([[[0, -1, 0], [1, 0, 0], [0, 0, 1]]]))[0].permute(1, 2, 0)
    assert np.array_equal(quarter, image.rotate(90))

    class Fixed:
        def uniform(self, low, high, size):
            return np.array([1, 1, 0.5]).reshape(size) if len(size) == 4 else np.zeros(size)

    pale = recolour(x, colour_changes(1, 3, 0.5, 0, Fixed()))[0].permute(1, 2, 0)
    np.testing.assert_allclose(pale.float(), np.asarray(ImageEnhance.Color(image).enhance(0.5), float), atol=1.5)


def test_crops_stay_inside_the_picture():
    boxes = geometry.crops(500, 0.6, 1.3, (30, 20), np.random.default_rng(0))
    corners = boxes @ np.array([[-15, -10, 1], [15, 10, 1]]).T
    assert (np.abs(corners[:, :2]) <= np.array([[15], [10]]) + 1e-9).all()
    assert 0.39 < np.linalg.det(boxes).min() < 0.45


def test_neighbouring_moves_read_the_pixels_once_and_keep_their_order(monkeypatch):
    x, calls = pictures(16, 3, 12, 12), []
    apart = augmented(x, lf.Shift(0.2), lf.Noise(0), lf.Flip(1.0))
    monkeypatch.setattr(geometry, "warp", lambda *args, **kwargs: calls.append(1) or warp(*args, **kwargs))
    assert torch.equal(augmented(x, lf.Shift(0.2), lf.Flip(1.0)), apart)
    augmented(x, lf.picture_policy(flip=True))
    assert len(calls) == 2


def test_a_segmentation_mask_moves_with_its_picture():
    x = pictures(8, 1, 12, 12)
    moved = augmented({"image": x, "labels": x[:, 0].long()}, lf.Flip(), lf.Shift(0.3))
    assert torch.equal(moved["image"][:, 0].long(), moved["labels"]) and not torch.equal(moved["image"], x)
    _, mask = augmented((x, 7 * (x[:, 0] > 128).long()), lf.Rotate(40))
    assert mask.unique().tolist() == [0, 7]


def test_a_wrong_layout_is_named():
    with pytest.raises(lf.DataError, match="permute"):
        augmented(pictures(4, 32, 32, 3), lf.Shift())
    with pytest.raises(lf.DataError, match=r"\(rows, channels, height, width\)"):
        augmented(torch.zeros(4, 10), lf.Colour())
