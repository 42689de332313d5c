"""The bag's linear member: ridge, lasso or their logistic forms, whichever validates best.

Minibatch steps would leave it short of the exact solution, and being exact on plainly linear tables is its job.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from leanfit.data.lazy import is_sparse, matrix_of
from leanfit.data.targets import Task, Tasks, softmax
from leanfit.ensembles.committee import Committee
from leanfit.ensembles.metrics import Objective
from leanfit.ensembles.problem import Problem
from leanfit.networks.features import Features
from leanfit.networks.table import TableNetwork

MOST_CELLS, _FEWEST_ROWS = 3_000_000, 2_000
_LASSO_BELOW_ROWS_PER_FEATURE = 40


class Solver:
    """Minimises mean loss + θ·Ω(w) by proximal gradient steps of Barzilai-Borwein length, warm from the last θ.

    The loss is ½ squared error for one column of `targets`, and log loss for a column of 0 and 1 with
    `logistic`, or for several one-hot columns. Ridge is solved on principal axes, where its steps are Newton's.
    """

    def __init__(self, x: Any, targets: np.ndarray, weights: np.ndarray, logistic: bool, lasso: bool) -> None:
        self.targets, self.logistic, self.lasso = targets.T.copy(), logistic, lasso
        self.shares = weights / weights.sum()
        self.axes, sparse = None, scipy.sparse.issparse(x)
        self.mean = np.zeros(x.shape[1]) if sparse else self.shares @ x
        x = x if sparse else x - self.mean
        if not lasso and not sparse:
            rooted = x * np.sqrt(self.shares)[:, None]
            tall = len(x) >= x.shape[1]
            variances, axes = np.linalg.eigh(rooted.T @ rooted if tall else rooted @ rooted.T)
            kept = variances > 1e-12 * variances.max()
            self.axes = axes[:, kept] if tall else rooted.T @ axes[:, kept] / np.sqrt(variances[kept])
            x = x @ self.axes
        ones = np.ones((x.shape[0], 1))
        self.x = scipy.sparse.hstack([x, ones], "csr") if sparse else np.hstack([x, ones])
        self.variances = self.shares @ (self.x * self.x)
        self.penalised = np.arange(self.x.shape[1]) < x.shape[1]
        self.w = np.zeros((len(self.targets), self.x.shape[1]))
        average = self.targets @ self.shares
        if logistic:
            average = np.clip(average, 1e-6, 1 - 1e-6)
            average = np.log(average if len(average) > 1 else average / (1 - average))
        self.w[:, -1] = average
        self.step = 1.0

    def _loss_and_gradient(self, w: np.ndarray) -> tuple[float, np.ndarray]:
        outputs = w @ self.x.T
        if not self.logistic:
            errors = outputs - self.targets
            losses = np.square(errors[0]) / 2
        else:
            top = np.maximum(outputs[0], 0) if len(w) == 1 else outputs.max(0)
            odds = np.exp(outputs - top)
            total = odds[0] + np.exp(-top) if len(w) == 1 else odds.sum(0)
            losses = np.log(total) + top - np.einsum("cr,cr->r", outputs, self.targets)
            errors = odds / total - self.targets
        return float(losses @ self.shares), (errors * self.shares) @ self.x

    def strength_that_zeroes_all(self) -> float:
        return float(np.abs(self._loss_and_gradient(self.w)[1][:, :-1]).max(initial=0))

    def solve(self, strength: float, most_steps: int = 60, tolerance: float = 1e-5) -> tuple[np.ndarray, np.ndarray]:
        """The weights (features, outputs) and the biases."""
        strengths = strength * self.penalised

        def penalty(w: np.ndarray) -> float:
            return float(((np.abs(w) if self.lasso else np.square(w) / 2) @ strengths).sum())

        w, (loss, gradient) = self.w, self._loss_and_gradient(self.w)
        metric, recent = self.variances + 1e-9, [loss + penalty(w)]
        for _ in range(most_steps):
            rate = self.step / metric
            moved = w - rate * gradient
            new = (
                np.sign(moved) * np.maximum(np.abs(moved) - rate * strengths, 0)
                if self.lasso
                else moved / (1 + rate * strengths)
            )
            change = new - w
            distance = float((np.square(change) @ metric).sum())
            if distance <= tolerance * self.step * min(self.step, 1.0) * loss:
                break
            new_loss, new_gradient = self._loss_and_gradient(new)
            if not new_loss + penalty(new) < max(recent[-5:]):
                self.step /= 4
                continue
            curvature = float(np.vdot(change, new_gradient - gradient))
            self.step = min(distance / curvature, 1e4) if curvature > 0 else 2 * self.step
            w, loss, gradient = new, new_loss, new_gradient
            recent.append(loss + penalty(w))
        self.w = w
        weights = w[:, :-1].T if self.axes is None else self.axes @ w[:, :-1].T
        return weights, w[:, -1] - self.mean @ weights


@dataclass(frozen=True)
class LinearFit:
    committee: Committee
    descriptions: list[dict[str, float]]


def _solutions(
    solvers: list[Solver], lasso: bool, n_rows: int
) -> Iterator[tuple[float, list[tuple[np.ndarray, np.ndarray]]]]:
    """Each fold's solution along a path of falling strengths."""
    if lasso:
        path = max(solver.strength_that_zeroes_all() for solver in solvers) * 0.65 ** np.arange(1, 19)
    else:  # A stiffness of thousands of rows at first, which on a large table is still next to none.
        path = 3000 / n_rows * 0.25 ** np.arange(13)
    for strength in path.tolist():
        yield strength, [solver.solve(strength) for solver in solvers]


