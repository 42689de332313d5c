"""`LeanClassifier`."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from leanfit.data.targets import Task, Tasks
from leanfit.ensembles.decisions import Decision, choose_threshold, parse_threshold
from leanfit.errors import SettingError
from leanfit.estimators.base import TableEstimator
from leanfit.estimators.model import TableModel
from leanfit.estimators.networks import NetworkEstimator
from leanfit.estimators.predictor import one_or_all


def _position_of(label: Any, task: Task, option: str) -> int:
    assert task.classes is not None
    position = task.encode(np.array([label], dtype=object))[0]
    if not position >= 0:
        raise SettingError(f"{option} names {label!r}, which is not among the classes {task.classes[:10].tolist()}.")
    return int(position)


@dataclass(repr=False, eq=False, kw_only=True)
class DecidesClasses(TableEstimator):
    """The parameters for targets that are classes.

    Args:
        class_weight: "balanced", or a weight for each label. Probabilities then describe the reweighted classes.
        threshold: With two classes, the probability from which the answer is `positive`; or an aim, met on
            held-out rows: "recall=0.8", "precision=0.9" or "f1".
        positive: The class that `threshold`, precision and recall are about. By default the second in order.
    """

    class_weight: Mapping[Any, float] | str | None = None
    threshold: float | str | Mapping[str, float] = 0.5
    positive: Any = None

    def _checked_classes(self, task: Task) -> Task:
        if task.size > 2 and (parse_threshold(self.threshold) != ("at", 0.5) or self.positive is not None):
            raise SettingError(f"threshold and positive need two classes, and {task.name} has {task.size}.")
        parse_threshold(self.threshold)
        self._positive(task)
        return task

    def _positive(self, task: Task) -> int:
        return 1 if self.positive is None else _position_of(self.positive, task, "positive")

    def _row_weights(self, weights: np.ndarray, labels: np.ndarray, tasks: Tasks) -> np.ndarray:
        if self.class_weight is None:
            return weights
        for task, own in zip(tasks.main, labels.T, strict=False):
            if task.classes is None:
                continue
            known, codes, factors = ~np.isnan(own), np.nan_to_num(own).astype(int), np.ones(task.size)
            if isinstance(self.class_weight, Mapping):
                for label, factor in self.class_weight.items():
                    factors[_position_of(label, task, "class_weight")] = factor
            elif self.class_weight == "balanced":
                totals = np.bincount(codes, weights * known, task.size)
                factors = np.divide(totals.mean(), totals, out=factors, where=totals > 0)
            else:
                raise SettingError(f"class_weight must be 'balanced' or a dict of weights; got {self.class_weight!r}.")
            if not (np.isfinite(factors).all() and factors.min() >= 0 and factors.any()):
                raise SettingError(f"Class weights must be 0 or more, and not all 0; got {self.class_weight!r}.")
            weights = weights * np.where(known, factors[codes], 1)
        return weights

    def _decision(
        self, tasks: Tasks, task: int, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> Decision:
        positive = self._positive(tasks.tasks[task])
        threshold, warning = choose_threshold(
            *parse_threshold(self.threshold), probabilities[:, positive], labels == positive, weights
        )
        if warning:
            warnings.warn(warning, stacklevel=5)
        return Decision(positive, threshold)


class Classifies(ClassifierMixin, DecidesClasses):
    """scikit-learn's classifier protocol. With several targets, each answer is a list with an entry for each."""

    score = TableEstimator.score  # scikit-learn's refuses missing labels.

    @property
    def classes_(self) -> Any:
        return one_or_all([task.classes for task in self.model_.tasks.main])

    @property
    def threshold_(self) -> Any:
        """The threshold in use, if there are two classes."""
        return one_or_all([rule.threshold if isinstance(rule, Decision) else None for rule in self.model_.rules])

    def _tasks(self, targets: dict[str, np.ndarray]) -> list[Task]:
        return [self._checked_classes(Task.of_classes(name, labels)) for name, labels in targets.items()]

    def predict_proba(self, X: Any) -> Any:
        """(rows, classes), in the order of `classes_`."""
        return one_or_all(self._for_each_task(X, TableModel.of_task))


@dataclass(repr=False, eq=False, kw_only=True)
class LeanClassifier(Classifies, NetworkEstimator):
    """A bag of regularised networks and a linear model, with searched strengths and calibrated probabilities.

    It takes the parameters of `NetworkEstimator`, `DecidesClasses` and `TableParameters`.
    """
