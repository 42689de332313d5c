"""`LeanRegressor`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from leanfit.data.targets import Task
from leanfit.estimators.base import TableEstimator
from leanfit.estimators.networks import NetworkEstimator
from leanfit.estimators.predictor import one_or_all


class Regresses(RegressorMixin, TableEstimator):
    """scikit-learn's regressor protocol, and intervals."""

    score = TableEstimator.score  # scikit-learn's refuses missing labels.

    def _tasks(self, targets: dict[str, np.ndarray]) -> list[Task]:
        return [Task.of_numbers(name, values) for name, values in targets.items()]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """(rows, 2): bounds that hold about `coverage` of new targets. With several targets, a list of them."""
        return one_or_all(
            self._for_each_task(X, lambda model, predictions, task: model.interval(predictions, task, coverage))
        )


@dataclass(repr=False, eq=False, kw_only=True)
class LeanRegressor(Regresses, NetworkEstimator):
    """A bag of regularised networks and a linear model, with searched strengths.

    It takes the parameters of `NetworkEstimator` and `TableParameters`.
    """
