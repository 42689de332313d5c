"""How every table estimator is fitted: encode, choose members, train, combine."""

import warnings
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import get_tags
from sklearn.utils.validation import column_or_1d, validate_data

from leanfit.data.encoder import as_array
from leanfit.data.lazy import stack_tables
from leanfit.data.splits import Structure
from leanfit.data.targets import Task, Tasks
from leanfit.ensembles.decisions import Decision, Errors
from leanfit.ensembles.ledger import Ledger
from leanfit.ensembles.metrics import Objective
from leanfit.ensembles.plans import Plan, make_plan
from leanfit.ensembles.problem import Problem
from leanfit.ensembles.search import Found
from leanfit.ensembles.statistics import fit_statistics, summarised
from leanfit.ensembles.table_ablation import Variants
from leanfit.errors import DataError, check_count
from leanfit.estimators.assessment import assess, measure_ledger
from leanfit.estimators.model import TableModel
from leanfit.estimators.parameters import listed
from leanfit.estimators.predictor import TablePredictor, one_or_all
from leanfit.estimators.rows import Rows
from leanfit.estimators.scoring import plain_score
from leanfit.hardware import Machine, serial_blas
from leanfit.report.progress import Progress, Report, progress_bar
from leanfit.training.supervision import Supervisor, supervised


