"""On a wide table, the columns that each fold's own training rows rank first."""

import numpy as np

from leanfit.data.lazy import is_sparse, matrix_of, narrowed
from leanfit.ensembles.problem import Problem
from leanfit.hardware import cores

_MOST_ROWS, _MOST_CELLS, _MOST_SPARSE_ROWS = 2000, 10_000_000, 100_000
_MOST_FOR_TREES, _TREES = 600, 48


def _by_correlation(problem: Problem, fold: int) -> np.ndarray:
    """All the columns, those first whose value, or whose distance from their middle, goes most with the targets."""
    n_columns, sparse = len(problem.n_levels), is_sparse(problem.table)
    rows, _ = problem.fold_rows(fold, _MOST_SPARSE_ROWS if sparse else max(_MOST_CELLS // n_columns, 500), 0)
    targets = np.nan_to_num(problem.tasks.dense(problem.labels[rows]))
    if sparse:
        shapes = [matrix_of(problem.table[rows])]
    else:
        clipped = np.nan_to_num(problem.table[rows, :n_columns], copy=False).clip(-2, 2)
        shapes = [clipped, np.abs(clipped)]
    scores, targets = np.zeros(n_columns), targets - targets.mean(0)
    for shape in shapes:
        variances = (shape * shape).mean(0) - np.square(shape.mean(0))
        scores += np.square(shape.T @ targets).sum(1) / (np.maximum(variances, 0) + (3 / len(rows) if sparse else 1e-6))
    return np.argsort(-scores, kind="stable")


def _by_trees(problem: Problem, fold: int, columns: np.ndarray, count: int, seed: int) -> np.ndarray:
    from sklearn.ensemble import ExtraTreesRegressor

    rows, weights = problem.fold_rows(fold, _MOST_ROWS, 0)
    x, kept = np.nan_to_num(np.asarray(narrowed(problem.table[rows], columns))), np.arange(len(columns))
    targets = np.nan_to_num(problem.tasks.dense(problem.labels[rows]))
    for keep in (4 * count, count):  # With most of the noise gone, the second ranking is sharper.
        trees = ExtraTreesRegressor(
            _TREES, min_samples_leaf=4, max_features=0.3, random_state=seed % 2**32, n_jobs=cores()
        )
        trees.fit(x[:, kept], targets[:, 0] if targets.shape[1] <= 2 else targets, weights)
        kept = kept[np.argsort(-trees.feature_importances_, kind="stable")[:keep]]
    return columns[kept]


def best_columns(problem: Problem, count: int, seed: int) -> list[list[int]]:
    """A few are picked by trees. Many, or the trees' candidates among thousands, are picked by correlation."""
    chosen = []
    for fold in range(problem.plan.n_folds):
        columns, by_trees = np.arange(len(problem.n_levels)), 4 * count < _MOST_FOR_TREES
        if len(columns) > (most := _MOST_FOR_TREES if by_trees else count):
            columns = _by_correlation(problem, fold)[:most]
        chosen.append(np.sort(_by_trees(problem, fold, columns, count, seed) if by_trees else columns).tolist())
    return chosen
