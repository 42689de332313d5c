"""What every part promises."""

import copy
import io
import math
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from toys import attach, data, flat, hooks, mlp, train

import leanfit as lf
from leanfit.regularizers.pruning import Prune
from leanfit.regularizers.recipe import stack_recipes
from leanfit.regularizers.topk import TopK

STEPS = 10


class Block(nn.Linear):
    def forward(self, x):
        return x + super().forward(x).tanh()


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.Flatten(), nn.Linear(16, 8), Block(8, 8), Block(8, 8), nn.Linear(8, 3))


PARTS = [
    lf.L1(0.01), lf.L1(0.01, proximal=False), lf.L1(0.01, toward="initial"), lf.L2(lf.Ramp(0.0, 0.5)),
    lf.WeightDecay(0.5), lf.GroupLasso(0.05), lf.MaxNorm(0.4), lf.Dropout(0.3, 0.2),
    lf.Dropout(0.3, inverted=False), lf.DropConnect(0.3), lf.StochasticDepth(0.5, on=Block),
    lf.EarlyStopping(50), lf.WeightAverage(0.8), lf.Noise(0.5), lf.Cutout(), lf.Swap(0.3),
    lf.LabelSmoothing(n_classes=3), lf.Mixup(1.0, n_classes=3), lf.CutMix(n_classes=3),
    lf.Augment(lambda batch: (batch[0].flip(-1), batch[1]), per_row=True), lf.SoftShare(1.0, "3", "4"),
    lf.Flip(), lf.Shift(0.25), lf.Rotate(30), lf.ResizedCrop(), lf.Colour(0.5),
    Prune(0.7), Prune(0.7, "block"), Prune(0.5, "neuron"), TopK(0.5, permanent=False),
]  # fmt: skip
each_part = pytest.mark.parametrize("part", PARTS, ids=lambda part: type(part).__name__)


def trained(*parts, interrupt_at=None, saved=None, fused=True):
    model, batch = network(), data(12, 1, 4, 4)
    run = attach(model, *parts, optimizer=torch.optim.Adam(model.parameters(), 0.02), steps=STEPS)
    run.fused, keys = fused, list(model.state_dict())
    with run:
        if saved is not None:
            for thing, state in zip((model, run.optimizer, run), torch.load(saved), strict=True):
                thing.load_state_dict(state)
        while run.step < STEPS:
            train(run, batch)
            run.validate(lambda: abs(run.step - 3))
            if run.step == interrupt_at:
                file = io.BytesIO()
                torch.save([thing.state_dict() for thing in (model, run.optimizer, run)], file)
                return io.BytesIO(file.getvalue())
    assert list(model.state_dict()) == keys
    assert hooks(model) == 0 and not run.optimizer._optimizer_step_post_hooks
    return flat(model)


def test_every_public_part_is_under_contract():
    def kinds(base):
        return {kind for child in base.__subclasses__() for kind in (child, *kinds(child))}

    ours = {kind.__name__ for kind in kinds(lf.Regularizer) if kind.__module__.startswith("leanfit.reg")}
    public = {name for name in ours if not name.startswith("_")} - {"Recipe", "BatchPart"}
    assert public == {type(part).__name__ for part in PARTS}


@each_part
def test_a_part_acts_and_resumes_to_the_same_weights(part):
    unbroken = trained(part)
    assert (unbroken - trained()).abs().max() > 1e-3
    assert torch.equal(trained(part, saved=trained(part, interrupt_at=4)), unbroken)


@each_part
def test_the_fused_kernel_equals_the_plain_form(part):
    torch.testing.assert_close(trained(part), trained(part, fused=False), atol=1e-5, rtol=1e-4)


@each_part
def test_a_part_turned_off_does_nothing(part):
    off = lf.Recipe(part).without(type(part).__name__)
    torch.testing.assert_close(trained(off), trained(), atol=1e-6, rtol=1e-5)


@each_part
def test_the_model_can_be_copied_and_pickled_during_a_run(part):
    model, (x, y) = network(), data(12, 1, 4, 4)
    with attach(model, part, steps=STEPS) as run:
        train(run, (x, y))
        for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            assert torch.equal(flat(twin), flat(model))
            assert torch.equal(twin(x), twin(x))
        run.validate(lambda: 0.0)