class TableEstimator(TablePredictor):
    """It takes the parameters of `TableParameters`.

    Attributes:
        model_: The fitted model.
        validation_loss_: The loss on the rows that stopped and selected the model. It is not a score.
        oob_score_: With `cv="bootstrap"`, accuracy or R² from members that neither trained nor stopped on the row.
        oob_prediction_: Those members' probabilities or numbers; NaN for a row that none of them left out.
    """

    #: Whether a fit that is cut short still gives a model.
    can_wrap_up = True

    @abstractmethod
    def _tasks(self, targets: dict[str, np.ndarray]) -> list[Task]:
        """What there is to predict. Options that depend on it are checked here, before any training."""

    @abstractmethod
    def train_on(self, problem: Problem, machine: Machine, seed: int, report: Report) -> Found:
        """Train the members, and combine them."""

    @abstractmethod
    def variants(self, found: Found, trained_on: Rows, unseen: Rows, seed: int, report: Report) -> Variants:
        """Once fitted, the losses on unseen rows that the ledger compares."""

    @abstractmethod
    def describe_bag(self) -> list[dict[str, Any]]:
        """Once fitted, a record for each kind of member, with its share."""

    def _record(self, found: Found) -> None:
        """Set further fitted attributes."""

    def _row_weights(self, weights: np.ndarray, labels: np.ndarray, tasks: Tasks) -> np.ndarray:
        return weights

    def _decision(
        self, tasks: Tasks, task: int, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> Decision:
        return Decision(1, 0.5)

    def gather(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None, unlabelled: Any = None
    ) -> Rows:
        if y is None:
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = y if hasattr(y, "shape") else as_array(y)
        if len(y.shape) == 2 and not get_tags(self).target_tags.multi_output:
            y = column_or_1d(y, warn=True)
        rows = Rows.gather(X, y, sample_weight, groups, time).with_auxiliary(listed(self.auxiliary))
        return rows if unlabelled is None else replace(rows, unlabelled=unlabelled)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None,
        X_val: Any = None, y_val: Any = None, X_unlabeled: Any = None,
    ) -> Self:  # fmt: skip
        """Search the strengths, and keep the best blend. Rows with no target are left out, with a warning.

        Args:
            X: An array, a sparse matrix, or a pandas or polars frame with text, gaps, dates and booleans.
            y: The target, or a column for each of several. Any label may be missing.
            sample_weight: A weight for each row.
            groups: One column or several. Rows of one group stay on one side of every split.
            time: A date or number for each row. Members then validate on rows later than those they train on.
            X_val: With `y_val`, your own validation rows, in place of folds.
            y_val: Their targets.
            X_unlabeled: Rows with no target. A denoising autoencoder learns them in the networks' hidden layers.
        """
        rows = self.gather(X, y, sample_weight, groups, time, X_unlabeled)
        if (X_val is None) != (y_val is None):
            raise DataError("Give both X_val and y_val, or neither.")
        if n_unlabelled := int((~rows.usable() & (rows.weights > 0)).sum()):
            warnings.warn(f"{n_unlabelled:,} of {len(rows):,} rows have no target, and were left out.", stacklevel=2)
        return self.fit_gathered(rows if X_val is None else replace(rows, validation=Rows.gather(X_val, y_val)))

    def fit_gathered(self, rows: Rows) -> Self:
        """Ctrl-C leaves the best model so far, and then goes on to the caller."""
        before, above = dict(vars(self)), Supervisor(patient=self.can_wrap_up)
        try:
            with supervised(above), progress_bar(self.verbose) as progress:
                self.fit_rows(rows, self.check(rows), progress)
        except BaseException:  # A fit that fails leaves the earlier model.
            self.__dict__ = before
            raise
        if above.interrupted:
            warnings.warn("Training was interrupted. The estimator has its best model so far.", stacklevel=3)
            raise KeyboardInterrupt
        return self

    def check(self, rows: Rows) -> Tasks:
        """What there is to predict, once every parameter has been found to fit it."""
        helping = [Task.of(name, values) for name, values in rows.targets.items() if name not in rows.main_targets]
        tasks = Tasks([*self._tasks(rows.main_targets), *helping], len(helping))
        check_count("n_members", self.n_members)
        self._machine()
        Objective(tasks, self.metric)
        return tasks

    def _plan(self, structure: Structure, tasks: Tasks, rng: np.random.Generator, n_given: int, split_on: Any) -> Plan:
        return make_plan(self._cv, self.n_members, structure, rng, n_given, split_on)

    def make_problem(self, rows: Rows, tasks: Tasks, rng: np.random.Generator) -> tuple[Any, Problem]:
        """The table holds the training rows, then any validation rows of the user's, then any unlabelled ones."""
        encoder, labels, given = rows.fit_encoder(listed(self.categorical)), rows.labels(tasks), rows.validation
        table, weights, n_given = encoder.transform(rows.X), rows.weights, len(given or ())
        structure = rows.structure(table, labels, tasks)
        strata = structure.strata if tasks.tasks[0].classes is None else np.nan_to_num(labels[:, 0], nan=-1)
        if given is not None:
            table = stack_tables(table, encoder.transform(self._checked(given.X)))
            labels = np.vstack([labels, given.labels(tasks)])
            weights = np.r_[weights / weights.mean(), given.weights]
            structure = Structure(
                np.r_[structure.groups, structure.n_groups + np.arange(n_given)], np.zeros(len(table), int)
            )
        plan = self._plan(structure, tasks, rng, n_given, (rows.X, strata, rows.groups))
        sample_weights = weights
        weights = self._row_weights(weights, labels, tasks) * ~np.isnan(labels).all(1)
        weights = (weights / weights[weights > 0].mean()).astype(np.float32)
        if spare := len(summarised(encoder.n_levels, tasks.n_outputs)) * plan.n_folds:
            table = np.pad(table, [(0, 0), (0, spare)])
        statistics = fit_statistics(
            table, encoder.n_levels, tasks, labels, plan.training, weights, structure.groups, rng
        )
        objective = Objective(tasks, self.metric)
        problem = Problem(
            table, encoder.n_levels, statistics, labels, weights, plan, objective, structure.groups, sample_weights
        )
        if rows.unlabelled is not None:
            problem = problem.with_unlabelled(encoder.transform(self._checked(rows.unlabelled)))
        return encoder, problem

    def fit_rows(self, rows: Rows, tasks: Tasks, progress: Progress, stage: str = "Training") -> Found:
        """`fit`, for rows that are gathered already and tasks that may come from more rows than these."""
        machine, seed = self._machine(), self.draw_seed()
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)
        validate_data(self, rows.X, skip_check_array=True)
        progress(stage, 0)
        # A splitter's indices count every row, so only there do unusable rows stay, at a weight of zero.
        used = rows.take(np.flatnonzero(rows.usable())) if isinstance(self._cv, int | str) else rows
        with serial_blas():
            encoder, problem = self.make_problem(used, tasks, np.random.default_rng(seed))
            found = self.train_on(problem, machine, seed, partial(progress, stage))
        trained = problem.training_rows
        constant = np.concatenate([
            _mean_label(task.classes, own[trained], problem.weights[trained])
            for task, own in zip(tasks.tasks, problem.labels.T, strict=True)
        ])  # fmt: skip
        self.model_ = TableModel(
            encoder, problem.statistics, tasks, found.blend, found.linear, constant, self._rules(problem, found)
        )
        self._record(found)
        if found.hurried:
            warnings.warn("Training was shortened to fit the time limit.", stacklevel=4)
        usual_loss = Objective(tasks).on(problem.labels[found.held_out_rows], problem.weights[found.held_out_rows])
        self.validation_loss_ = problem.in_own_units(float(usual_loss(found.held_out)))
        if found.out_of_bag is not None and (isinstance(self.cv, str) or not found.trials):
            self._score_out_of_bag(
                problem, found.out_of_bag[: len(used)], np.searchsorted(rows.positions, used.positions), len(rows)
            )
        return found

    def _rules(self, problem: Problem, found: Found) -> list[Decision | Errors | None]:
        rules: list[Decision | Errors | None] = []
        for position, (task, outputs) in enumerate(zip(problem.tasks.main, problem.tasks.slices, strict=False)):
            known = ~np.isnan(problem.labels[found.held_out_rows, position])
            rows, predictions = found.held_out_rows[known], found.held_out[known, outputs]
            labels, weights = problem.labels[rows, position], problem.sample_weights[rows]
            if not len(rows):
                raise DataError(
                    f"No validation row has a value for {task.name}, so nothing could stop or calibrate it."
                )
            if task.classes is None:
                rules.append(Errors.fit(predictions[:, 0], labels, weights))
            else:
                rules.append(
                    self._decision(problem.tasks, position, predictions, labels, weights) if task.size == 2 else None
                )
        return rules

    def _score_out_of_bag(self, problem: Problem, predictions: np.ndarray, positions: np.ndarray, n_rows: int) -> None:
        model, scores, answers = self.model_, [], []
        for position, task in enumerate(model.tasks.main):
            own = model.of_task(predictions, position)
            labels = problem.labels[: len(positions), position]
            scored = np.flatnonzero(~np.isnan(own[:, 0] + labels))
            picked = model.decided(predictions, position)
            scores.append(plain_score(task, picked[scored], labels[scored], problem.sample_weights[scored]))
            answers.append(np.full(n_rows if task.classes is None else (n_rows, task.size), np.nan))
            answers[-1][positions] = model.answers(predictions, position) if task.classes is None else own
        self.oob_score_, self.oob_prediction_ = float(np.mean(scores)), one_or_all(answers)

    def ablate(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        sample_weight: Any = None,
        time: Any = None,
        X_unlabeled: Any = None,
    ) -> Ledger:
        """What each regularizer bought, measured by training clones and scoring them on rows they never saw."""
        return self.ablate_gathered(self.gather(X, y, sample_weight, groups, time, X_unlabeled), None)

    def ablate_gathered(self, rows: Rows, test: Rows | None) -> Ledger:
        with progress_bar(self.verbose) as progress:
            *_, assessment = assess(self, rows, self.check(rows), test, progress, importances=False)
            return Ledger(measure_ledger(assessment, progress))


def _mean_label(classes: np.ndarray | None, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    labels, weights = labels[~np.isnan(labels)], weights[~np.isnan(labels)]
    if classes is None:
        return np.array([np.average(labels, weights=weights)])
    counts = np.bincount(labels.astype(int), weights, len(classes)) + 0.5
    return counts / counts.sum()
