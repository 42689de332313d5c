import numpy as np
import pytest
import torch
from torch import nn
from toys import attach, data, flat, mlp, tiny_bert, train

import leanfit as lf
from leanfit.networks.table import TableNetwork
from leanfit.regularizers.pruning import Prune, prune
from leanfit.training.optimizer import Optimizer
from leanfit.training.population import Population


def zeros(model):
    return [int((p == 0).sum()) for p in model.parameters() if p.ndim > 1]


def whole_blocks(weight):
    """For (outputs, inputs)."""
    return all(torch.equal(block.all(0), block.any(0)) for block in (weight != 0).split(4))


def test_one_layer_agrees_with_pytorchs_pruning():
    from torch.nn.utils import prune as theirs

    ours, reference = mlp(9, 7), mlp(9, 7)
    masks = prune(ours.requires_grad_(False), 0.7)
    theirs.l1_unstructured(reference[0], "weight", 0.7)
    assert torch.equal(ours[0].weight, reference[0].weight)
    assert torch.equal(masks["0.weight"], reference[0].weight_mask.bool())


@pytest.mark.parametrize("pattern", ["weight", "block"])
@pytest.mark.parametrize("sparsity", [0.5, 0.95, 0.999])
def test_the_budget_is_met_whatever_the_scales_and_no_layer_is_emptied(pattern, sparsity):
    model, rescaled = mlp(20, 256, 254, 2), mlp(20, 256, 254, 2)
    rescaled[2].weight.data /= 1024
    masks = prune(model, sparsity, pattern)
    prune(rescaled, sparsity, pattern)
    total = sum(mask.numel() for mask in masks.values())
    assert 0 <= sum(zeros(model)) - round(sparsity * total) < (1 if pattern == "weight" else 4)
    assert zeros(model) == zeros(rescaled) and all(mask.any() for mask in masks.values())
    assert all(map(whole_blocks, masks.values())) == (pattern == "block")
    if sparsity < 0.99:
        assert model(torch.randn(8, 20)).std(0).all()


def test_fractions_are_absolute_and_zeros_from_elsewhere_count():
    model = mlp(10, 10, 10)
    model[0].weight.data[:3] = 0
    for _ in range(2):
        prune(model, 0.5)
        assert sum(zeros(model)) == 100


def test_equal_weights_and_a_budget_for_each_layer():
    model = mlp(10, 10, 10)
    nn.init.ones_(model[0].weight)
    prune(model, {"0": 0.3, "2": 0.8})
    assert zeros(model) == [30, 80]


def test_pruned_neurons_are_constant_and_the_outputs_are_spared():
    model = nn.Sequential(nn.Conv2d(2, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8, 12), nn.Linear(12, 3))
    masks, x = prune(model, 0.5, "neuron"), torch.randn(9, 2, 3, 3)
    dead = [~mask.flatten(1).any(1) for mask in masks.values()]
    assert list(masks) == ["0.weight", "3.weight"] and sum(map(sum, dead)) == 10
    assert not model[0](x)[:, dead[0]].diff(dim=0).any() and not model[:4](x)[:, dead[1]].diff(dim=0).any()


def test_embeddings_are_spared_and_a_tied_weight_counts_once():
    assert not any("embeddings" in name for name in prune(tiny_bert(), 0.5))
    model = mlp(10, 10, 10, 10)
    lf.tie(model[0], model[2])
    assert len(prune(model, 0.9)) == 2 and sum(zeros(model)) == 180


def test_the_ramp_is_cubic_and_zeros_stay_under_momentum_and_averaging():
    model = mlp(6, 100, 4)
    parts = Prune(0.8, updates=6), lf.WeightAverage()
    with attach(model, *parts, optimizer=torch.optim.Adam(model.parameters(), 0.01), steps=20) as run:
        seen = [flat(model) == 0]
        for step in range(1, 21):
            train(run, data())
            updated = min(step // 2 * 2, 12)
            assert sum(zeros(model)) == round(800 * (1 - (1 - updated / 12) ** 3))
            with run.evaluating():
                seen.append(flat(model) == 0)
            assert torch.equal(seen[-1], flat(model) == 0) and seen[-1][seen[-2]].all()
    assert sum(zeros(model)) == 800


def test_only_validations_at_the_target_count_and_patience_starts_there():
    model = mlp(6, 100, 4)
    with attach(model, lf.EarlyStopping(2), Prune(0.9), lf.WeightAverage(), steps=20) as run:
        while not run.should_stop:
            train(run, data())
            run.validate(lambda: run.step)
    assert (run.kept_steps[0], run.step, sum(zeros(model))) == (12, 14, 900)


def test_a_run_that_ends_early_ends_at_the_target():
    model = mlp(6, 100, 4)
    with attach(model, Prune(0.9), lf.EarlyStopping(), lf.WeightAverage(), steps=1000) as run:
        train(run, data(), 2)
        run.validate(lambda: 0)
    assert sum(zeros(model)) == 900


class Plain(Population):
    def prepare(self, batch, run):
        return batch

    def gradients(self, batch, run):
        self.optimizer.zero_grad()
        self.model(batch).square().sum().backward()


@pytest.mark.parametrize("pattern", ["weight", "block"])
def test_each_member_of_a_table_network_has_its_own_mask_fused_or_not(pattern):
    results = []
    for fused in (True, False):
        network = TableNetwork.initial([1, 2, 3], np.ones((3, 6)), [100], np.zeros((3, 4)), np.zeros(3), np.ones(3))
        population = Plain(network, Optimizer([{"method": "adam", "params": network.parameters(), "lr": 0.01}]), None)
        parts = Prune([0.5, 0.9, 0.0], pattern), lf.WeightAverage()
        run = attach(network, *parts, optimizer=population.optimizer, steps=10, member_seeds=[1, 2, 3])
        run.fused = fused
        with run:
            for step in range(10):
                population.backward(data()[0][None], run)
                run.take_step()
                if step == 1:
                    assert run.settled().tolist() == [False, False, True]
                    population.retire(run, np.array([True, False, False]))
        population.reunite(run.alive)
        weights = [layer.weight for layer in network.stack]
        assert sum((weight == 0).sum((1, 2)) for weight in weights).tolist() == [500, 900, 0]
        assert all(whole_blocks(w.T) for weight in weights for w in weight) == (pattern == "block")
        results.append(flat(network))
    torch.testing.assert_close(*results)


def test_blocks_run_along_the_outputs_of_hugging_faces_transposed_layers():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=20, n_positions=8, n_embd=8, n_layer=1, n_head=2)
    masks = prune(GPT2LMHeadModel(config), 0.5, "block")
    assert len(masks) == 4 and all(whole_blocks(mask.T) for mask in masks.values())


def test_a_schedule_replaces_the_ramp():
    model = mlp(6, 100, 4)
    with attach(model, Prune(lf.Ramp(0.0, 0.8, until=0.8)), steps=10) as run:
        train(run, data(), 4)
        assert sum(zeros(model)) == 400 and not run.settled()[0]
        train(run, data(), 4)
        assert sum(zeros(model)) == 800 and run.settled()[0]


def test_a_member_that_diverged_is_pruned_without_error():
    model = mlp()
    model[0].weight.data[:2], model[2].weight.data[:2] = torch.nan, 1e30
    assert sum(int(mask.sum()) for mask in prune(model, 0.5, "weight").values()) == 200
