"""What a table estimator can do once it is fitted: predict, score, distill, export and save."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted, validate_data

from leanfit.data.encoder import as_table
from leanfit.errors import DataError
from leanfit.estimators.distillation import distill_model
from leanfit.estimators.exporting import export_model
from leanfit.estimators.model import TableModel
from leanfit.estimators.parameters import TableParameters, listed
from leanfit.estimators.rows import Rows
from leanfit.estimators.saving import Saved, storable, write_model
from leanfit.estimators.scoring import plain_score
from leanfit.report.progress import Progress, progress_bar


def one_or_all(values: list[Any]) -> Any:
    """As in scikit-learn: the value itself for one target, and a list for several."""
    return values[0] if len(values) == 1 else values


class TablePredictor(TableParameters):
    model_: TableModel

    def _checked(self, X: Any) -> Any:
        X, names = as_table(X), getattr(self, "feature_names_in_", None)
        if self.auxiliary and isinstance(X, pd.DataFrame):
            X = X.drop(columns=listed(self.auxiliary), errors="ignore")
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
        kinds = {own.dtype.kind for own in answers}
        if len(kinds) > 1 and kinds & {"O", "U"}:  # NumPy would turn numbers beside text into text.
            answers = [own.astype(object) for own in answers]
        return answers[0] if len(answers) == 1 else np.stack(answers, 1)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy or R² on the rows that have a label; with several targets, the mean of theirs."""
        self.fitted_model()
        return self.score_gathered(Rows.gather(self._checked(X), y, sample_weight))

    def score_gathered(self, rows: Rows) -> float:
        model, scores = self.fitted_model(), []
        predictions, labels = model.predict(rows.X), rows.labels(model.tasks, allow_unknown=True)
        for position, (task, own) in enumerate(zip(model.tasks.main, labels.T, strict=False)):
            known = ~np.isnan(own)
            scores.append(
                plain_score(task, model.decided(predictions, position)[known], own[known], rows.weights[known])
            )
        return float(np.mean(scores))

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
        return clone(self).holding(replace(self.saved(), model=model, fitted=inputs | {"distillation_": distillation}))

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

    def holding(self, saved: Saved) -> Self:
        """This estimator, fitted as the saved one was."""
        self.__dict__.update(
            {name: value for name, value in saved.fitted.items() if name.endswith("_") and name[0] != "_"}
        )
        self.model_ = saved.model
        return self

    @classmethod
    def restore(cls, saved: Saved) -> Self:
        return cls(**saved.parameters).holding(saved)
