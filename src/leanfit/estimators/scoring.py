"""A fitted model's answers on rows that it never saw, and their scores beside the baselines'."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from leanfit.data.targets import Task, Tasks
from leanfit.ensembles.blend import Blend
from leanfit.ensembles.decisions import Decision
from leanfit.ensembles.metrics import class_scores, mean_row_losses, number_scores
from leanfit.estimators.model import TableModel
from leanfit.estimators.rows import Rows
from leanfit.report.content import Scores

_IMPORTANCE_CELLS, _MOST_SHUFFLED = 24_000, 60


@dataclass(frozen=True)
class Answers:
    """`predictions` is (rows, 3, outputs) and `picks` (rows, 3, tasks): the model, the linear model, the constant."""

    predictions: np.ndarray
    picks: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(cls, model: TableModel, rows: Rows, table: np.ndarray) -> Self:
        own = model.blend.predict(table, model.tasks)
        linear = own * np.nan if model.linear is None else model.linear.predict(table, model.tasks)
        each = [own, linear, np.broadcast_to(model.constant, own.shape)]
        main = range(len(model.tasks.main))
        picks = np.array([[model.picks(predictions, task) for task in main] for predictions in each]).transpose(2, 0, 1)
        return cls(np.stack(each, 1), picks, rows.labels(model.tasks)[:, main], rows.weights, rows.positions)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, spec.name) for part in parts]) for spec in fields(cls)))

    def scores(self, model: TableModel, position: int, method: str) -> Scores:
        task = model.tasks.tasks[position]
        rule = model.rules[position]
        known = ~np.isnan(self.labels[:, position])
        labels, weights = self.labels[known, position], self.weights[known]

        def of(which: int) -> dict[str, float]:
            predictions = model.of_task(self.predictions[known, which], position)
            if not known.any():
                return {"rmse" if task.classes is None else "log_loss": np.nan}
            if task.classes is None:
                return number_scores(task.spread * predictions[:, 0], task.spread * labels, weights)
            positive = rule.positive if isinstance(rule, Decision) else None
            return class_scores(task, predictions, self.picks[known, which, position], labels, weights, positive)

        return Scores(of(0), {} if model.linear is None else of(1), of(2), int(known.sum()), method)


def plain_score(task: Task, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """Accuracy or R², as scikit-learn's `score`. NaN without rows."""
    if not len(labels):
        return np.nan
    if task.classes is None:
        return number_scores(predictions[:, 0], labels, weights)["r2"]
    return float(np.average(predictions.argmax(1) == labels, weights=weights))


def is_one_number(tasks: Tasks) -> bool:
    return len(tasks.main) == 1 and tasks.main[0].classes is None


def loss_name(tasks: Tasks) -> str:
    return (
        "RMSE"
        if is_one_number(tasks)
        else "log loss"
        if all(task.classes is not None for task in tasks.main)
        else "loss"
    )


def mean_loss(model: TableModel, table: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """The loss that `loss_name` names."""
    mean = np.average(mean_row_losses(model.tasks, model.blend.predict(table, model.tasks), labels), weights=weights)
    return float(np.sqrt(mean) if is_one_number(model.tasks) else mean)


def column_pulls(model: TableModel) -> np.ndarray:
    """For each raw column, its share of the weight that the members' first layers put on their inputs."""
    pull = np.zeros(len(model.encoder.n_levels) + model.statistics.n_columns)
    blend = model.blend if isinstance(model.blend, Blend) else Blend([], [], [])
    for committee, shares in zip(blend.committees, blend.shares, strict=True):
        network = committee.network
        sizes = (network.scale.abs() * network.stack[0].weight.norm(dim=2)).square().detach().numpy()
        sizes *= committee.features.slope[network.views.numpy()] != 0  # Padding is never trained.
        sizes *= shares.sum(1, keepdims=True) / (sizes.sum(1, keepdims=True) + 1e-30)
        np.add.at(pull, committee.features.source[network.views.numpy()], sizes)
    statistics, origins = model.statistics, model.encoder.origins
    summarised = np.repeat(np.array(statistics.sources, int), [len(own) for own in statistics.means])
    return np.bincount(np.r_[origins, origins[summarised]], pull, len(model.encoder.names)) / (pull.sum() or 1)


def _suspects(model: TableModel) -> np.ndarray:
    """The raw columns with the largest weights on them, which on a wide table are the ones worth shuffling."""
    used = np.unique(model.encoder.origins)
    return used[np.argsort(-column_pulls(model)[used], kind="stable")[:_MOST_SHUFFLED]]


def importances(model: TableModel, table: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How much the loss rises when each raw column is shuffled; NaN for those that were not tried."""
    suspects, rng = _suspects(model), np.random.default_rng(0)
    rows = rng.permutation(len(table))[: max(_IMPORTANCE_CELLS // len(suspects), 400)]
    table, labels, weights = table[rows], labels[rows], weights[rows]

    base, rises = mean_loss(model, table, labels, weights), np.full(len(model.encoder.names), np.nan)
    for column in suspects:
        shuffled, own = table.copy(), np.flatnonzero(model.encoder.origins == column)
        shuffled[:, own] = np.roll(table[:, own], 1, axis=0)
        rises[column] = mean_loss(model, model.statistics.fill(shuffled), labels, weights) - base
    return rises
