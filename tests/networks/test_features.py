import numpy as np
import pytest
import torch

from leanfit.networks.features import Features
from leanfit.networks.lookup import Lookup
from leanfit.networks.table import TableNetwork


def test_features_follow_their_formulas():
    rng = np.random.default_rng(0)
    table = np.c_[rng.normal(size=200), rng.integers(3, size=200)].astype(np.float32)
    table[:10] = np.nan
    rows = np.arange(200)
    features = Features.fit(table, rows, [0, 3], [[0, 1]], bins=4)
    z = table[10:, 0]
    edges = np.sort(z)[np.linspace(0, 189, 5).astype(int)]
    known = np.c_[
        z / np.sqrt(1 + (z / 3) ** 2),
        np.clip((z[:, None] - edges[:-1]) / np.diff(edges), 0, 1),
        table[10:, 1:] == np.arange(3),
    ]
    x = features(table, rows)[0]
    np.testing.assert_allclose(x[:, 0], (rows < 10) - 0.05, atol=1e-6)
    np.testing.assert_allclose(x[10:, 1:], known - known.mean(0), atol=1e-5)
    assert not x[:10, 1:].any()
    np.testing.assert_array_equal(features.reader(table)(rows[::3])[0], x[::3])


@pytest.mark.parametrize("n_views", [1, 3])
def test_looking_up_and_the_gpus_reader_equal_the_expanded_table(n_views):
    rng = np.random.default_rng(0)
    table = np.c_[rng.normal(size=(700, 3)), rng.integers(90, size=700), rng.integers(2, size=700)].astype(np.float32)
    table[rng.random(table.shape) < 0.1] = np.nan
    columns, rows = [range(5), [0, 3], [4, 2, 1]][:n_views], np.arange(700)
    features, views = Features.fit(table, rows[:300], [0, 0, 0, 90, 2], columns, 12), np.arange(4) % n_views
    scale = rng.uniform(0.5, 1, (4, features.width))
    network = TableNetwork.initial(range(4), scale, (20, 8), rng.normal(size=(4, 3)), views, np.ones(4))
    expanded = torch.from_numpy(features(table, rows))
    np.testing.assert_allclose(Lookup(features, network).outputs(table), network(expanded).detach(), atol=1e-5)
    torch.testing.assert_close(features.device_reader(table, torch.device("cpu"))(torch.arange(700)), expanded)