@pytest.mark.parametrize("part", [part for part in PARTS if part.stackable()], ids=lambda p: type(p).__name__)
def test_a_stacked_member_gets_the_weights_that_it_would_get_alone(part):
    batch, per_member = data(12, 1, 4, 4), all(rule.per_member for rule in part.rules().values())
    versions = [lf.Recipe(part), lf.Recipe(part.turned_off() or part if per_member else part)]
    recipe = stack_recipes(versions)
    if recipe is None:  # Schedules differ by more than a number.
        versions = [versions[0]] * 2
        recipe = versions[0]
    stacked = network()
    for parameter in stacked.parameters():
        parameter.data = torch.stack([parameter.data] * 2)

    def member_loss(member, parameters, x, y):
        run.member = member
        return F.cross_entropy(torch.func.functional_call(stacked, parameters, (x,)), y)

    optimizer = torch.optim.SGD(stacked.parameters(), 0.1, momentum=0.5)
    with recipe.attach(stacked, optimizer, 5, seed=0, member_seeds=[0, 0]) as run:
        for _ in range(5):
            optimizer.zero_grad()
            each = torch.vmap(member_loss, (0, 0, None, None))
            losses = each(torch.arange(2)[:, None], dict(stacked.named_parameters()), *run.augment(batch))
            (losses.sum() + run.penalty()).backward()
            optimizer.step()
            run.validate(lambda: [abs(run.step - 2)] * 2)
    for member, version in enumerate(versions):
        alone = network()
        with version.attach(alone, torch.optim.SGD(alone.parameters(), 0.1, momentum=0.5), 5, seed=0) as own:
            for _ in range(5):
                train(own, batch)
                own.validate(lambda: abs(own.step - 2))
        together = torch.cat([parameter[member].flatten() for parameter in stacked.parameters()])
        torch.testing.assert_close(together, flat(alone), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("bad", [-0.1, math.nan, "0.1", None, lf.Ramp(0.5, -1.0), [0.1, -1]])
@pytest.mark.parametrize(
    "kind",
    [lf.L1, lf.L2, lf.WeightDecay, lf.GroupLasso, lf.MaxNorm, lf.Dropout, lf.DropConnect, lf.StochasticDepth,
     lf.EarlyStopping, lf.WeightAverage, lf.Noise, lf.Cutout, lf.Swap, lf.LabelSmoothing, lf.Mixup, lf.CutMix,
     Prune, TopK],
)  # fmt: skip
def test_a_bad_strength_is_refused_when_the_part_is_made(kind, bad):
    with pytest.raises(lf.SettingError, match=kind.__name__):
        kind(bad)


@pytest.mark.parametrize(
    ("kind", "edge"),
    [(lf.Dropout, 1.0), (lf.DropConnect, 1), (Prune, 1), (Prune, 90), (TopK, 0), (lf.MaxNorm, 0), (lf.L2, math.inf)],
)
def test_a_strength_at_a_useless_edge_is_refused(kind, edge):
    with pytest.raises(lf.SettingError):
        kind(edge)


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (lf.L2(0.1, on="0.wieght"), "Did you mean '0.weight'"),
        (lf.Dropout(on=nn.Conv2d), "matches no"),
        (lf.L2(lf.Ramp(0, 1)), "steps="),
        (Prune(0.5), "steps="),
        (lf.L2(lf.Range(0.1, 1)), "tune"),
        (lf.L2([0.1, 0.2]), "per member"),
        (lf.L2(torch.ones(5)), "does not fit"),
        (lf.StochasticDepth(), "on="),
    ],
)
def test_a_part_that_does_not_fit_is_refused_and_leaves_no_hook(part, message):
    model = mlp()
    with pytest.raises(lf.SettingError, match=message), attach(model, lf.Dropout(), part):
        pass
    assert hooks(model) == 0


@pytest.mark.parametrize(("part", "call"), [(lf.L2(0.1), "run.penalty"), (lf.Noise(), "run.augment")])
def test_a_forgotten_call_raises_at_the_first_step(part, call):
    with attach(mlp(), part) as run, pytest.raises(lf.TrainingError, match=call):
        run.optimizer.step()


def test_printing_a_run_shows_what_each_part_touches():
    with attach(mlp(), lf.L1(0.1, on="2"), lf.Noise()) as run:
        assert str(run).split()[4:] == ["L1(strength=0.1,", "on='2')", "2.weight", "Noise(std=0.1)", "the", "batch"]
