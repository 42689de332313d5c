"""Tied weights, soft sharing and multi-task losses."""

import copy
import pickle

import pytest
import torch
from safetensors.torch import load_model, save_model
from torch import nn
from torch.nn import functional as F
from toys import attach, data, mlp

import leanfit as lf


def loaded(model, assign):
    model.load_state_dict({name: 2 * tensor for name, tensor in model.state_dict().items()}, assign=assign)
    return model


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    "change",
    [copy.deepcopy, nn.Module.double, lambda m: pickle.loads(pickle.dumps(m)), lambda m: loaded(m, False),
     lambda m: loaded(copy.deepcopy(m), True)],
)  # fmt: skip
def test_a_tie_survives(transposed, change):
    model = mlp(3, 5, 3) if transposed else mlp(3, 3, 3)
    lf.tie(model[0], model[2], transposed=transposed)
    model = change(model)
    weight, x = model[0].weight, torch.randn(4, 3, dtype=model[0].weight.dtype)
    weight.data += 1
    by_hand = F.linear(model[:2](x), weight.T if transposed else weight, model[2].bias)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), weight) for out in (model(x), by_hand)))
    assert len(list(model.parameters())) == (3 if transposed else 2)


def test_tie_names_the_parameter_that_does_not_fit():
    first, second = mlp(4, 5, 2), mlp(4, 5, 3)
    with pytest.raises(lf.SettingError, match=r"2\.weight has shape \(2, 5\)"):
        lf.tie(first, second)
    assert second[0].weight is not first[0].weight
    lf.tie(first, second, on="0")
    assert second[0].weight is first[0].weight


def test_soft_share_pulls_both_sides():
    model = nn.ModuleDict({"a": nn.Linear(3, 2), "b": nn.Linear(3, 2)})
    with attach(model, lf.SoftShare(0.5, "a", model["b"])) as run:
        run.penalty().backward()
    for a, b in zip(model["a"].parameters(), model["b"].parameters(), strict=True):
        torch.testing.assert_close((a.grad, b.grad), (0.5 * (a - b), 0.5 * (b - a)))


def test_each_task_is_the_mean_over_its_labelled_rows():
    (logits, kind), nan = data(4, 3), torch.nan
    outputs = {"kind": logits, "size": logits[:, :1], "sold": logits[:, 1], "none": logits[:, 2]}
    kind[0], size, sold = -1, torch.tensor([1, nan, 3, nan]), torch.tensor([nan, 1, 0, 1])
    targets = {"kind": kind, "size": size, "sold": sold, "none": torch.full((4,), nan)}
    tasks = {"kind": "classes", "size": "regression", "sold": "binary", "none": "regression"}
    expected = (
        F.cross_entropy(logits[1:], kind[1:])
        + 3 * F.mse_loss(logits[::2, 0] / 2, size[::2] / 2)
        + F.binary_cross_entropy_with_logits(logits[1:, 1], sold[1:])
    )
    torch.testing.assert_close(lf.MultiTaskLoss(tasks, {"size": 3}, scales={"size": 2})(outputs, targets), expected)
    outputs = {name: output.clone().requires_grad_() for name, output in outputs.items()}
    loss = lf.MultiTaskLoss(tasks, "learned")
    loss(outputs, targets).backward()
    assert all(output.grad.isfinite().all() for output in outputs.values()) and loss.log_variances.grad[3] == 0


def test_learned_weights_are_the_inverse_losses_and_bounded():
    loss = lf.MultiTaskLoss({"hard": "regression", "solved": "regression"}, "learned")
    outputs = {"hard": torch.zeros(2), "solved": torch.zeros(2)}
    targets = {"hard": torch.full((2,), 2.0), "solved": torch.zeros(2)}
    optimizer = torch.optim.SGD(loss.parameters(), 0.5)
    for _ in range(200):
        optimizer.zero_grad()
        loss(outputs, targets).backward()
        optimizer.step()
    assert loss.task_weights()["hard"] == pytest.approx(0.25, rel=1e-3) and 50 < loss.task_weights()["solved"] < 149
    assert loss.task_losses(outputs, targets) == {"hard": 4, "solved": 0}


@pytest.mark.parametrize("arguments", [({},), ({"a": "rank"},), ({"a": "binary"}, {"b": 1}), ({"a": "binary"}, "x")])
def test_bad_tasks_are_refused(arguments):
    with pytest.raises(lf.SettingError):
        lf.MultiTaskLoss(*arguments)


def test_a_transposed_tie_goes_through_safetensors(tmp_path):
    saved, fresh, x = mlp(3, 5, 3), mlp(3, 5, 3, seed=1), torch.randn(4, 3)
    for model in (saved, fresh):
        lf.tie(model[0], model[2], transposed=True)
    save_model(saved, tmp_path / "model.safetensors")
    load_model(fresh, tmp_path / "model.safetensors")
    assert torch.equal(fresh(x), saved(x)) and fresh[2].tied_weight is fresh[0].weight
