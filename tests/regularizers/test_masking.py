"""Dropout, DropConnect, stochastic depth, Monte Carlo predictions and TopK."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from toys import attach, data, flat, mlp

import leanfit as lf
from leanfit.kernels.masks import fill_masks
from leanfit.regularizers.masks import hashed_masks
from leanfit.regularizers.topk import TopK, top_k


def dropped(mask):
    return (mask == 0).float().mean().item()


def test_dropout_multiplies_each_example_by_its_own_mask():
    model, (x, _) = mlp(6, 16, 3), data(2000, 6)
    plain = copy.deepcopy(model)
    with attach(model, lf.Dropout(hidden=0.5, inputs=0.2)) as run:
        output, masks = model(x), run.masks()
        torch.testing.assert_close(output, plain[2](plain[:2](x * masks["0"]) * masks["2"]))
        assert (dropped(masks["0"]), dropped(masks["2"])) == pytest.approx((0.2, 0.5), abs=0.015)
        assert masks["0"].max() == 1.25 and len(masks["2"].unique(dim=0)) > 1900
        assert torch.equal(model.eval()(x), plain(x))


def test_the_books_dropout_scales_at_test_time_and_folds_on_exit():
    model, (x, _) = mlp(6, 16, 3), data()
    expected = model[2](model[:2](x * 0.8) * 0.5)
    with attach(model, lf.Dropout(0.5, 0.2, inverted=False)) as run:
        model(x)
        assert run.masks()["2"].max() == 1
        torch.testing.assert_close(model.eval()(x), expected)
    torch.testing.assert_close(model(x), expected)


def test_the_books_dropout_refuses_to_fold_into_a_tied_weight():
    model = mlp(4, 4, 4)
    lf.tie(model[0], model[2])
    with pytest.raises(lf.SettingError, match="fold"), attach(model, lf.Dropout(inverted=False)):
        pass


def test_a_dropout_module_takes_the_rate_and_gets_no_twin():
    model, seen = nn.Sequential(nn.Linear(6, 50), nn.Dropout(0.1), nn.Linear(50, 3)), []
    model[2].register_forward_hook(lambda _, args, output: seen.append(args[0]))
    with attach(model, lf.Dropout(0.4)):
        model(data(400, 6)[0])
    assert dropped(seen[0]) == pytest.approx(0.4, abs=0.02) and model[1].p == 0.1 and model[1].training


def test_dropout_on_channels():
    model = nn.Sequential(nn.Conv2d(1, 8, 1), nn.Conv2d(8, 2, 1))
    with attach(model, lf.Dropout(channels=True)) as run:
        model(torch.ones(5, 1, 3, 3))
    assert run.masks()["1"].shape == (5, 8, 1, 1)


def test_the_mask_kernel_equals_its_plain_form():
    keys, rates, filled = np.array([7, 2**32 - 1]), np.array([0.1, 0.7]), np.empty((2, 999), np.float32)
    fill_masks(filled, keys, rates, True)
    assert np.array_equal(filled, hashed_masks(lambda: keys, rates, 999, True, torch.device("cpu")))


def test_dropconnect_leaves_the_weights_alone_and_is_off_in_eval():
    model, (x, _) = nn.Linear(6, 200), data()
    before, plain, weight = flat(model), model(x), model.weight
    with attach(model, lf.DropConnect(0.3)) as run:
        for _ in range(100):
            output = model(x)
        torch.testing.assert_close(output, F.linear(x, weight * run.masks()["weight"], model.bias))
        assert dropped(run.masks()["weight"]) == pytest.approx(0.3, abs=0.05)
        with pytest.raises(RuntimeError):
            model(x[:, :2])
        assert model.weight is weight and torch.equal(flat(model), before)
        assert torch.equal(model.eval()(x), plain)


@pytest.mark.parametrize("name", ["weight_hh_l0", "out_proj.weight"])
def test_dropconnect_reaches_weights_that_are_read_indirectly(name):
    recurrent, (x, _) = name == "weight_hh_l0", data(5, 3, 6)
    model = nn.LSTM(6, 4) if recurrent else nn.MultiheadAttention(6, 2)
    with attach(model, lf.DropConnect(on=name)) as run:
        for _ in range(2):
            model.zero_grad()
            model(*[x] * (1 if recurrent else 3))[0].sum().backward()
            assert torch.equal(model.get_parameter(name).grad != 0, run.masks()[name] != 0)
            model, x = model.double(), x.double()


@pytest.mark.parametrize("batch_first", [True, False])
def test_stochastic_depth_skips_deeper_blocks_more_often_for_each_row(batch_first):
    layer = nn.TransformerEncoderLayer(4, 1, 4, dropout=0.0, batch_first=batch_first)
    model = nn.Sequential(layer, copy.deepcopy(layer))
    x = torch.randn((900, 2, 4) if batch_first else (2, 900, 4))
    with attach(model, lf.StochasticDepth(0.6, on=nn.TransformerEncoderLayer)) as run:
        output = model(x)
    first, second = run.masks().values()
    assert first.numel() == 900 and (dropped(first), dropped(second)) == pytest.approx((0.3, 0.6), abs=0.05)
    middle = x + first * (model[0](x) - x)
    torch.testing.assert_close(output, middle + second * (model[1](middle) - middle))


def test_stochastic_depth_zeroes_a_branch_and_spares_a_block_that_changes_shape():
    model, (x, _) = mlp(6, 3), data()
    plain = model(x)
    with attach(model, lf.StochasticDepth(0.5, on="0", branches=True)) as run:
        torch.testing.assert_close(model(x), plain * run.masks()["0"])
    with attach(model, lf.StochasticDepth(0.5, on="0")):
        assert torch.equal(model(x), plain)


def test_monte_carlo_gives_dropouts_mean_and_spread_and_disturbs_nothing():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(2, eps=1e-12)

        def forward(self, x):
            return F.dropout(self.norm(x), 0.2, self.training)

    model, x, random_state = Net().eval(), torch.tensor([[1.0, 2.0]] * 3), torch.get_rng_state()
    model.norm.train()
    mean, spread = lf.monte_carlo(model, x, samples=1000, seed=0)
    torch.testing.assert_close((mean, spread), (x, x / 2), rtol=0.1, atol=0)
    assert model.norm.training and not model.training and not model.norm.running_mean.any()
    assert torch.equal(torch.get_rng_state(), random_state)


def test_monte_carlo_warns_without_noise_and_takes_it_from_a_recipe():
    model, (x, _) = mlp(), data()
    with pytest.warns(match="Every sample"):
        lf.monte_carlo(model, x)
    before, recipe = flat(model), lf.Recipe(lf.Dropout(inverted=False), lf.L1(0.1))
    assert lf.monte_carlo(model, x, recipe=recipe).spread.all() and torch.equal(flat(model), before)


def test_top_k_keeps_the_largest_in_size():
    assert top_k(torch.tensor([[1.0, -5, 2, 3]]), 0.5).tolist() == [[0, -5, 0, 3]]


def test_top_k_stays_with_the_model_and_is_replaced_by_the_next():
    model, (x, _) = mlp(6, 16, 3), data()
    hidden, last = model[:2](x), copy.deepcopy(model[2])
    for count in (2, 4):
        with attach(model, TopK(count / 16)):
            pass
        expected = last(hidden * (hidden >= hidden.sort(descending=True).values[:, count - 1, None]))
        torch.testing.assert_close(pickle.loads(pickle.dumps(model)).eval()(x), expected)


def test_top_k_follows_a_schedule_and_picks_channels():
    model, seen = nn.Sequential(nn.Conv1d(2, 8, 1), nn.Conv1d(8, 1, 1)), []
    model[1].register_forward_hook(lambda _, args, output: seen.append(args[0].count_nonzero(1).unique().item()))
    with attach(model, TopK(lf.Ramp(1.0, 0.25)), steps=3) as run:
        for _ in range(3):
            model(torch.randn(4, 2, 5))
            run.optimizer.step()
    model(torch.randn(4, 2, 5))
    assert seen == [8, 6, 4, 2]
