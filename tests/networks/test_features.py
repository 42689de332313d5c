import numpy as np

from leanfit.networks.features import Features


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
