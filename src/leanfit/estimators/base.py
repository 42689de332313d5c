"""What the table estimators share: encode, choose members, train, combine."""

import warnings
from abc import abstractmethod
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from leanfit.data.encoder import Encoder, as_table
from leanfit.data.splits import Structure
from leanfit.data.targets import Tasks
from leanfit.ensembles.decisions import Decision, Errors
from leanfit.ensembles.ledger import Ledger
from leanfit.ensembles.metrics import Objective
from leanfit.ensembles.plans import make_plan
from leanfit.ensembles.problem import Problem
from leanfit.ensembles.search import Found, search
from leanfit.ensembles.statistics import fit_statistics, summarised
from leanfit.errors import DataError
from leanfit.estimators.assessment import assess
from leanfit.estimators.distillation import distill_model
from leanfit.estimators.exporting import export_model
from leanfit.estimators.model import TableModel
from leanfit.estimators.parameters import TableParameters
from leanfit.estimators.rows import Rows
from leanfit.estimators.saving import Saved, storable, write_model
from leanfit.hardware import serial_blas
from leanfit.report.progress import Progress, progress_bar


@dataclass(repr=False, eq=False, kw_only=True)
class TableEstimator(TableParameters):
    """
    Attributes:
        model_: The fitted model.
        search_: A record for each setting tried, and for the linear member: its strengths and its share.
        validation_loss_: The blend's loss on the rows that stopped and selected it. It is not a score.
        oob_score_: With `cv="bootstrap"`, accuracy or R² from members that neither trained nor stopped on the row.
        oob_prediction_: Those members' probabilities or numbers; NaN for a row that none of them left out.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _tasks(self, rows: Rows) -> Tasks:
        """What there is to predict. Options that depend on it are checked here, before any training."""

    def _row_weights(self, weights: np.ndarray, labels: np.ndarray, tasks: Tasks) -> np.ndarray:
        return weights

    def _decision(
        self, tasks: Tasks, task: int, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> Decision:
        return Decision(1, 0.5)

    def _gather(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None) -> Rows:
        if y is None:
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = y if hasattr(y, "shape") else np.asarray(y)
        if len(y.shape) != 1:
            y = column_or_1d(y, warn=True)
        return Rows.gather(X, y, sample_weight, groups, time)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None,
        X_val: Any = None, y_val: Any = None,
    ) -> Self:  # fmt: skip
        """Search the strengths, and keep the best blend. Rows with no target are left out, with a warning.

        Args:
            X: An array, a sparse matrix, or a pandas or polars frame with text, gaps, dates and booleans.
            y: The target.
            sample_weight: A weight for each row.
            groups: One column or several. Rows of one group stay on one side of every split.
            time: A date or number for each row. Members then validate on rows later than those they train on.
            X_val: With `y_val`, your own validation rows, in place of folds.
            y_val: Their targets.
        """
        rows = self._gather(X, y, sample_weight, groups, time)
        if (X_val is None) != (y_val is None):
            raise DataError("Give both X_val and y_val, or neither.")
        given = None if X_val is None else self._gather(X_val, y_val)
        if n_unlabelled := int((~rows.usable() & (rows.weights > 0)).sum()):
            warnings.warn(f"{n_unlabelled:,} of {len(rows):,} rows have no target, and were left out.", stacklevel=2)
        with progress_bar(self.verbose) as progress:
            self.fit_rows(rows, self.check(rows), given, progress)
        return self

    def check(self, rows: Rows) -> Tasks:
        """What there is to predict, once every parameter has been found to fit it."""
        tasks = self._tasks(rows)
        self._options()
        self._machine()
        Objective(tasks, self.metric)
        return tasks

    def make_problem(
        self, rows: Rows, tasks: Tasks, given: Rows | None, rng: np.random.Generator
    ) -> tuple[Encoder, Problem]:
        names = [self.categorical] if isinstance(self.categorical, str) else self.categorical
        encoder, labels = Encoder.fit(rows.X, () if names is None else list(names)), rows.labels(tasks)
        table, weights, n_given = encoder.transform(rows.X), rows.weights, len(given or ())
        structure = rows.structure(table, labels, tasks)
        if given is not None:
            table, labels = (
                np.vstack([table, encoder.transform(self._checked(given.X))]),
                np.vstack([labels, given.labels(tasks)]),
            )
            weights = np.concatenate([weights / weights.mean(), given.weights])
            structure = Structure(
                np.r_[structure.groups, structure.n_groups + np.arange(n_given)], np.zeros(len(table), int)
            )
        split_on = (
            rows.X,
            structure.strata if tasks.tasks[0].classes is None else np.nan_to_num(labels[:, 0], nan=-1),
            rows.groups,
        )
        plan = make_plan(self._cv, self.n_members, structure, rng, n_given, split_on)
        weights = self._row_weights(weights, labels, tasks) * ~np.isnan(labels).all(1)
        weights = (weights / weights[weights > 0].mean()).astype(np.float32)
        if spare := len(summarised(encoder.n_levels, tasks.n_outputs)) * plan.n_folds:
            table = np.pad(table, [(0, 0), (0, spare)])
        statistics = fit_statistics(
            table, encoder.n_levels, tasks, labels, plan.training, weights, structure.groups, rng
        )
        return encoder, Problem(
            table, encoder.n_levels, statistics, labels, weights, plan, Objective(tasks, self.metric)
        )

    def fit_rows(
        self, rows: Rows, tasks: Tasks, given: Rows | None, progress: Progress, stage: str = "Training"
    ) -> Found:
        """`fit`, for rows that are gathered already and tasks that may come from more rows than these."""
        options, machine = self._options(), self._machine()
        seed = self.draw_seed()
        self.__dict__.pop("model_", None)
        validate_data(self, rows.X, skip_check_array=True)
        progress(stage, 0)
        # A splitter's indices count every row, so only there do unusable rows stay, at a weight of zero.
        used = rows.take(np.flatnonzero(rows.usable())) if isinstance(self._cv, int | str) else rows
        with serial_blas():
            encoder, problem = self.make_problem(used, tasks, given, np.random.default_rng(seed))
            found = search(problem, options, machine, seed, self.linear_member, partial(progress, stage))
        trained = problem.training_rows
        constant = np.concatenate([
            _mean_label(task.classes, own[trained], problem.weights[trained])
            for task, own in zip(tasks.tasks, problem.labels.T, strict=True)
        ])  # fmt: skip
        self.model_ = TableModel(
            encoder, problem.statistics, tasks, found.blend, found.linear, constant, self._rules(problem, found)
        )
        self._describe(problem, found, np.searchsorted(rows.positions, used.positions), len(rows))
        return found

    def draw_seed(self) -> int:
        """With no `random_state`, a fresh seed that leaves NumPy's global stream alone."""
        source = np.random.RandomState() if self.random_state is None else check_random_state(self.random_state)
        return int(source.randint(2**31))

    def _rules(self, problem: Problem, found: Found) -> list[Decision | Errors | None]:
        rules: list[Decision | Errors | None] = []
        for position, (task, outputs) in enumerate(zip(problem.tasks.main, problem.tasks.slices, strict=False)):
            known = ~np.isnan(problem.labels[problem.validation_rows, position])
            rows, predictions = problem.validation_rows[known], found.held_out[known, outputs]
            labels, weights = problem.labels[rows, position], problem.weights[rows]
            if task.classes is None:
                rules.append(Errors.fit(predictions[:, 0], labels, weights))
            else:
                rules.append(
                    self._decision(problem.tasks, position, predictions, labels, weights) if task.size == 2 else None
                )
        return rules

    def _describe(self, problem: Problem, found: Found, positions: np.ndarray, n_rows: int) -> None:
        self.search_: list[dict[str, Any]] = [
            {"member": "network", "share": trial.share, "hidden": tuple(self.hidden or trial.shape.hidden)}
            | {"columns": trial.shape.columns, "kept_step": trial.kept_step, "diverged": trial.diverged}
            | asdict(trial.setting)
            for trial in found.trials
        ]
        if found.linear is not None:
            share = round(1 - sum(trial.share for trial in found.trials), 9)
            self.search_.append({"member": "linear", "share": share} | found.linear_strengths[0])
        usual_loss = replace(problem, objective=Objective(problem.tasks)).validation_loss
        self.validation_loss_ = problem.in_own_units(float(usual_loss(found.held_out)))
        if n_diverged := sum(trial.diverged for trial in found.trials):
            warnings.warn(
                f"Training diverged in {n_diverged} of {len(found.trials)} settings, which were stopped there.",
                stacklevel=4,
            )
        if found.hurried:
            warnings.warn(f"Training was shortened to fit the time limit of {self.time_limit:g} s.", stacklevel=4)
        for name in ("oob_score_", "oob_prediction_"):
            self.__dict__.pop(name, None)
        if found.out_of_bag is not None and isinstance(self.cv, str):
            self._score_out_of_bag(problem, found.out_of_bag[: len(positions)], positions, n_rows)

    def _score_out_of_bag(self, problem: Problem, predictions: np.ndarray, positions: np.ndarray, n_rows: int) -> None:
        task, labels = problem.tasks.tasks[0], problem.labels[: len(positions), 0]
        scored = ~np.isnan(predictions[:, 0] + labels)
        labels, weights = labels[scored], problem.weights[: len(positions)][scored]
        if task.classes is None:
            own = self.model_.answers(predictions, 0)
            variance = np.average(np.square(labels - np.average(labels, weights=weights)), weights=weights)
            self.oob_score_ = float(
                1 - np.average(np.square(predictions[scored, 0] - labels), weights=weights) / variance
            )
        else:
            own = self.model_.of_task(predictions, 0)
            self.oob_score_ = float(np.average(self.model_.picks(predictions[scored], 0) == labels, weights=weights))
        self.oob_prediction_ = np.full((n_rows, *own.shape[1:]), np.nan)
        self.oob_prediction_[positions] = own

    def _checked(self, X: Any) -> Any:
        X = as_table(X)
        names = getattr(self, "feature_names_in_", None)
        # scikit-learn's check takes longer than a one-row prediction, so it runs only to explain a mismatch.
        if not (isinstance(X, pd.DataFrame) and names is not None and X.columns.tolist() == names.tolist()):
            validate_data(self, X, reset=False, skip_check_array=True)
        return X

    def _predictions(self, X: Any) -> np.ndarray:
        if not hasattr(self, "model_"):
            check_is_fitted(self, "model_")
        return self.model_.predict(self._checked(X))

    def predict(self, X: Any) -> np.ndarray:
        predictions = self._predictions(X)
        return self.model_.answers(predictions, 0)

    def ablate(self, X: Any, y: Any, groups: Any = None, *, sample_weight: Any = None, time: Any = None) -> Ledger:
        """What each regularizer bought, measured by training clones and scoring them on rows they never saw."""
        rows = self._gather(X, y, sample_weight, groups, time)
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
        test = None if X_test is None else self._gather(self._checked(X_test), y_test)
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


def _mean_label(classes: np.ndarray | None, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    labels, weights = labels[~np.isnan(labels)], weights[~np.isnan(labels)]
    if classes is None:
        return np.array([np.average(labels, weights=weights)])
    counts = np.bincount(labels.astype(int), weights, len(classes)) + 0.5
    return counts / counts.sum()
