"""An encoded table with its labels and its plan: all that members need in order to train."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leanfit.data.lazy import stack_tables
from leanfit.data.targets import Tasks
from leanfit.ensembles.metrics import Objective
from leanfit.ensembles.plans import Plan
from leanfit.ensembles.statistics import Statistics
from leanfit.errors import DataError
from leanfit.networks.features import Features, sample_rows

_MOST_VALIDATION_ROWS, _MOST_VALIDATION_CELLS = 40_000, 1_000_000


@dataclass(frozen=True, eq=False)
class Problem:
    """One table, for every member.

    Attributes:
        table: The compact table, (rows, columns), with the statistics in its last columns.
        n_levels: For each column before those, its number of categories, or 0 for a number.
        labels: (rows, tasks), NaN where missing.
        weights: Sample and class weights, one for each row.
        groups: A code for each row. Rows of one group stay on one side of every split.
        sample_weights: Without the class weights: how often each row occurs in the world.
        n_unlabelled: The table ends with this many rows for an autoencoder alone.
        folds: Where the plan is part of a larger one, its folds' numbers there.
    """

    table: np.ndarray
    n_levels: Sequence[int]
    statistics: Statistics
    labels: np.ndarray
    weights: np.ndarray
    plan: Plan
    objective: Objective
    groups: np.ndarray
    sample_weights: np.ndarray
    n_unlabelled: int = 0
    folds: Sequence[int] | None = None

    def __sizeof__(self) -> int:
        """Dask sends an argument to each worker once, and not with every task, if it says that it is large."""
        return int(self.table.nbytes + self.labels.nbytes + self.plan.training.nbytes)

    def of(self, folds: np.ndarray) -> "Problem":
        return replace(self, plan=self.plan.of(folds), folds=folds.tolist())

    def baseline(self) -> "Problem":
        """A few of the samples, each validated on all that it left out."""
        few = self.of(np.unique(np.linspace(0, self.plan.n_folds - 1, 3).astype(int)))
        return (
            few
            if few.plan.validation.any()
            else replace(few, plan=replace(few.plan, validation=few.plan.training == 0))
        )

    def with_unlabelled(self, table: np.ndarray) -> "Problem":
        more = (0, len(table))
        training, validation = (np.pad(own, [(0, 0), more]) for own in (self.plan.training, self.plan.validation))
        plan = Plan(training, validation, self.plan.name)
        labels = np.pad(self.labels, [more, (0, 0)], constant_values=np.nan)
        weights = np.pad(self.weights, more)
        whole = stack_tables(self.table, self.statistics.appended(table))
        return replace(self, table=whole, labels=labels, weights=weights, plan=plan, n_unlabelled=len(table))

    @property
    def unlabelled_rows(self) -> np.ndarray:
        return np.arange(len(self.table) - self.n_unlabelled, len(self.table))

    @property
    def tasks(self) -> Tasks:
        return self.objective.tasks

    @cached_property
    def labelled(self) -> np.ndarray:
        return ~np.isnan(self.labels).all(1) & (self.weights > 0)

    @cached_property
    def training_rows(self) -> np.ndarray:
        return np.flatnonzero(self.plan.training.any(0) & self.labelled)

    @cached_property
    def validation_rows(self) -> np.ndarray:
        """On a large table a sample is enough to stop and to choose by."""
        most = min(_MOST_VALIDATION_ROWS, max(_MOST_VALIDATION_CELLS // self.tasks.n_outputs, 5000))
        rows = np.flatnonzero(self.plan.validation.any(0) & self.labelled)
        if not len(rows):
            raise DataError("No validation row has both a label and a weight above zero.")
        return sample_rows(rows, most)

    @property
    def validation_loss(self) -> Callable[[np.ndarray], np.ndarray]:
        return self.objective.on(self.labels[self.validation_rows], self.weights[self.validation_rows])

    def in_own_units(self, loss: float) -> float:
        """A single number's mean squared error as its RMSE. Other losses need no change."""
        task, *others = self.tasks.main
        return loss if others or task.classes is not None else float(task.spread * np.sqrt(loss))

    def fold_rows(self, fold: int, most: int, task: int) -> tuple[np.ndarray, np.ndarray]:
        """At most `most` of the rows that a fold trains a task on, and their weights."""
        usable = (self.plan.training[fold] > 0) & (self.weights > 0) & ~np.isnan(self.labels[:, task])
        if not usable.any():
            name = self.tasks.tasks[task].name
            raise DataError(f"Too few rows have a label for {name} and a weight: a fold has none to train on.")
        rows = sample_rows(np.flatnonzero(usable), most)
        return rows, self.plan.training[fold, rows] * self.weights[rows].astype(np.float64)

    def features(self, bins: int | None, chosen: Sequence[Sequence[int]] | None = None) -> Features:
        """Inputs from all columns, or from each fold's `chosen` ones, and from each fold's own statistics."""
        everything, n_folds = range(len(self.n_levels)), self.plan.n_folds
        views = range(n_folds if chosen is not None or self.statistics.sources else 1)
        columns = [
            [
                *(everything if chosen is None else chosen[fold]),
                *self.statistics.columns_of(self.folds[fold] if self.folds else fold, len(everything)),
            ]
            for fold in views
        ]
        n_levels = [*self.n_levels, *[0] * self.statistics.n_columns]
        return Features.fit(self.table, self.training_rows, n_levels, columns, bins)
