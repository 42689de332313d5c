"""`LeanMultiTask`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leanfit.data.targets import Task
from leanfit.errors import SettingError, did_you_mean
from leanfit.estimators.classifier import DecidesClasses
from leanfit.estimators.model import TableModel
from leanfit.estimators.networks import NetworkEstimator

_IS_CLASS = {"classification": True, "regression": False}


@dataclass(repr=False, eq=False, kw_only=True)
class LeanMultiTask(DecidesClasses, NetworkEstimator):
    """Classes and numbers together: one shared trunk, with a head for each column of `y`.

    Args:
        tasks: "classification" or "regression" for any of the targets. By default text, two values and up to ten
            whole numbers are classes.
    """

    tasks: Mapping[str, str] | None = None

    def _tasks(self, targets: dict[str, np.ndarray]) -> list[Task]:
        kinds = dict(self.tasks or {})
        for name, kind in kinds.items():
            if name not in targets or kind not in _IS_CLASS:
                hint = "" if name in targets else did_you_mean(name, targets)
                raise SettingError(
                    f"tasks maps targets to 'classification' or 'regression'; got {name!r}: {kind!r}.{hint}"
                )
        tasks = [Task.of(name, values, _IS_CLASS.get(kinds.get(name, ""))) for name, values in targets.items()]
        return [task if task.classes is None else self._checked_classes(task) for task in tasks]

    def predict(self, X: Any) -> pd.DataFrame:
        """A column of answers for each target."""
        answers = self._for_each_task(X, TableModel.answers)
        columns = {task.name: own for task, own in zip(self.model_.tasks.main, answers, strict=True)}
        return pd.DataFrame(columns, index=X.index if isinstance(X, pd.DataFrame) else None)

    def predict_proba(self, X: Any) -> dict[str, pd.DataFrame]:
        """For each target that is a class, a column of probabilities for each of its classes."""
        each = self._for_each_task(X, TableModel.of_task)
        index = X.index if isinstance(X, pd.DataFrame) else None
        pairs = zip(self.model_.tasks.main, each, strict=True)
        return {task.name: pd.DataFrame(own, index, task.classes) for task, own in pairs if task.classes is not None}
