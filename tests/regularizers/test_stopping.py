"""Early stopping and weight averaging."""

import contextlib
import math

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel
from toys import attach, data, flat, mlp, train

import leanfit as lf


@pytest.mark.parametrize(
    ("part", "values", "stops_at", "best"),
    [
        (lf.EarlyStopping(2), [3, 1, 2, 2, 0], 4, 2),
        (lf.EarlyStopping(5), [3, 2, 1, 2], None, 3),
        (lf.EarlyStopping(2, mode="max"), [1, 3, 2, 2, 9], 4, 2),
        (lf.EarlyStopping(2, min_gain=0.5), [3, 2.9, 2.8, 0], 3, 3),
        (lf.EarlyStopping(2, warmup=6), [5, 5, 5, 5, 4, 3, 2, 2, 2, 0], 9, 7),
        (lf.EarlyStopping(2), [2, math.nan, -math.inf, 0], 3, 1),
    ],
)
@pytest.mark.filterwarnings("ignore:Training diverged")
@pytest.mark.parametrize("interrupted", [False, True])
def test_when_it_stops_and_what_it_keeps(part, values, stops_at, best, interrupted):
    model, seen = mlp(), []
    with contextlib.suppress(KeyboardInterrupt), attach(model, part) as run:
        for value in values:
            train(run, data())
            seen.append(flat(model))
            run.validate(lambda value=value: value)
            if run.should_stop:
                break
        if interrupted:
            raise KeyboardInterrupt
    assert (run.step if run.should_stop else None) == stops_at
    assert torch.equal(flat(model), seen[best - 1]) and run.kept_steps[0] == best


def test_a_resumed_run_remembers_its_patience():
    with attach(mlp(), lf.EarlyStopping(3)) as run:
        for value in (1, 2, 2):
            run.validate(lambda value=value: value)
        saved = run.state_dict()
    with attach(mlp(), lf.EarlyStopping(3)) as resumed:
        resumed.load_state_dict(saved)
        resumed.validate(lambda: 2)
    assert resumed.should_stop and not run.should_stop
    with attach(mlp(), lf.WeightAverage()) as other, pytest.raises(lf.SettingError, match="another recipe"):
        other.load_state_dict(saved)


def test_the_best_buffers_come_back_too():
    model = nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3))
    with attach(model, lf.EarlyStopping()) as run:
        for _ in range(3):
            train(run, data())
            run.validate(lambda: run.step)
    assert model[0].num_batches_tracked == 1
    torch.testing.assert_close(model[0].running_mean, 0.1 * data()[0].mean(0))


def test_the_plain_mean_equals_pytorchs_with_batchnorm():
    model = nn.Sequential(nn.Linear(6, 3), nn.BatchNorm1d(3))
    theirs = AveragedModel(model, use_buffers=True)
    with attach(model, lf.WeightAverage(1.0)) as run:
        for _ in range(5):
            train(run, data())
            theirs.update_parameters(model)
        live, x = flat(model), data()[0]
        with run.evaluating():
            torch.testing.assert_close(model(x), theirs.eval()(x))
        assert torch.equal(flat(model), live) and model.training
    torch.testing.assert_close(model.eval()(x), theirs(x))


def test_the_moving_average_is_the_formula():
    model, seen = mlp(), []
    with attach(model, lf.WeightAverage(0.5)) as run:
        for _ in range(3):
            train(run, data())
            seen.append(flat(model))
    torch.testing.assert_close(flat(model), seen[0] / 4 + seen[1] / 4 + seen[2] / 2)


def test_keep_zeros_carries_l1s_zeros_into_the_average():
    model = mlp()
    with attach(model, lf.L1(0.1), lf.WeightAverage(keep_zeros=True)) as run:
        train(run, data(), 10)
        zeros = flat(model) == 0
    assert zeros.sum() > 50 and torch.equal(flat(model) == 0, zeros)


def test_divergence_and_a_forgotten_validation_are_reported():
    with pytest.warns(match="diverged"), attach(mlp(), lf.EarlyStopping()) as run:
        run.validate(lambda: math.nan)
    with pytest.warns(match="did nothing"), attach(mlp(), lf.EarlyStopping()) as run:
        train(run, data())


@pytest.mark.parametrize(("tolerance", "kept"), [(0, 2), (0.1, 3), (0.3, 4)])
def test_later_weights_within_the_tolerance_are_kept(tolerance, kept):
    with attach(mlp(), lf.EarlyStopping(9, tolerance=tolerance)) as run:
        for value in (2.0, 1.0, 1.08, 1.16):
            train(run, data())
            run.validate(lambda value=value: value)
    assert run.kept_steps[0] == kept
