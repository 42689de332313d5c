import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from leanfit.kernels.sparse_layer import GELU, IDENTITY, LEAKY_RELU
from leanfit.sparse.convolution import FastConv2d, FastMaxPool2d
from leanfit.sparse.linear import FastLinear
from leanfit.sparse.matrix import SparseMatrix

ACTIVATIONS = [((IDENTITY, 0), lambda z: z), ((LEAKY_RELU, 0.1), lambda z: F.leaky_relu(z, 0.1)), ((GELU, 0), F.gelu)]


def weights(rng, n_out, n_in):
    height = rng.choice([1, 4])
    kept = (rng.random((-(-n_out // height), n_in)) < rng.choice([0, 0.01, 0.1, 0.3, 1])).repeat(height, 0)[:n_out]
    return torch.tensor(rng.normal(size=(n_out, n_in)) * kept / np.sqrt(n_in)).float(), torch.randn(n_out)


@pytest.mark.parametrize("way", ["sparse tiles", "sparse rows", "dense"])
def test_a_chain_agrees_with_pytorch(way):
    rng = np.random.default_rng(0)
    for trial in range(60):
        widths = rng.choice([1, 3, 16, 33, 130, 400], rng.integers(2, 5)).tolist()
        x = torch.randn(rng.choice([0, 1, 17, 64, 150]), 2 * widths[0])[:, ::2]
        expected, matrices = (x := x * (torch.rand_like(x) < rng.choice([0.05, 1]))), []
        for n_in, n_out in zip(widths, widths[1:], strict=False):  # noqa: RUF007
            (weight, bias), (code, function) = weights(rng, n_out, n_in), ACTIVATIONS[trial % 3]
            matrices.append(SparseMatrix(weight.numpy(), bias.numpy(), *code))
            expected = function(F.linear(expected, weight, bias))
        layer = FastLinear(["chain"], matrices)
        torch.testing.assert_close(layer(x, way), expected, atol=2e-5, rtol=1e-5)
        torch.testing.assert_close(layer(x.bfloat16(), way).float(), expected, atol=0.1, rtol=0.03)


def test_int8_is_close():
    weight, x = torch.randn(40, 64), torch.randn(3, 30, 64)
    error = FastLinear([""], [SparseMatrix(weight.numpy(), None)])(x, "dense int8") - x @ weight.T
    assert 0 < error.norm() < 0.02 * (x @ weight.T).norm()


def test_a_convolution_agrees_with_pytorch():
    rng = np.random.default_rng(0)
    for trial in range(60):
        size, stride, padding, dilation = (tuple(rng.integers(low, 4, 2).tolist()) for low in (1, 1, 0, 1))
        layer = nn.Conv2d(
            int(rng.choice([1, 5, 40])),
            int(rng.choice([1, 6, 32])),
            size,
            stride if trial % 2 else 1,
            padding,
            dilation,
        )
        weight, bias = weights(rng, layer.out_channels, layer.weight[0].numel())
        x = torch.randn(2, layer.in_channels, *rng.integers(7, 20, 2).tolist())
        plain = F.conv2d(x, weight.view_as(layer.weight), bias, layer.stride, padding, dilation)
        fast = FastConv2d("", SparseMatrix(weight.numpy(), bias.numpy(), LEAKY_RELU), layer)
        residual = torch.randn_like(plain)
        for extra in (None, residual, residual[:1, :, :1], 2.0):
            expected = (plain + (0 if extra is None else extra)).relu()
            torch.testing.assert_close(fast(x, extra, "sparse tiles"), expected, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize(("size", "padding"), [(2, 0), (2, 1), (3, 0), (3, 1)])
def test_pooling_agrees_with_pytorch(size, padding):
    for shape in [(3, 3), (8, 9), (41, 70)]:
        x = torch.randn(2, 3, *shape)
        x[0, 0, 1, 1] = torch.nan
        torch.testing.assert_close(FastMaxPool2d(size, padding)(x), F.max_pool2d(x, size, 2, padding), equal_nan=True)
