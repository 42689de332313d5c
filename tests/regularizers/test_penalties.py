import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from sklearn.linear_model import Lasso, MultiTaskLasso
from torch import nn, optim
from torch.nn import functional as F
from toys import attach, data, flat, mlp, train

import leanfit as lf
from leanfit.regularizers.units import group_threshold

OPTIMIZERS = {
    "sgd": lambda parameters: optim.SGD(parameters, 0.3),
    "momentum": lambda parameters: optim.SGD(parameters, 0.05, momentum=0.9),
    "adam": lambda parameters: optim.Adam(parameters, 0.02),
}


def half_squared_error(output, y):
    return (output - y).square().sum(1).mean() / 2


def regression(outputs=1):
    torch.manual_seed(0)
    x = torch.randn(200, 50)
    return x, x[:, :5] @ (1 + torch.rand(5, outputs)) + 2 + 0.1 * torch.randn(200, outputs)


def fitted(part, name, batch, steps=500):
    model = nn.Linear(50, batch[1].shape[1])
    with attach(model, part, optimizer=OPTIMIZERS[name](model.parameters())) as run:
        train(run, batch, steps, half_squared_error)
    return model.weight.detach().numpy()


@pytest.mark.parametrize("part", [lf.L2(0.3), lf.WeightDecay(0.3)])
def test_ridge_closed_form(part):
    x, y = regression()
    centred = (x - x.mean(0)).numpy()
    ridge = np.linalg.solve(centred.T @ centred / 200 + 0.3 * np.eye(50), centred.T @ y.numpy() / 200)
    np.testing.assert_allclose(fitted(part, "sgd", (x, y), 200), ridge.T, atol=1e-4)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_l1_has_lassos_zeros(name):
    x, y = regression()
    lasso = Lasso(0.1, tol=1e-6).fit(x.numpy(), y.numpy()).coef_
    weight = fitted(lf.L1(0.1), name, (x, y))[0]
    assert (lasso == 0).sum() == 45 and np.array_equal(weight == 0, lasso == 0)
    np.testing.assert_allclose(weight, lasso, atol=5e-3)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_group_lasso_equals_multi_task_lasso(name):
    x, y = regression(3)
    expected = MultiTaskLasso(0.2, tol=1e-6).fit(x.numpy(), y.numpy()).coef_
    weight = fitted(lf.GroupLasso(0.2, by="inputs"), name, (x, y))
    assert (expected == 0).sum() == 135 and np.array_equal(weight == 0, expected == 0)
    np.testing.assert_allclose(weight, expected, atol=5e-3)


def test_group_threshold_minimises_its_objective_with_uneven_limits():
    torch.manual_seed(0)
    weight, limit = torch.randn(6, 5).double(), (2 * torch.randn(6, 5)).exp().double() / 2
    for w, t, ours in zip(weight.numpy(), limit.numpy(), group_threshold(weight, limit).numpy(), strict=True):
        best = minimize(lambda u, w=w, t=t: ((u - w) ** 2 / (2 * t)).sum() + np.linalg.norm(u), w, tol=1e-10)
        np.testing.assert_allclose(ours, best.x, atol=1e-3)


@pytest.mark.parametrize("limit", [0.0, 0.1, torch.zeros(2, 3), torch.ones(2, 3)])
def test_a_zero_group_stays_finite(limit):
    assert not group_threshold(torch.zeros(2, 3), limit).any()


def test_group_lasso_kills_whole_neurons():
    model = mlp()
    with attach(model, lf.GroupLasso(0.05, on="0"), optimizer=optim.Adam(model.parameters(), 0.02)) as run:
        train(run, data(), 150)
    zeros = model[0].weight == 0
    assert 0 < zeros.all(1).sum() < 16 and torch.equal(zeros.all(1), zeros.any(1))


@pytest.mark.parametrize(
    ("part", "formula"),
    [
        (lf.L2(0.5), lambda w, g: w - 0.1 * (g + 0.5 * w)),
        (lf.WeightDecay(0.5), lambda w, g: w - 0.1 * (g + 0.5 * w)),
        (lf.L1(0.5, proximal=False), lambda w, g: w - 0.1 * (g + 0.5 * w.sign())),
        (lf.L1(0.5), lambda w, g: F.softshrink(w - 0.1 * g, 0.05)),
        (lf.MaxNorm(0.55), lambda w, g: (w - 0.1 * g).renorm(2, 0, 0.55)),
        (lf.L2(torch.arange(6.0)), lambda w, g: w - 0.1 * (g + torch.arange(6.0) * w)),
        (lf.WeightDecay(5.0, toward="initial"), lambda w, g: w - 0.1 * g),
    ],
)
def test_one_step_is_the_formula(part, formula):
    model, (x, y) = mlp(6, 3), data()
    weight, bias = (parameter.detach().clone() for parameter in model.parameters())
    gradient, bias_gradient = torch.autograd.grad(F.cross_entropy(model(x), y), list(model.parameters()))
    with attach(model, part) as run:
        train(run, (x, y))
    torch.testing.assert_close(model[0].weight, formula(weight, gradient))
    torch.testing.assert_close(model[0].bias, bias - 0.1 * bias_gradient)


