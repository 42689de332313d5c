"""`LeanRegressor`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from leanfit.data.targets import Task, Tasks
from leanfit.estimators.base import TableEstimator
from leanfit.estimators.rows import Rows


@dataclass(repr=False, eq=False, kw_only=True)
class LeanRegressor(RegressorMixin, TableEstimator):
    """A bag of regularised networks and a linear model, with searched strengths. See `TableParameters`."""

    def _tasks(self, rows: Rows) -> Tasks:
        return Tasks([Task.of_numbers(name, values) for name, values in rows.targets.items()])

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """(rows, 2): bounds that hold about `coverage` of new targets, from the errors on held-out rows."""
        predictions = self._predictions(X)
        return self.model_.interval(predictions, 0, coverage)
