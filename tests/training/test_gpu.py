"""Each test runs on a real GPU where there is one, and always on the pretended one."""

import random
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from drawings import stripes, tiny_backbone
from pretend_gpu import pretend_gpu
from tables import QUICK, customers
from torch import nn

import leanfit as lf
from leanfit.training.replay import Replayer

REAL = pytest.param("real", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


@pytest.fixture(params=["pretended", REAL])
def gpu(request, monkeypatch):
    """Calls a function with a GPU at hand, and gives its result and the number of steps that were replayed."""

    def call(function, replays=True):
        replayers, start = [], Replayer.__init__
        with monkeypatch.context() as patch:
            patch.setattr(Replayer, "__init__", lambda own, *args: replayers.append(own) or start(own, *args))
            if not replays:
                patch.setattr(Replayer, "suits", staticmethod(lambda run: False))
            with nullcontext() if request.param == "real" else pretend_gpu(patch):
                return function(), sum(own.n_replayed for own in replayers)

    return call


@pytest.mark.parametrize("options", [{}, {"sparsity": 0.5, "l2": 1e-3, "mixup": 0.2, "swap": 0.1, "noise": 0.1}])
def test_a_replayed_table_fit_is_the_eager_one_and_loads_anywhere(gpu, options, tmp_path):
    (X, y, _), (new, truth, _) = customers(), customers(seed=1)

    def fit():
        return lf.LeanClassifier(**QUICK, **options, linear_member=False, precision="float32", device="cuda").fit(X, y)

    (model, n_replayed), (eager, _) = gpu(fit), gpu(fit, replays=False)
    assert n_replayed > 25 and model.score(new, truth) > 0.8
    np.testing.assert_allclose(model.predict_proba(new), eager.predict_proba(new), atol=0.02)
    model.save(tmp_path)
    assert lf.load(tmp_path).device == "auto" and np.array_equal(lf.load(tmp_path).predict(new), model.predict(new))


def test_auto_takes_the_gpu_for_the_ledger_and_the_student(gpu, monkeypatch):
    monkeypatch.setattr("leanfit.estimators.distillation._STUDENTS", [((16, 16), 200)])
    X, _, y = customers(1300)
    model, n_replayed = gpu(lambda: lf.LeanRegressor(**QUICK, linear_member=False).fit(X, y))
    on_cpu = lf.LeanRegressor(**QUICK, linear_member=False, device="cpu").ablate(X, y).loss_with_all
    assert n_replayed and gpu(lambda: model.ablate(X, y))[0].loss_with_all == pytest.approx(on_cpu, rel=0.1)
    assert gpu(lambda: model.distill(X, 0.5))[0].distillation_.agreement > 0.9


def test_pictures(gpu, tmp_path):
    (X, y), test = stripes(64), stripes(seed=1)
    model, n_replayed = gpu(
        lambda: lf.LeanImageClassifier(epochs=15, n_members=1, cutmix=0.2, random_state=0).fit(X, y)
    )
    assert n_replayed > 10 and model.score(*test) > 0.8
    options = {"backbone": tiny_backbone(tmp_path, "resnet"), "effort": "fast", "random_state": 0}
    assert gpu(lambda: lf.LeanImageClassifier(**options).fit(X, y))[0].score(*test) > 0.7


class Odd(nn.Module):
    """A layer that does something which a graph would freeze."""

    def __init__(self, how):
        super().__init__()
        self.how, self.calls, self.stream = how, 0, np.random.default_rng(0)

    def forward(self, x):
        if self.how == "counts":
            self.calls += 1
        if self.how == "draws":
            return x * (random.random() > 1e-9)
        if self.how == "draws its own":
            return x * (self.stream.random() > 1e-9)
        return x / max(x.max().item(), 1) if self.how == "looks" else x


@pytest.mark.parametrize(
    ("how", "part", "replayed"),
    [
        ("plain", lf.L1(lf.Ramp(0, 0.01)), True),
        ("plain", lf.Dropout(0.3), True),
        ("plain", lf.Mixup(n_classes=2), True),
        ("plain", lf.Dropout(lf.Ramp(0, 0.5)), False),
        ("plain", lf.GroupLasso(0.01), False),
        *[(how, lf.L2(0.01), False) for how in ("counts", "draws", "draws its own", "looks")],
    ],
)
def test_a_users_model_is_replayed_only_if_that_changes_nothing(gpu, how, part, replayed):
    x = torch.randn(64, 5, generator=torch.Generator().manual_seed(0))

    def fit():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(5, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), Odd(how), nn.Linear(8, 2))
        recipe = lf.Recipe(part, lf.WeightDecay(0.1), lf.WeightAverage(0.9))
        options = {"batch_size": 16, "device": "auto", "precision": "float32", "verbose": False}
        lf.fit(model, (x, (x[:, 0] > 0).long()), recipe=recipe, epochs=5, lr=0.02, **options)
        return torch.cat([own.flatten().float().cpu() for own in model.state_dict().values()])

    (weights, n_replayed), (eager, _) = gpu(fit), gpu(fit, replays=False)
    assert n_replayed == 18 * replayed
    torch.testing.assert_close(weights, eager, atol=1e-4, rtol=1e-4)