def test_max_norm_finds_a_transposed_convolutions_outputs():
    layer = nn.ConvTranspose2d(2, 5, 3)
    expected = layer.weight.detach().renorm(2, 1, 0.1)
    with attach(layer, lf.MaxNorm(0.1)) as run:
        run.optimizer.step()
    torch.testing.assert_close(layer.weight, expected)


def test_weight_decay_equals_adamw():
    ours, theirs = mlp(), mlp()
    with attach(ours, lf.WeightDecay(0.5), optimizer=optim.Adam(ours.parameters(), 0.01)) as run:
        train(run, data(), 5)
    groups = [{"params": [p], "weight_decay": 0.5 * (p.ndim > 1)} for p in theirs.parameters()]
    with attach(theirs, optimizer=optim.AdamW(groups, 0.01)) as run:
        train(run, data(), 5)
    torch.testing.assert_close(flat(ours), flat(theirs))


def test_biases_and_gains_are_spared_unless_named():
    for on, shrunk in [(None, ["0.weight"]), ("1", ["1.weight"]), ("*.bias", ["0.bias"])]:
        model = nn.Sequential(nn.Linear(3, 3), nn.LayerNorm((2, 3)), nn.BatchNorm1d(2))
        before = {name: parameter.clone() for name, parameter in model.named_parameters()}
        with attach(model, lf.WeightDecay(1.0, on=on)) as run:
            run.optimizer.step()
        assert [name for name, p in model.named_parameters() if not torch.equal(p, before[name])] == shrunk


def test_penalties_are_reported_apart_by_layer_and_a_tied_weight_counts_once():
    model = mlp(4, 4, 4, 2)
    lf.tie(model[0], model[2])
    first, last = model[0].weight.detach(), model[4].weight.detach()
    with attach(model, lf.L2({"*": 1.0, "4": 3.0}), lf.L1(2.0, on="4"), lf.GroupLasso(1.0, on="0")) as run:
        l2 = first.square().sum() / 2 + 3 * last.square().sum() / 2
        expected = {"L2": l2, "L1": 2 * last.abs().sum(), "GroupLasso": first.norm(dim=1).sum()}
        assert run.penalties() == pytest.approx({name: value.item() for name, value in expected.items()})
        torch.testing.assert_close(run.penalty(), l2)


def test_the_penalty_does_not_depend_on_the_batch_size():
    (x, y), results = data(), []
    for copies in (1, 16):
        model = mlp()
        with attach(model, lf.L2(0.1), lf.L1(0.01)) as run:
            train(run, (x.repeat(copies, 1), y.repeat(copies)), 3)
        results.append(flat(model))
    torch.testing.assert_close(*results)


def test_decay_by_both_the_optimiser_and_the_recipe_warns():
    model = mlp()
    with pytest.warns(match="weight_decay=0"), attach(model, lf.L2(0.1), optimizer=optim.AdamW(model.parameters())):
        pass


def test_decay_does_not_end_in_denormals():
    model = mlp()
    with attach(model, lf.WeightDecay(5.9)) as run:  # 0.41 ** 100 is about 1e-39.
        for _ in range(99):
            run.optimizer.step()
        assert model[0].weight.any()
        run.optimizer.step()
        assert not model[0].weight.any()


def test_the_books_stiff_polynomial_under_lbfgs():
    torch.manual_seed(0)
    points, strengths = torch.linspace(-1, 1, 7).double(), torch.tensor([0, 0, 2000, 2000]).double()
    x, y = points[:, None] ** torch.arange(1, 5), (points.square() + 0.1 * torch.randn(7))[:, None]
    model = nn.Linear(4, 1, bias=False).double()
    optimizer = optim.LBFGS(model.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = half_squared_error(model(x), y) + run.penalty()
        loss.backward()
        return loss

    with attach(model, lf.L2(strengths), optimizer=optimizer) as run:
        optimizer.step(closure)
    expected = torch.linalg.solve(x.T @ x / 7 + strengths.diag(), x.T @ y / 7).T
    torch.testing.assert_close(model.weight, expected, atol=1e-3, rtol=0)
    assert model.weight[0, 2:].abs().max() < 1e-4


def test_a_schedule_follows_the_fraction_of_steps_taken():
    model = mlp(2, 2)
    expected = model[0].weight.detach() * (1 - 0.0) * (1 - 0.1) * (1 - 0.2) * (1 - 0.2)
    with attach(model, lf.WeightDecay(lf.Ramp(0.0, 2.0, until=0.5)), steps=4) as run:
        for _ in range(4):
            run.optimizer.step()
    torch.testing.assert_close(model[0].weight, expected)


@pytest.mark.parametrize("part", [lf.L1(0.3), lf.GroupLasso(3.0)], ids=repr)
def test_weights_on_an_input_that_is_always_zero_reach_zero_under_adam(part):
    model, x = torch.nn.Linear(4, 3), torch.randn(32, 4) * torch.tensor([0, 1, 1, 1])
    lf.fit(model, (x, torch.zeros(32, 3)), recipe=part, epochs=40, lr=1e-4, verbose=False)
    assert not model.weight[:, 0].any()
