"""What the table estimators share: encode, choose members, train, combine."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from pathlib import Path
from time import monotonic
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from leanfit.data.encoder import Encoder, as_array, as_table
from leanfit.data.splits import Structure
from leanfit.data.targets import Task, Tasks
from leanfit.ensembles.decisions import Decision, Errors
from leanfit.ensembles.family import Machine
from leanfit.ensembles.ledger import Ledger
from leanfit.ensembles.metrics import Objective
from leanfit.ensembles.plans import Plan, make_plan
from leanfit.ensembles.problem import Problem
from leanfit.ensembles.search import Found
from leanfit.ensembles.statistics import fit_statistics, summarised
from leanfit.ensembles.table_ablation import Variants
from leanfit.errors import DataError, SettingError, check_count
from leanfit.estimators.assessment import assess
from leanfit.estimators.distillation import distill_model
from leanfit.estimators.exporting import export_model
from leanfit.estimators.model import TableModel
from leanfit.estimators.rows import Rows
from leanfit.estimators.saving import Saved, storable, write_model
from leanfit.estimators.scoring import plain_score
from leanfit.hardware import choose_device, serial_blas, use_bf16
from leanfit.report.progress import Progress, Report, progress_bar


@dataclass(repr=False, eq=False, kw_only=True)
class TableEstimator(BaseEstimator):
    """The parameters and methods that every table estimator has.

    Args:
        metric: What stopping and blending aim at: "log_loss", "accuracy", "auc" or "brier" for classes;
            "rmse", "r2" or "mae" for numbers. By default log loss or RMSE.
        cv: A number of folds, "bootstrap", or any scikit-learn splitter. Each setting trains once on each.
            By default 5 folds, or 10 if thorough.
        n_members: The number of samples with `cv="bootstrap"`.
        auxiliary: Columns of X or y that are known in training only. They are learned to help the targets.
        categorical: Names or positions of columns of numbers that are codes.
        time_limit: Seconds. Training that would take longer goes through its schedule faster.
        device: "cpu" or "cuda".
        precision: "auto" trains in bf16 where the hardware has it; "float32" never does.
        random_state: The same seed gives the same model on the same kind of CPU, on any number of cores.
        verbose: Show a progress bar.

    Attributes:
        model_: The fitted model.
        validation_loss_: The loss on the rows that stopped and selected the model. It is not a score.
        oob_score_: With `cv="bootstrap"`, accuracy or R² from members that neither trained nor stopped on the row.
        oob_prediction_: Those members' probabilities or numbers; NaN for a row that none of them left out.
    """

    metric: str | None = None
    cv: Any = None
    n_members: int = 12
    auxiliary: Collection[str] | None = None
    categorical: Collection[str | int] | None = None
    time_limit: float | None = None
    device: str = "cpu"
    precision: Literal["auto", "float32"] = "auto"
    random_state: Any = None
    verbose: bool = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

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

    @property
    def _cv(self) -> Any:
        return 5 if self.cv is None else self.cv

    def _machine(self) -> Machine:
        if self.time_limit is not None and not (isinstance(self.time_limit, Real) and self.time_limit > 0):
            raise SettingError(f"time_limit must be a number of seconds above 0; got {self.time_limit!r}.")
        device = choose_device(self.device)
        deadline = None if self.time_limit is None else monotonic() + 0.9 * self.time_limit
        return Machine(device, use_bf16(self.precision, device), deadline)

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
        rows = Rows.gather(X, y, sample_weight, groups, time).with_auxiliary(_listed(self.auxiliary))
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
        given = None if X_val is None else Rows.gather(X_val, y_val)
        if n_unlabelled := int((~rows.usable() & (rows.weights > 0)).sum()):
            warnings.warn(f"{n_unlabelled:,} of {len(rows):,} rows have no target, and were left out.", stacklevel=2)
        with progress_bar(self.verbose) as progress:
            self.fit_rows(rows, self.check(rows), given, progress)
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

    def make_problem(
        self, rows: Rows, tasks: Tasks, given: Rows | None, rng: np.random.Generator
    ) -> tuple[Encoder, Problem]:
        """The table holds the training rows, then any validation rows of the user's, then any unlabelled ones."""
        encoder, labels = Encoder.fit(rows.X, _listed(self.categorical)), rows.labels(tasks)
        table, weights, n_given = encoder.transform(rows.X), rows.weights, len(given or ())
        structure = rows.structure(table, labels, tasks)
        strata = structure.strata if tasks.tasks[0].classes is None else np.nan_to_num(labels[:, 0], nan=-1)
        if given is not None:
            table = np.vstack([table, encoder.transform(self._checked(given.X))])
            labels, weights = np.vstack([labels, given.labels(tasks)]), np.r_[weights / weights.mean(), given.weights]
            structure = Structure(
                np.r_[structure.groups, structure.n_groups + np.arange(n_given)], np.zeros(len(table), int)
            )
        plan = self._plan(structure, tasks, rng, n_given, (rows.X, strata, rows.groups))
        sample_weights, weights = weights, self._row_weights(weights, labels, tasks) * ~np.isnan(labels).all(1)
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

    def fit_rows(
        self, rows: Rows, tasks: Tasks, given: Rows | None, progress: Progress, stage: str = "Training"
    ) -> Found:
        """`fit`, for rows that are gathered already and tasks that may come from more rows than these."""
        machine, seed = self._machine(), self.draw_seed()
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)
        validate_data(self, rows.X, skip_check_array=True)
        progress(stage, 0)
        # A splitter's indices count every row, so only there do unusable rows stay, at a weight of zero.
        used = rows.take(np.flatnonzero(rows.usable())) if isinstance(self._cv, int | str) else rows
        with serial_blas():
            encoder, problem = self.make_problem(used, tasks, given, np.random.default_rng(seed))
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
        usual_loss = Objective(tasks).on(problem.labels[found.held_out_rows], problem.weights[found.held_out_rows])
        self.validation_loss_ = problem.in_own_units(float(usual_loss(found.held_out)))
        if found.out_of_bag is not None and (isinstance(self.cv, str) or not found.trials):
            self._score_out_of_bag(
                problem, found.out_of_bag[: len(used)], np.searchsorted(rows.positions, used.positions), len(rows)
            )
        return found

    def draw_seed(self) -> int:
        """With no `random_state`, a fresh seed that leaves NumPy's global stream alone."""
        source = np.random.RandomState() if self.random_state is None else check_random_state(self.random_state)
        return int(source.randint(2**31))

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
            own, labels = model.of_task(predictions, position), problem.labels[: len(positions), position]
            scored = np.flatnonzero(~np.isnan(own[:, 0] + labels))
            picked = _decided(model, predictions, position)
            scores.append(plain_score(task, picked[scored], labels[scored], problem.sample_weights[scored]))
            answers.append(np.full(n_rows if task.classes is None else (n_rows, task.size), np.nan))
            answers[-1][positions] = model.answers(predictions, position) if task.classes is None else own
        self.oob_score_, self.oob_prediction_ = float(np.mean(scores)), one_or_all(answers)

    def _checked(self, X: Any) -> Any:
        X, names = as_table(X), getattr(self, "feature_names_in_", None)
        if self.auxiliary and isinstance(X, pd.DataFrame):
            X = X.drop(columns=_listed(self.auxiliary), errors="ignore")
        # scikit-learn's check takes longer than a one-row prediction, so it runs only to explain a mismatch.
        if not (isinstance(X, pd.DataFrame) and names is not None and X.columns.tolist() == names.tolist()):
            validate_data(self, X, reset=False, skip_check_array=True)
        return X

    def fitted_model(self) -> TableModel:
        if not hasattr(self, "model_"):
            check_is_fitted(self, "model_")
        return self.model_

    def _for_each_task(self, X: Any, answer: Callable[[TableModel, np.ndarray, int], np.ndarray]) -> list[np.ndarray]:
        model = self.fitted_model()
        predictions = model.predict(self._checked(X))
        return [answer(model, predictions, task) for task in range(len(model.tasks.main))]

    def predict(self, X: Any) -> Any:
        """An answer for each row, or with several targets (rows, targets)."""
        answers = self._for_each_task(X, TableModel.answers)
        if len({own.dtype.kind for own in answers}) > 1:  # NumPy would turn numbers beside text into text.
            answers = (
                [own.astype(object) for own in answers] if any(own.dtype.kind in "OU" for own in answers) else answers
            )
        return answers[0] if len(answers) == 1 else np.stack(answers, 1)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy or R² on the rows that have a label; with several targets, the mean of theirs."""
        model, rows, scores = self.fitted_model(), Rows.gather(self._checked(X), y, sample_weight), []
        predictions, labels = model.predict(rows.X), rows.labels(model.tasks, allow_unknown=True)
        for position, (task, own) in enumerate(zip(model.tasks.main, labels.T, strict=False)):
            known = ~np.isnan(own)
            scores.append(
                plain_score(task, _decided(model, predictions, position)[known], own[known], rows.weights[known])
            )
        return float(np.mean(scores))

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
        rows = self.gather(X, y, sample_weight, groups, time, X_unlabeled)
        with progress_bar(self.verbose) as progress:
            content = assess(self, rows, self.check(rows), progress=progress, importances=False).ledger
        assert content is not None
        return Ledger(content)

    def distill(self, X: Any, sparsity: float = 0.9, *, X_test: Any = None, y_test: Any = None) -> Self:
        """A new estimator: one small sparse network, taught by this bag. Its `distillation_` compares the two.

        Args:
            X: Rows like those to predict, such as the training rows. They need no labels.
            sparsity: The share of the student's weights that are zero.
            X_test: With `y_test`, rows that neither model has seen. Without them, only agreement is reported.
            y_test: Their targets.
        """
        check_is_fitted(self, "model_")
        if (X_test is None) != (y_test is None):
            raise DataError("Give both X_test and y_test, or neither.")
        test = None if X_test is None else Rows.gather(self._checked(X_test), y_test)
        with progress_bar(self.verbose) as progress:
            return self.distill_rows(self._checked(X), sparsity, test, progress)

    def distill_rows(self, X: Any, sparsity: float, test: Rows | None, progress: Progress) -> Self:
        model, distillation = distill_model(self.model_, X, sparsity, test, self._machine(), self.draw_seed(), progress)
        inputs = {name: value for name, value in vars(self).items() if name.endswith("_in_")}
        return self.restore(replace(self.saved(), model=model, fitted=inputs | {"distillation_": distillation}))

    def to_onnx(self, path: str | Path) -> None:
        """Write the model as one ONNX file, and beside it the input schema and a script that runs it."""
        check_is_fitted(self, "model_")
        export_model(self.model_, Path(path))

    def saved(self) -> Saved:
        check_is_fitted(self, "model_")
        fitted = {name: value for name, value in vars(self).items() if name.endswith("_") and name != "model_"}
        parameters = {name: storable(value) for name, value in self.get_params(deep=False).items()}
        return Saved(type(self).__name__, parameters, fitted, self.model_)

    def save(self, folder: str | Path) -> None:
        """Write a model folder for `leanfit.load`. An earlier model there is replaced in one step."""
        write_model(folder, self.saved())

    @classmethod
    def restore(cls, saved: Saved) -> Self:
        estimator = cls(**saved.parameters)
        estimator.__dict__.update(
            {name: value for name, value in saved.fitted.items() if name.endswith("_") and name[0] != "_"}
        )
        estimator.model_ = saved.model
        return estimator


def _decided(model: TableModel, predictions: np.ndarray, position: int) -> np.ndarray:
    """One task's numbers, or its answers as one-hot rows, which follow the threshold as probabilities do not."""
    task = model.tasks.tasks[position]
    if task.classes is None:
        return model.of_task(predictions, position)
    return model.picks(predictions, position)[:, None] == np.arange(task.size)


def _listed(names: Collection[Any] | None) -> list[Any]:
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def one_or_all(values: list[Any]) -> Any:
    """As in scikit-learn: the value itself for one target, and a list for several."""
    return values[0] if len(values) == 1 else values


def _mean_label(classes: np.ndarray | None, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    labels, weights = labels[~np.isnan(labels)], weights[~np.isnan(labels)]
    if classes is None:
        return np.array([np.average(labels, weights=weights)])
    counts = np.bincount(labels.astype(int), weights, len(classes)) + 0.5
    return counts / counts.sum()
