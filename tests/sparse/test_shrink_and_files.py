import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pruned_models import Residual, mlp, pruned
from torch import nn

import leanfit
from leanfit.storage.compact import gaps_of, positions_of


def test_dead_neurons_go_and_their_constant_outputs_are_kept():
    model, x = pruned(mlp(), 0.8, "neuron"), torch.randn(50, 200)
    small = leanfit.shrink(model, x[:4])
    assert small[0].out_features + small[2].out_features == 120 and model[0].out_features == 300
    torch.testing.assert_close(small(x), model(x), atol=1e-5, rtol=1e-5)


def test_unread_neurons_go_but_not_those_that_were_merely_quiet_on_the_example():
    model = nn.Sequential(nn.Linear(3, 40), nn.ReLU(), nn.Linear(40, 2))
    model[2].weight.data[:, :10] = 0
    model[0].bias.data[10:20] = -50
    assert leanfit.shrink(model, torch.zeros(1, 3))[0].out_features == 30


def test_channels_go_across_a_residual_connection_under_padding(tmp_path):
    model, x = pruned(Residual(), 0), torch.randn(3, 3, 32, 32)
    model.first.weight.data[:18] = model.stem[0].weight.data[:12] = model.second.weight.data[4:16] = 0
    small = leanfit.shrink(model, x[:1])
    # Only channels 4 to 11 are dead on both paths. One constant channel may stay, to carry the others at the border.
    assert small.first.out_channels <= 7 and small.second.out_channels == small.stem[0].out_channels <= 17
    torch.testing.assert_close(small(x), model(x), atol=1e-5, rtol=1e-5)
    leanfit.save_sparse(small, tmp_path / "small.safetensors")
    loaded = leanfit.load_sparse(Residual(), tmp_path / "small.safetensors").eval()
    assert loaded.first.out_channels == small.first.out_channels and torch.equal(loaded(x), small(x))


def test_a_neuron_before_a_layer_norm_stays():
    model = nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8), nn.Linear(8, 2))
    model[0].weight.data[:4] = 0
    assert leanfit.shrink(model, torch.randn(2, 3))[0].out_features == 8


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.sets(st.integers(0, 1999)))
def test_gaps_code_any_positions(positions):
    kept = np.isin(np.arange(2000), list(positions))
    assert positions_of(gaps_of(kept), len(positions), (40, 50)).tolist() == sorted(positions)


def test_a_sparse_file_is_small_and_exact_even_from_a_sped_up_model(tmp_path):
    model, path = pruned(mlp()), tmp_path / "model.safetensors"
    leanfit.save_sparse(leanfit.speed_up(model, torch.randn(2, 200)), path)
    assert path.stat().st_size < sum(own.nbytes for own in model.state_dict().values()) / 6
    torch.testing.assert_close(leanfit.load_sparse(mlp(), path).state_dict(), model.state_dict(), atol=0, rtol=0)


def test_ties_are_stored_once_and_tied_again(tmp_path):
    model, fresh = (nn.Sequential(nn.Linear(9, 9), nn.Linear(9, 9)) for _ in range(2))
    model[1].weight = model[0].weight
    leanfit.save_sparse(model, tmp_path / "tied")
    leanfit.load_sparse(fresh, tmp_path / "tied")
    assert fresh[0].weight is fresh[1].weight and torch.equal(fresh[1].weight, model[0].weight)


def test_bad_files_are_refused_and_the_model_is_left_as_it_was(tmp_path):
    path, model = tmp_path / "model", mlp()
    leanfit.save_sparse(pruned(mlp()), path)
    with pytest.raises(leanfit.ModelFileError, match="has shape"):
        leanfit.load_sparse(mlp(100), path)
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = safetensors.torch.load(path.read_bytes())
    tensors["0.weight:gaps"][:50] = 254
    path.write_bytes(safetensors.torch.save(tensors, metadata))
    with pytest.raises(leanfit.ModelFileError, match="out of range"):
        leanfit.load_sparse(model, path)
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(leanfit.ModelFileError, match="Cannot load"):
        leanfit.load_sparse(model, path)
    torch.testing.assert_close(model.state_dict(), mlp().state_dict())


def test_a_constant_that_depends_on_the_length_is_not_folded():
    class Summing(nn.Sequential):
        def forward(self, x):
            return self[1](self[0](x).relu().sum(1))

    model, longer = Summing(nn.Linear(4, 16), nn.Linear(16, 2)), torch.randn(3, 20, 4)
    model[0].weight.data[:8] = 0
    torch.testing.assert_close(leanfit.shrink(model, torch.randn(3, 5, 4))(longer), model(longer))


def test_a_new_bias_and_top_k_survive_the_file(tmp_path):
    def make():
        return nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 2, bias=False))

    small, x = leanfit.shrink(pruned(make(), 0.5, "neuron"), torch.randn(2, 4)), torch.randn(9, 4)
    with leanfit.Recipe(leanfit.TopK(0.25)).attach(small, None):
        leanfit.save_sparse(small, tmp_path / "small")
    assert small[2].bias is not None and torch.equal(leanfit.load_sparse(make(), tmp_path / "small")(x), small(x))
