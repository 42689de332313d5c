"""A fitted table model: all that prediction needs, without scikit-learn, so that it starts quickly."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leanfit.data.encoder import Encoder
from leanfit.data.targets import Tasks
from leanfit.ensembles.blend import Blend
from leanfit.ensembles.decisions import Decision, Errors
from leanfit.ensembles.statistics import Statistics


@dataclass(frozen=True)
class TableModel:
    """Predictions are (rows, outputs): probabilities, or standardised numbers.

    Attributes:
        linear: The linear member alone, and `constant` the mean label: the baselines that scores stand beside.
        rules: For each main task, its threshold if it has two classes, or its errors if it is a number.
    """

    encoder: Encoder
    statistics: Statistics
    tasks: Tasks
    blend: Blend
    linear: Blend | None
    constant: np.ndarray
    rules: list[Decision | Errors | None]

    def encode(self, X: Any) -> np.ndarray:
        return self.statistics.fill(self.encoder.transform(X, self.statistics.n_columns))

    def predict(self, X: Any) -> np.ndarray:
        return self.blend.predict(self.encode(X), self.tasks)

    def of_task(self, predictions: np.ndarray, task: int) -> np.ndarray:
        return predictions[:, self.tasks.slices[task]]

    def picks(self, predictions: np.ndarray, task: int) -> np.ndarray:
        """The position of the class to answer with."""
        rule, probabilities = self.rules[task], self.of_task(predictions, task)
        return rule(probabilities) if isinstance(rule, Decision) else probabilities.argmax(1)

    def answers(self, predictions: np.ndarray, task: int) -> np.ndarray:
        """Labels, or numbers in the target's own units."""
        own = self.tasks.tasks[task]
        if own.classes is None:
            return own.mean + own.spread * self.of_task(predictions, task)[:, 0]
        return own.classes[self.picks(predictions, task)]

    def interval(self, predictions: np.ndarray, task: int, coverage: float) -> np.ndarray:
        """(rows, 2): a number's lower and upper bounds."""
        errors = self.rules[task]
        assert isinstance(errors, Errors)
        reach = self.tasks.tasks[task].spread * errors.half_width(self.of_task(predictions, task)[:, 0], coverage)
        return self.answers(predictions, task)[:, None] + reach[:, None] * [-1, 1]
