"""A recipe on the models, optimisers and tools that people use."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn, optim
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from toys import attach, data, flat, hooks, mlp, tiny_bert, train

import leanfit as lf
from leanfit.regularizers.pruning import Prune

EDITS = (lf.L1(1e-3), lf.WeightDecay(0.1), lf.MaxNorm(2.0), lf.WeightAverage(0.5))
MASKS = (lf.Dropout(0.2, 0.1), lf.DropConnect(0.1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(6, 8, 2, batch_first=True), nn.Linear(8, 3)

    def forward(self, x):
        packed = nn.utils.rnn.pack_padded_sequence(x, [x.shape[1]] * len(x), batch_first=True)
        return self.head(self.lstm(packed)[1][0][-1])


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.head = nn.MultiheadAttention(6, 2, batch_first=True), nn.Linear(6, 3)
        self.encoder = nn.TransformerEncoderLayer(6, 2, 8, batch_first=True)

    def forward(self, x):
        return self.head(self.encoder(self.attention(x, key=x, value=x)[0]).mean(1))


def convolutional():
    layers = (nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 2), nn.Flatten(), nn.Linear(16, 3))
    return nn.Sequential(*layers)


def tied():
    model = mlp(6, 8, 6, 3)
    lf.tie(model[0], model[2], transposed=True)
    return model


@pytest.mark.parametrize(
    ("make", "shape"),
    [(mlp, (6,)), (convolutional, (2, 5, 5)), (Recurrent, (4, 6)), (Attention, (4, 6)), (tied, (6,)),
     (lambda: mlp().double(), (6,)), (lambda: mlp().bfloat16(), (6,))],
)  # fmt: skip
def test_a_full_recipe_trains_any_model_and_gives_it_back_plain(make, shape):
    torch.manual_seed(0)
    model, (x, y) = make(), data(12, *shape)
    x = x.to(next(model.parameters()).dtype)
    before = F.cross_entropy(model.eval()(x), y)
    parts = *EDITS, *MASKS, lf.L2(1e-4), lf.GroupLasso(1e-4), Prune(0.3), lf.EarlyStopping(50)
    with attach(model.train(), *parts, optimizer=optim.Adam(model.parameters(), 0.02), steps=25) as run:
        for _ in range(25):
            train(run, (x, y))
            run.validate(lambda: F.cross_entropy(model(x), y))
        copy.deepcopy(model)
    plain = make()
    plain.load_state_dict(model.state_dict())
    assert hooks(model) == 0 and torch.equal(plain.eval()(x), model.eval()(x))
    assert F.cross_entropy(model(x), y) < 0.9 * before
    assert (flat(model) == 0).float().mean() > 0.2


def test_channels_last_changes_nothing():
    results = []
    for layout in (torch.contiguous_format, torch.channels_last):
        torch.manual_seed(0)
        model, (x, y) = convolutional().to(memory_format=layout), data(12, 2, 5, 5)
        parts = *EDITS, *MASKS, lf.L1(0.01, toward="initial"), Prune(0.5, "block"), lf.GroupLasso(0.01)
        with attach(model, *parts, steps=4) as run:
            train(run, (x.contiguous(memory_format=layout), y), 4)
        assert model[0].weight.is_contiguous(memory_format=layout)
        results.append(flat(model))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("checkpointing", [{"use_reentrant": False}, {"use_reentrant": True}])
def test_a_hugging_face_model_with_dict_batches_and_gradient_checkpointing(checkpointing):
    batch = {"input_ids": torch.arange(20).view(4, 5), "labels": torch.tensor([0, 1, 2, 0])}
    results = []
    for checkpointed in (False, True):
        model = tiny_bert()
        if checkpointed:
            model.gradient_checkpointing_enable(checkpointing)
        parts = *EDITS, *MASKS, lf.StochasticDepth(0.5, on="bert.encoder.layer"), Prune(0.5)
        with attach(model, *parts, steps=3) as run:
            for _ in range(3):
                run.optimizer.zero_grad()
                model(**run.augment(batch)).loss.backward()
                run.optimizer.step()
            assert model.dropout.p == 0.2 and "classifier" not in run.masks()
        assert model.dropout.p == 0.1 and model.bert.embeddings.word_embeddings.weight[1:].count_nonzero() > 120
        results.append(flat(model))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_repeats_the_masks(reentrant):
    (x, y), results = data(), []
    for checkpointed in (False, True):
        model = mlp()
        model.insert(2, nn.Dropout())
        forward = (lambda x, m=model: checkpoint(m, x, use_reentrant=reentrant)) if checkpointed else model
        with attach(model, *MASKS) as run:
            train(run, (x.requires_grad_(), y), 3, model=forward)
        results.append(flat(model))
    torch.testing.assert_close(*results)


class CallsSuper(optim.SGD):
    def step(self, closure=None):
        return super().step(closure)


@pytest.mark.parametrize(
    "kind",
    [optim.SGD, optim.Adam, optim.NAdam, optim.RAdam, optim.Adamax, optim.Adagrad, optim.Adadelta, optim.ASGD,
     optim.RMSprop, optim.Rprop, optim.Adafactor, optim.LBFGS, CallsSuper],
)  # fmt: skip
def test_any_optimiser_gets_one_edit_a_step_at_the_schedulers_rate(kind):
    model, (x, y) = mlp(), data()
    x[:, 0] = 0  # The first column of weights gets no gradient, so only decay moves it.
    expected = model[0].weight[:, 0].detach() * (1 - 0.01) * (1 - 0.005) * (1 - 0.0025)
    optim.SGD(model.parameters())  # PyTorch hooks a class's `step` when it first makes one.
    optimizer = kind(model.parameters(), lr=0.01)
    scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    def closure():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        return loss

    with attach(model, lf.WeightDecay(1.0), lf.L1(1e-3, on="4"), optimizer=optimizer) as run:
        for _ in range(3):
            optimizer.step(closure)
            scheduler.step()
    assert run.step == 3
    torch.testing.assert_close(model[0].weight[:, 0], expected)


def reference(*parts, steps=3):
    model = mlp()
    with attach(model, *parts) as run:
        train(run, data(), steps)
    return flat(model)


def test_accumulation_equals_one_large_batch():
    model, (x, y) = mlp(), data()
    with attach(model, *EDITS, lf.L2(0.1)) as run:
        for _ in range(3):
            run.optimizer.zero_grad()
            for xs, ys in zip(x.chunk(4), y.chunk(4), strict=True):
                ((F.cross_entropy(model(xs), ys) + run.penalty()) / 4).backward()
            run.optimizer.step()
    torch.testing.assert_close(flat(model), reference(*EDITS, lf.L2(0.1)))


@pytest.mark.parametrize("fused", [False, True])
def test_a_step_that_the_gradient_scaler_skips_changes_nothing(fused):
    model, (x, y), scaler = mlp(), data(), torch.amp.GradScaler("cpu")
    with attach(model, *EDITS, *MASKS, optimizer=optim.SGD(model.parameters(), 0.1, fused=fused)) as run:
        for factor in (1, 1, 1, torch.inf):
            before = flat(model)
            run.optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16):
                loss = F.cross_entropy(model(x), y) * factor
            scaler.scale(loss).backward()
            scaler.step(run.optimizer)
            scaler.update()
        assert run.step == 3 and torch.equal(flat(model), before)
    torch.testing.assert_close(flat(model), reference(*EDITS, *MASKS), atol=5e-3, rtol=0)


def test_validation_under_autocast_sees_the_averaged_weights():
    model, (x, y) = mlp(), data()
    with attach(model, lf.WeightAverage(1.0)) as run:
        train(run, (x, y), 10)
        with run.evaluating(), torch.autocast("cpu"):
            averaged = model(x)
        with torch.autocast("cpu"):
            live = model(x)
            with run.evaluating():
                assert torch.equal(model(x), averaged)
            assert torch.equal(model(x), live) and not torch.equal(live, averaged)


def test_a_model_compiled_and_called_before_the_run_trains_the_same():
    model, (x, y) = mlp(), data()
    compiled = torch.compile(model, backend="aot_eager")
    compiled(x)
    with attach(compiled, *EDITS, *MASKS, lf.L2(0.1, on="0")) as run:
        train(run, (x, y), 3, model=compiled)
    torch.testing.assert_close(flat(model), reference(*EDITS, *MASKS, lf.L2(0.1, on="0")))
    torch.testing.assert_close(compiled(x), model(x))


def test_two_processes_agree_with_one(tmp_path):
    here = Path(__file__).parent
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback}
    command = [sys.executable, here.parent / "helpers/distributed_worker.py", tmp_path]
    workers = [subprocess.Popen([*command, rank], env=environment) for rank in "01"]
    try:
        assert [worker.wait(180) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    torch.testing.assert_close(first["weights"], reference(lf.L1(0.01), lf.L2(0.1), lf.WeightAverage(0.5)))
    assert first["validation"] == second["validation"] == 0.5
    assert torch.equal(first["noisy weights"], second["noisy weights"])
    assert not torch.equal(first["mask"], second["mask"])
