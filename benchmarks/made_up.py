"""Made-up tables of any size."""

import numpy as np
import pandas as pd
import scipy.sparse


def numbers(n_rows: int, n_columns: int, n_classes: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """float32 columns, of which up to twenty matter: through trends, steps, waves and products."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((n_rows, n_columns), np.float32), np.empty(n_rows, np.int64)
    n_used = min(n_columns, 20)
    weights = rng.normal(size=(4 * n_used, n_classes)) * (1 + np.log(n_classes) / 3) / np.sqrt(n_used)
    for first in range(0, n_rows, 20_000):
        x = X[first : first + 20_000, :n_used]
        effects = np.hstack([x / 2, x > 0.5, np.sin(2 * x) / 2, x * np.roll(x, 1, axis=1) / 2]) @ weights
        y[first : first + 20_000] = (effects + rng.gumbel(size=effects.shape)).argmax(1)
    return X, y


def wide(n_rows: int, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The first ten columns matter, linearly."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns), np.float32)
    return X, X[:, :10] @ (rng.uniform(0.5, 1.5, 10) * rng.choice([-1, 1], 10)) + rng.normal(size=n_rows)


def categories(n_rows: int, n_levels: int) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(0)
    shop, kind, x = (
        (n_levels * rng.random(n_rows) ** 2).astype(int),
        rng.integers(8, size=n_rows),
        rng.normal(size=(n_rows, 4)),
    )
    y = rng.normal(size=n_levels)[shop] + x[:, 0] * (kind % 2) + np.abs(x[:, 1]) + rng.normal(size=n_rows)
    return pd.DataFrame(x).add_prefix("x").assign(shop=[f"shop {own}" for own in shop], kind=kind.astype(str)), y


def words(n_rows: int, n_columns: int) -> tuple[scipy.sparse.csr_matrix, np.ndarray]:
    """Counts of sixty words a row, a few of them common and most rare, with rows scaled to length 1."""
    rng = np.random.default_rng(0)
    chosen = (n_columns ** rng.random((n_rows, 60)) - 1).astype(np.int32)
    X = scipy.sparse.csr_matrix(
        (np.ones(chosen.size, np.float32), chosen.ravel(), np.arange(n_rows + 1) * 60), (n_rows, n_columns)
    )
    X.sum_duplicates()
    X = scipy.sparse.csr_matrix(X.multiply(1 / np.sqrt(X.power(2).sum(1))))
    signal = X @ (rng.normal(size=n_columns) * (rng.random(n_columns) < 0.2))
    return X, (4 * (signal - np.median(signal)) / signal.std() + rng.logistic(size=n_rows) > 0).astype(np.int64)
