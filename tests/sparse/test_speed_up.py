import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from pruned_models import Residual, mlp, pruned
from torch import nn
from torch.nn.utils import prune

import leanfit
from leanfit.kernels.sparse_chain import run_tiles
from leanfit.sparse import convolution, layers, linear, speeding


@pytest.fixture(autouse=True)
def kernels_always_win(monkeypatch):
    """So that what is tested does not depend on a clock."""

    def by_name(contenders, rounds=0):
        for function in contenders.values():
            function()
        return {name: {"sparse rows": 1, "sparse tiles": 2}.get(name, 9) for name in contenders}

    monkeypatch.setattr(linear, "seconds", by_name)
    monkeypatch.setattr(convolution, "seconds", by_name)
    monkeypatch.setattr(speeding, "seconds", lambda contenders: {number: 1 / (1 + number) for number in contenders})


def same(fast, model, *inputs):
    assert any(isinstance(layer, layers.FastLayer) for layer in fast.modules())
    for x in inputs:
        torch.testing.assert_close(fast(x), model(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("pattern", ["weight", "block", "neuron"])
def test_an_mlp_becomes_one_chain_and_the_original_is_left_alone(pattern):
    model = pruned(mlp(), pattern=pattern).train()
    before = copy.deepcopy(model.state_dict())
    fast = leanfit.speed_up(model, torch.randn(32, 200))
    assert model.training and fast.inner.names == ["0", "2", "6"]
    torch.testing.assert_close(model.state_dict(), before)
    same(fast, model.eval(), *(torch.randn(rows, 200) for rows in (1, 5, 64, 700)))
    same(pickle.loads(pickle.dumps(fast)), model, torch.randn(70, 200))
    assert len(run_tiles.signatures) == 1


def test_any_rank_and_torchs_own_pruning_and_top_k():
    model = nn.Sequential(nn.Linear(40, 90), nn.ReLU(), nn.Linear(90, 30), nn.Tanh(), nn.Linear(30, 4))
    prune.l1_unstructured(model[0], "weight", 0.9)
    with leanfit.Recipe(leanfit.TopK(0.2, on="2")).attach(model, None):
        pass
    same(
        leanfit.speed_up(model, torch.randn(8, 40)),
        model,
        torch.randn(40),
        torch.randn(2, 3, 5, 40),
        torch.randn(40, 9).T,
    )
    assert prune.is_pruned(model)


def test_a_residual_network_is_fused():
    model = pruned(Residual())
    fast = leanfit.speed_up(model, torch.randn(2, 3, 32, 32))
    assert not any(isinstance(layer, nn.BatchNorm2d | nn.Conv2d | nn.MaxPool2d) for layer in fast.modules())
    same(fast, model, torch.randn(5, 3, 45, 30), torch.randn(1, 3, 32, 32).to(memory_format=torch.channels_last))


class Awkward(nn.Module):
    """It branches on its data, indexes a Sequential, and reads a child's weight."""

    def __init__(self):
        super().__init__()
        self.steps = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16))
        self.attention = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 64, batch_first=True), 1)
        self.grouped = nn.Conv1d(5, 5, 1)

    def forward(self, x, shift=None):
        x = self.steps[2](self.steps[0](x)) if x.sum() > 0 else x @ self.steps[0].weight
        return {"out": self.grouped(self.attention(x if shift is None else x + shift))}


def test_awkward_models_stay_right_and_the_summary_names_what_was_left():
    model, x = pruned(Awkward()), torch.rand(3, 5, 16)
    fast = leanfit.speed_up(model, {"x": x})
    same(fast, model, x, -x)
    torch.testing.assert_close(fast(x, shift=1.0), model(x, shift=1.0), atol=1e-4, rtol=1e-4)
    runs = leanfit.summary(fast, x).to_frame().set_index("layer").runs
    assert (
        "Conv1d is not supported" in runs["grouped"]
        and "attention reads" in runs["attention.layers.0.self_attn.out_proj"]
    )
    assert runs["attention.layers.0.linear1"].startswith("sparse")


def test_a_hugging_face_transformer_in_both_precisions():
    from transformers import BertConfig, BertModel

    config = BertConfig(
        vocab_size=50, hidden_size=64, num_hidden_layers=1, num_attention_heads=2, intermediate_size=128
    )
    model, batch = pruned(BertModel(config)), {"input_ids": torch.randint(50, (4, 20))}
    expected = model(**batch).last_hidden_state
    torch.testing.assert_close(leanfit.speed_up(model, batch)(**batch).last_hidden_state, expected, atol=1e-4, rtol=0)
    rough = leanfit.speed_up(model, batch, precision="auto")
    moved = (rough(**batch).last_hidden_state - expected).abs().max() / expected.abs().max()
    assert moved <= rough.max_error + 1e-6 < 0.05
    assert leanfit.speed_up(model, batch, precision="auto", tolerance=1e-6).max_error < 1e-4


def test_the_summary_counts_the_arithmetic():
    model = pruned(mlp())
    summary = leanfit.summary(model, torch.randn(64, 200))
    first, kept = summary.to_frame().iloc[0], model[0].weight.count_nonzero().item()
    assert first.zeros == pytest.approx(1 - kept / 60_000) and first.done + first.skipped == 64 * 60_000
    assert 64 * kept <= first.done < 1.2 * 64 * kept and first.bytes == pytest.approx(5 * kept + 1200, rel=0.01)
    assert "total" in str(summary)


def test_threads_and_forked_children():
    model, x = pruned(mlp()), torch.randn(500, 200)
    fast = leanfit.speed_up(model, x)
    expected = fast(x)
    with ThreadPoolExecutor(5) as pool:
        assert all(torch.equal(own, expected) for own in pool.map(fast, [x] * 30))
    if "fork" in multiprocessing.get_all_start_methods():
        child = multiprocessing.get_context("fork").Process(
            target=lambda: exit((fast(x).numpy() != expected.numpy()).any().item())
        )
        child.start()
        child.join(60)
        child.kill()
        assert child.exitcode == 0


def test_training_and_wrong_shapes_are_refused():
    fast = leanfit.speed_up(pruned(mlp()), torch.randn(4, 200))
    for attempt in (fast.train, fast(torch.randn(4, 200, requires_grad=True)).sum().backward):
        with pytest.raises(leanfit.TrainingError, match="inference only"):
            attempt()
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        fast(torch.randn(4, 100))
    with pytest.raises(leanfit.DataError, match="fails on the example"):
        leanfit.speed_up(mlp(), torch.randn(4, 100))
