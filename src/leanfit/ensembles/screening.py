"""On a wide table, the few columns that each fold's own training rows rank first."""

import numpy as np

from leanfit.ensembles.problem import Problem
from leanfit.hardware import cores

_MOST_ROWS, _MOST_COLUMNS, _TREES = 2000, 600, 48


def best_columns(problem: Problem, count: int, seed: int) -> list[list[int]]:
    from sklearn.ensemble import ExtraTreesRegressor

    chosen = []
    for fold in range(problem.plan.n_folds):
        rows, weights = problem.fold_rows(fold, _MOST_ROWS, 0)
        x = np.nan_to_num(problem.table[rows, : len(problem.n_levels)])
        targets = np.nan_to_num(problem.tasks.dense(problem.labels[rows]))
        columns = np.arange(x.shape[1])
        if len(columns) > _MOST_COLUMNS:  # Trees over thousands of columns would take longer than the training.
            ranks = (x - np.median(x, 0)).clip(-2, 2)
            shapes = [(shape - shape.mean(0)) / (shape.std(0) + 1e-9) for shape in (ranks, np.abs(ranks))]
            columns = np.argsort(-sum(np.square(shape.T @ targets).sum(1) for shape in shapes), kind="stable")[
                :_MOST_COLUMNS
            ]
        for keep in (4 * count, count):  # With most of the noise gone, the second ranking is sharper.
            trees = ExtraTreesRegressor(
                _TREES, min_samples_leaf=4, max_features=0.3, random_state=seed % 2**32, n_jobs=cores()
            )
            trees.fit(x[:, columns], targets[:, 0] if targets.shape[1] <= 2 else targets, weights)
            columns = columns[np.argsort(-trees.feature_importances_, kind="stable")[:keep]]
        chosen.append(np.sort(columns).tolist())
    return chosen
