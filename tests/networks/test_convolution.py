import pytest
import torch
from torch.nn import functional as F

from leanfit.networks.convolution import ConvNetwork, new_network
from leanfit.networks.pooling import Pool
from leanfit.regularizers.recipe import Recipe
from leanfit.training.losses import log_loss
from leanfit.training.pictures import PicturePopulation


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(5, 32, 7, 10), (40, 64, 14, 9), (1, 32, 1, 1)])
def test_pooling_equals_pytorchs(shape, dtype):
    torch.manual_seed(0)
    x = torch.randn(shape).to(dtype).requires_grad_()
    ours, theirs = Pool()(x), F.max_pool2d(x, 2, ceil_mode=True)
    pull = torch.randn_like(theirs)
    assert torch.equal(ours, theirs)
    assert torch.equal(torch.autograd.grad(ours, x, pull)[0], torch.autograd.grad(theirs, x, pull)[0])


def trained(shape, fused):
    torch.manual_seed(0)
    network, x = new_network(shape, 3, 120.0, 60.0, 0), torch.randint(256, (16, shape[2], *shape[:2]))
    population = PicturePopulation(network, log_loss, 0.05, None, False)
    run = Recipe().attach(network, population.optimizer)
    run.fused = fused
    with run:
        for _ in range(2):
            population.step(((x, torch.arange(16) % 3), None), run)
    return network.eval(), x


@pytest.mark.parametrize("shape", [(16, 16, 1), (45, 61, 3), (100, 100, 3)])
def test_the_folded_network_answers_as_the_trained_one(shape):
    network, x = trained(shape, fused=True)
    torch.testing.assert_close(ConvNetwork.of(network).module()(x), network(x), atol=1e-4, rtol=1e-4)


def test_muons_kernel_equals_its_plain_form_on_convolutions():
    for ours, plain in zip(*(trained((16, 16, 3), fused)[0].parameters() for fused in (True, False)), strict=True):
        assert (ours - plain).norm() < 0.03 * plain.norm() + 1e-6