def _fit_task(
    problem: Problem, features: Features, position: int, task: Task, most_cells: int
) -> tuple[np.ndarray, np.ndarray, dict[str, float]]:
    alone, n_folds, validated = Tasks([task]), problem.plan.n_folds, problem.validation_rows
    labels = problem.labels[:, position : position + 1]
    sparse = is_sparse(problem.table)
    cells_a_row = matrix_of(problem.table[validated]).nnz // len(validated) if sparse else features.width
    most = max(most_cells // (cells_a_row + 8 * task.size), _FEWEST_ROWS)

    def inputs(rows: np.ndarray, fold: int) -> Any:
        return matrix_of(problem.table[rows]) if sparse else features.view(problem.table, rows, fold % features.n_views)

    checked = [np.flatnonzero(problem.plan.validation[fold, validated])[: most // 2] for fold in range(n_folds)]
    order = validated[np.concatenate(checked)]
    judge = Objective(alone).on(labels[order], problem.weights[order])
    held_out = [inputs(validated[own], fold) for fold, own in enumerate(checked)]

    def solver(fold: int, lasso: bool) -> Solver:
        rows, weights = problem.fold_rows(fold, most, position)
        x = inputs(rows, fold).astype(np.float64)
        targets = (
            alone.dense(labels[rows])[:, -1:]
            if task.size == 2
            else alone.dense(labels[rows])
            if task.size > 2
            else labels[rows]
        )
        return Solver(x, targets.astype(np.float64), weights, task.classes is not None, lasso)

    n_rows = min(len(problem.training_rows), most)
    best: tuple[float, np.ndarray, np.ndarray, dict[str, float]] | None = None
    for lasso in (False, True)[: 1 + (n_rows < _LASSO_BELOW_ROWS_PER_FEATURE * features.width)]:
        lowest, misses = np.inf, 0
        for strength, solved in _solutions([solver(fold, lasso) for fold in range(n_folds)], lasso, n_rows):
            weights, biases = (np.stack(arrays) for arrays in zip(*solved, strict=True))
            if task.size == 2:
                weights, biases = (np.concatenate([-own / 2, own / 2], -1) for own in (weights, biases))
            outputs = np.concatenate([x @ w + b for x, w, b in zip(held_out, weights, biases, strict=True)])
            loss = float(judge(outputs if task.classes is None else softmax(outputs)))
            if best is None or loss < best[0]:
                best = (loss, weights, biases, {"l1" if lasso else "l2": strength})
            misses = 0 if loss < lowest * (1 - 5e-4) else misses + 1
            lowest = min(lowest, loss)
            if misses == 2:
                break
    assert best is not None
    return best[1:]


def fit_linear(problem: Problem, most_cells: int = MOST_CELLS) -> LinearFit:
    """One linear model for each fold, on unclipped inputs, so that it follows a trend past the training range."""
    n_folds = problem.plan.n_folds
    features = Features.as_they_are(len(problem.n_levels)) if is_sparse(problem.table) else problem.features(bins=None)
    weight = np.zeros((n_folds, features.width, problem.tasks.n_outputs))
    bias, descriptions = np.zeros((n_folds, problem.tasks.n_outputs)), []
    for position, (task, outputs) in enumerate(zip(problem.tasks.main, problem.tasks.slices, strict=False)):
        weight[..., outputs], bias[:, outputs], description = _fit_task(problem, features, position, task, most_cells)
        descriptions.append(description)
    arrays = {
        "scale": np.ones(weight.shape[:2]),
        "sharpness": np.ones(n_folds),
        "layers.0.weight": weight,
        "layers.0.bias": bias,
    }
    return LinearFit(
        Committee(features, TableNetwork.from_arrays(arrays, np.arange(n_folds) % features.n_views)), descriptions
    )
