import numpy as np
import pytest
import torch

import leanfit
from leanfit.kernels.compile import HAS_BF16
from leanfit.kernels.perceptron import ABSOLUTE_ERROR, CROSS_ENTROPY, SQUARED_ERROR
from leanfit.networks.table import TableNetwork
from leanfit.training.loop import Schedule, train
from leanfit.training.optimizer import Optimizer
from leanfit.training.table import TableBatch, TablePopulation

HEADS = np.array([[0, 3, CROSS_ENTROPY], [3, 1, SQUARED_ERROR], [4, 1, ABSOLUTE_ERROR]])
RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 50, 21)).astype(np.float32)
TARGETS = np.c_[np.eye(3)[RNG.integers(3, size=50)], RNG.normal(size=(50, 2))].astype(np.float32)
TARGETS[:5, :3] = TARGETS[5:9, 3] = np.nan
WEIGHTS = (RNG.poisson(1, (3, 50)) / 50).astype(np.float32)


def population(members=(0, 1, 2), bf16=False, device="cpu"):
    members = np.array(members)
    scale, bias = np.full((len(members), 21), 0.7), np.zeros((len(members), 5))
    network = TableNetwork.initial(members, scale, (70, 9), bias, members % 2, 0.5 + members).to(device)
    head_weights = np.array([[1, 1, 1], [1, 0, 2], [0.5, 1, 0]], np.float32)[members]
    return TablePopulation(network, members.tolist(), 0.01 * (1 + members), HEADS, head_weights, bf16)


def recipe(members=(0, 1, 2)):
    def own(*values):
        return [values[member] for member in members]

    return leanfit.Recipe(
        leanfit.Dropout(own(0, 0.2, 0.5), own(0.1, 0, 0.3)),
        leanfit.WeightDecay(own(0.1, 0, 0.3)),
        leanfit.L1(own(0, 1e-3, 1e-2), on="scale"),
        leanfit.L2(own(1e-3, 0, 0)),
        leanfit.WeightAverage(own(0.9, 0, 0.5)),
        leanfit.EarlyStopping(1),
    )


def gradients(own, fused):
    own.fused = fused
    with recipe().without("EarlyStopping").attach(own.model, own.optimizer, 1, seed=0, member_seeds=own.seeds) as run:
        losses = own.backward(TableBatch(X, TARGETS, WEIGHTS), run)
        return [torch.as_tensor(losses).cpu(), *(weight.grad.cpu().clone() for weight in own.model.parameters())]


def test_the_fused_pass_agrees_with_autograd():
    torch.testing.assert_close(gradients(population(), True), gradients(population(), False), atol=1e-6, rtol=1e-4)


@pytest.mark.skipif(not HAS_BF16, reason="no bf16 on this CPU")
def test_bf16_gradients_are_close_to_float32():
    for rough, exact in zip(gradients(population(bf16=True), True), gradients(population(), True), strict=True):
        assert 0 < (rough - exact).norm() < 0.1 * exact.norm()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_the_gpu_agrees_with_the_cpu():
    torch.testing.assert_close(
        gradients(population(device="cuda"), False), gradients(population(), True), atol=1e-4, rtol=1e-2
    )


def test_the_fused_update_agrees_with_the_plain_one():
    results = []
    for fused in (True, False):
        own = population()
        run = recipe().without("EarlyStopping").attach(own.model, own.optimizer, 5, seed=0, member_seeds=own.seeds)
        run.fused = fused
        with run:
            for _ in range(5):
                own.backward(TableBatch(X, TARGETS, WEIGHTS), run)
                run.take_step()
        results.append(own.model.state_dict())
    torch.testing.assert_close(*results, atol=2e-4, rtol=1e-3)
    assert not torch.equal(results[0]["scale"], population().model.scale)


def trained(members, stops_at):
    own, sizes = population(members), []

    def batches(_):
        while True:
            sizes.append(len(own.model.scale))
            yield TableBatch(X, TARGETS, WEIGHTS[list(members)])

    def validate(run):
        return np.abs(run.step - np.array(stops_at)[list(members)][run.alive])

    history = train(own, recipe(members), batches, Schedule([4, 8, 12, 16, 20]), seed=0, validate=validate)
    return own.model.state_dict(), history, sizes


def test_a_member_gets_the_weights_that_it_would_get_alone_and_costs_nothing_once_stopped():
    together, history, sizes = trained((0, 1, 2), (4, 20, 12))
    assert history.kept_steps.tolist() == [4, 20, 12]
    assert sizes == [3] * 8 + [2] * 8 + [1] * 4
    for member in range(3):
        alone = trained((member,), (4, 20, 12))[0]
        torch.testing.assert_close({name: own[[member]] for name, own in together.items()}, alone, atol=1e-6, rtol=1e-5)


def test_adam_is_pytorchs():
    start, steps = torch.randn(4, 5), torch.randn(6, 4, 5)
    ours, theirs = (torch.nn.Linear(5, 4, bias=False) for _ in range(2))
    reference = torch.optim.Adam(theirs.parameters(), 0.01)
    with leanfit.Recipe().attach(ours, Optimizer([{"method": "adam", "params": [ours.weight], "lr": 0.01}])) as run:
        ours.weight.data, theirs.weight.data = start.clone(), start.clone()
        for gradient in steps:
            ours.weight.grad, theirs.weight.grad = gradient.clone(), gradient.clone()
            run.take_step()
            reference.step()
    torch.testing.assert_close(ours.weight, theirs.weight)


@pytest.mark.parametrize("shape", [(40, 16), (16, 40)])
def test_muon_renewed_at_every_step_moves_as_pytorchs_does(shape):
    ours = torch.nn.ParameterList([torch.zeros(1, *shape)])
    theirs = torch.nn.Parameter(torch.zeros(shape[::-1]))
    group = {"method": "muon", "params": ours, "lr": 0.1, "renew_every": 1, "gram_share": 1.0}
    reference = torch.optim.Muon([theirs], 0.1, weight_decay=0, momentum=0.9)
    with leanfit.Recipe().attach(ours, Optimizer([group]), member_seeds=[0]) as run:
        for gradient in torch.randn(4, *shape, generator=torch.Generator().manual_seed(0)):
            ours[0].grad, theirs.grad = gradient[None].clone(), gradient.T.contiguous()
            run.take_step()
            reference.step()
    assert torch.cosine_similarity(ours[0][0].T.flatten(), theirs.flatten(), 0) > 0.999
    assert ours[0].norm().item() == pytest.approx(theirs.norm().item(), rel=0.2)
