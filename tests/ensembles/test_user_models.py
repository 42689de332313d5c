import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

import leanfit
from leanfit.ensembles import members
from leanfit.ensembles.members import Member, train_members
from leanfit.training.job import Job
from leanfit.training.sources import as_source

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(600, 16, generator=GENERATOR)
Y = (X[:, 0] + torch.randn(600, generator=GENERATOR) > 0).long()
COINS = torch.randint(2, (600,), generator=GENERATOR)
QUIET = {"verbose": False}


def mlp():
    return nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 2))


class Custom(nn.Sequential):
    """Not a plain Sequential, so it runs under vmap and autograd, and not in the fused kernel."""


def custom():
    return Custom(*mlp())


def normed():
    return nn.Sequential(nn.Linear(16, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 2))


class Centred(nn.Linear):
    """Uses the batch's statistics without any BatchNorm module."""

    def forward(self, x):
        return super().forward(x - x.mean(0))


@pytest.fixture
def stacks(monkeypatch):
    """The size of each population that was stacked for training."""
    sizes, original = [], members.unstack_into
    monkeypatch.setattr(
        members, "unstack_into", lambda stacked, models: (sizes.append(len(models)), original(stacked, models))
    )
    return sizes


@pytest.mark.parametrize("optimizer", [None, lambda weights: torch.optim.SGD(weights, 0.05, 0.9)], ids=["adam", "sgd"])
def test_a_stacked_member_gets_the_weights_that_it_would_get_alone(stacks, optimizer):
    def recipe(k):
        parts = (
            leanfit.Dropout(0.2 * k, 0.1),
            leanfit.L1(1e-3 * k),
            leanfit.L2(1e-2 * k),
            leanfit.DropConnect(0.1 * k),
        )
        return leanfit.Recipe(*parts, leanfit.WeightAverage(0.4 * k), leanfit.EarlyStopping(1 + k, min_gain=1))

    job = Job(as_source((X, Y), 100, True), as_source((X, Y), 100, True), 5, {"optimizer": optimizer})
    everyone = [Member(recipe(k), k, None if optimizer else 0.01 * (k + 1)) for k in range(3)]
    together = {}
    alone = {}
    train_members(mlp, everyone, job, lambda _: None, together.__setitem__)
    assert stacks == [3] and [len(together[k].curve.steps) for k in range(3)] == [2, 3, 4]
    for k, member in enumerate(everyone):
        train_members(mlp, [member], job, lambda _: None, alone.__setitem__)
        torch.testing.assert_close(together[k].model.state_dict(), alone[0].model.state_dict(), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("make_model", [normed, lambda: Centred(16, 2)])
def test_models_that_mix_rows_are_not_stacked(stacks, make_model):
    assert len(leanfit.bag(make_model, (X, Y), epochs=1, n_members=2, **QUIET).members) == 2
    assert not stacks


@pytest.mark.parametrize("make_model", [mlp, custom])
def test_a_bag_is_the_mean_of_members_on_bootstrap_samples(stacks, make_model):
    bag = pickle.loads(pickle.dumps(leanfit.bag(make_model, (X, Y), epochs=8, n_members=6, lr=0.01, **QUIET)))
    each = torch.stack([member(X).softmax(1) for member in bag.members]).detach().numpy()
    np.testing.assert_allclose(bag(X).softmax(1).detach(), each.mean(0), atol=1e-6)
    assert stacks == [6]
    assert all(len(rows) == 600 and 0.58 < len(set(rows)) / 600 < 0.68 for rows in bag.rows)
    unseen = np.array([~np.isin(np.arange(600), rows) for rows in bag.rows])
    scored = unseen.any(0)
    assert not scored.all()
    assert bag.oob_score_ == pytest.approx(((each * unseen[..., None]).sum(0).argmax(1) == Y.numpy())[scored].mean())


def test_a_bag_of_regressors_scores_r2():
    bag = leanfit.bag(
        lambda: nn.Linear(16, 1), (X, 5 + X[:, 0]), epochs=300, n_members=3, lr=0.1, batch_size=600, **QUIET
    )
    assert 0.9 < bag.oob_score_ <= 1


PARTS = [
    *(leanfit.Mixup(2.0, n_classes=2), leanfit.Swap(0.5), leanfit.Noise(0.1), leanfit.LabelSmoothing(0.1, n_classes=2)),
    *(leanfit.Dropout(0.1), leanfit.DropConnect(0.1), leanfit.L1(1e-5), leanfit.L2(1e-5), leanfit.WeightDecay(0.01)),
    *(leanfit.GroupLasso(1e-5), leanfit.MaxNorm(5), leanfit.WeightAverage(0.9), leanfit.Prune(0.3), leanfit.TopK(0.5)),
    leanfit.EarlyStopping(100),
    lambda batch: ((batch[0] + batch[0].flip(0)) / 2, batch[1]),
]


@pytest.mark.parametrize("part", PARTS, ids=lambda part: type(part).__name__)
@pytest.mark.parametrize("mlp", [mlp, custom])
def test_no_part_lets_a_member_learn_from_rows_outside_its_sample(part, mlp):
    """Changing those rows altogether must leave the member as it was, which is stricter than a coin-flip score."""
    options = {"recipe": leanfit.Recipe(part), "epochs": 2, "n_members": 2, "lr": 0.01, "validation": (X, Y), **QUIET}
    first = leanfit.bag(mlp, (X, COINS), **options)
    outside = torch.from_numpy(~np.isin(np.arange(600), first.rows[0]))
    second = leanfit.bag(
        mlp, (torch.where(outside[:, None], -3 * X, X), torch.where(outside, 1 - COINS, COINS)), **options
    )
    torch.testing.assert_close(first.members[0].state_dict(), second.members[0].state_dict(), atol=1e-6, rtol=0)
    assert not torch.allclose(first.members[1][0].weight, second.members[1][0].weight)


def test_coin_flips_are_learned_by_heart_and_score_nothing_out_of_bag():
    bag = leanfit.bag(
        mlp, (X, COINS), recipe=leanfit.Mixup(1.0, n_classes=2), epochs=120, n_members=8, lr=0.03, **QUIET
    )
    assert (bag(X).argmax(1) == COINS).float().mean() > 0.85
    assert 0.42 < bag.oob_score_ < 0.58


def test_groups_are_drawn_whole_and_a_stream_is_refused():
    bag = leanfit.bag(mlp, (X, Y), epochs=1, n_members=2, groups=np.arange(600) // 20, **QUIET)
    assert np.ptp(np.bincount(bag.rows[0], minlength=600).reshape(30, 20), axis=1).max() == 0
    stream = DataLoader(TensorDataset(X, Y), 32, sampler=WeightedRandomSampler([1.0] * 600, 600))
    with pytest.raises(leanfit.DataError, match="rows have no numbers"):
        leanfit.bag(mlp, stream)


@pytest.mark.parametrize("make_model", [mlp, normed])
def test_tune_finds_a_strength_that_helps_and_drops_the_losers(make_model):
    recipe = leanfit.Recipe(leanfit.L2(leanfit.Range(1e-7, 10)))
    tuned = leanfit.tune(
        make_model, (X[:300], Y[:300]), (X[300:], Y[300:]), recipe=recipe, epochs=30, n_settings=12, lr=0.03, **QUIET
    )
    best, model = tuned
    assert 1e-4 < best.parts[0].strength < 2
    assert F.cross_entropy(model(X[300:]), Y[300:]).item() == pytest.approx(tuned.trials.validation.min(), rel=1e-4)
    assert (tuned.trials.epochs < 30).sum() >= 6


def test_ablate_credits_the_part_that_helps(capsys, tmp_path):
    recipe = leanfit.Recipe(leanfit.L2(0.03), leanfit.MaxNorm(1e6), leanfit.Noise(1e-9))
    ledger = leanfit.ablate(mlp, (X, Y), recipe=recipe, epochs=40, lr=0.03)
    assert capsys.readouterr().err.startswith("The ledger needs 5 trainings")
    frame = ledger.to_frame().set_index("regularizer")
    assert frame.low["L2"] > 0.1 and abs(frame.gain["MaxNorm"]) < 0.01 and abs(frame.gain["Noise"]) < 0.01
    assert ledger.loss_with_none - ledger.loss_with_all == pytest.approx(frame.gain["all together"])
    ledger.to_html(tmp_path / "ledger.html")
    assert "MaxNorm" in (tmp_path / "ledger.html").read_text() and "MaxNorm" in str(ledger)


def test_ablate_finds_no_skill_on_coin_flips():
    recipe = leanfit.Recipe(leanfit.Mixup(1.0, n_classes=2), leanfit.EarlyStopping(5))
    assert leanfit.ablate(mlp, (X[:250], COINS[:250]), recipe=recipe, epochs=20, lr=0.03, **QUIET).loss_with_all > 0.68


def test_a_model_that_is_made_once_is_refused():
    model = mlp()
    with pytest.raises(leanfit.SettingError, match="new model at each call"):
        leanfit.bag(lambda: model, (X, Y))


def test_a_collate_function_that_sorts_leaks_nothing():
    def sorting(examples):
        return torch.utils.data.default_collate(sorted(examples, key=lambda pair: pair[0][0].item()))

    loader = DataLoader(TensorDataset(X[:200], COINS[:200]), 200, collate_fn=sorting)
    bag = leanfit.bag(mlp, loader, epochs=60, n_members=3, lr=0.05, **QUIET)
    assert bag.oob_score_ < 0.6 < (bag(X[:200]).argmax(1) == COINS[:200]).float().mean()


def test_tune_never_picks_a_setting_that_it_dropped_half_way_through_pruning():
    options = {"recipe": leanfit.Prune(0.9), "lr": leanfit.Range(0.01, 0.1), "n_settings": 8, "epochs": 20, **QUIET}
    tuned = leanfit.tune(mlp, (X[:300], Y[:300]), (X[300:], Y[300:]), **options)
    assert F.cross_entropy(tuned.model(X[300:]), Y[300:]).item() == pytest.approx(tuned.trials.validation[0], rel=1e-4)


def test_a_metric_where_higher_is_better():
    def accuracy(model, batch):
        return (model(batch[0]).argmax(1) == batch[1]).float()

    stopping = leanfit.EarlyStopping(3, mode="max")
    recipe = leanfit.Recipe(leanfit.L1(leanfit.Range(1e-4, 10)), stopping)
    trials = leanfit.tune(mlp, (X, Y), recipe=recipe, metric=accuracy, n_settings=6, lr=0.01, **QUIET).trials
    assert trials.validation[0] == trials.validation.max() > trials.validation.min()
    with pytest.raises(leanfit.SettingError, match="lower is better"):
        leanfit.ablate(mlp, (X, Y), recipe=stopping, metric=accuracy)


def test_a_bag_under_the_user_s_own_loss_is_a_plain_mean_even_if_it_cannot_be_scored():
    with pytest.warns(UserWarning, match="no out-of-bag score"):
        bag = leanfit.bag(
            mlp, (X, Y), loss=lambda model, batch: model[:3](batch[0]).square().sum(1), epochs=1, n_members=2, **QUIET
        )
    torch.testing.assert_close(bag(X), (bag.members[0](X) + bag.members[1](X)) / 2)
