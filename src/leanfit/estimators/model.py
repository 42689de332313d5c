"""A fitted table model: all that prediction needs, without scikit-learn, so that it starts quickly."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leanfit.data.columns import spelling
from leanfit.data.targets import Tasks
from leanfit.ensembles.blend import Blend
from leanfit.ensembles.decisions import Decision, Errors
from leanfit.ensembles.mixed import MixedBag
from leanfit.ensembles.pictures.blend import ConvBlend
from leanfit.ensembles.statistics import Statistics
from leanfit.report.verdict import format_number


@dataclass(frozen=True)
class TableModel:
    """Predictions are (rows, outputs): probabilities, or standardised numbers.

    Attributes:
        linear: The linear member alone, and `constant` the mean label: the baselines that scores stand beside.
        rules: For each main task, its threshold if it has two classes, or its errors if it is a number.
    """

    encoder: Any  # An `Encoder`, or for pictures a `PictureEncoder`.
    statistics: Statistics
    tasks: Tasks
    blend: Blend | MixedBag | ConvBlend
    linear: Blend | None
    constant: np.ndarray
    rules: list[Decision | Errors | None]

    def check(self) -> None:
        """Each part has checked its own arrays. These checks, and one prediction, show that they fit each other."""
        sizes = [
            (self.encoder.n_levels[source], own.shape[1])
            for source, own in zip(self.statistics.sources, self.statistics.means, strict=True)
        ]
        lists = [task.classes for task in self.tasks.tasks if task.classes is not None]
        if (
            any(wanted != found for wanted, found in sizes)
            or any(own.ndim != 1 for own in lists)
            or not self.tasks.main
        ):
            raise ValueError("its classes or categories do not fit")
        if self.constant.shape != (self.tasks.n_outputs,):
            raise ValueError("its baseline does not fit its targets")
        table = self.statistics.appended(self.encoder.blank())
        for blend in filter(None, (self.blend, self.linear)):
            self.columns(blend.predict(table, self.tasks), coverage=0.5)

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

    def decided(self, predictions: np.ndarray, task: int) -> np.ndarray:
        """Standardised numbers, or the answers as one-hot rows, which follow the threshold as probabilities do not."""
        own = self.tasks.tasks[task]
        if own.classes is None:
            return self.of_task(predictions, task)
        return self.picks(predictions, task)[:, None] == np.arange(own.size)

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

    def columns(self, predictions: np.ndarray, coverage: float | None = None) -> dict[str, np.ndarray]:
        """The answers, their probabilities and any intervals, under the names that a file of predictions has."""
        named = {}
        for position, task in enumerate(self.tasks.main):
            prefix = f"{task.name}_" if len(self.tasks.main) > 1 else ""
            named[f"{prefix}prediction"] = self.answers(predictions, position)
            if task.classes is not None:
                for label, probabilities in zip(task.classes, self.of_task(predictions, position).T, strict=True):
                    named[f"{prefix}probability_{spelling(label)}"] = probabilities
            elif coverage is not None:
                named[f"{prefix}low"], named[f"{prefix}high"] = self.interval(predictions, position, coverage).T
        return named


@dataclass(frozen=True, repr=False)
class Distillation:
    """A bag beside its student. Each pair is (before, after).

    Attributes:
        hidden: The student's widths. Empty if the bag was smaller than a student, and was kept.
        bytes: Of the weights, as saved.
        rows_per_second: From raw rows to predictions.
        loss: On the test rows, if there were any.
        agreement: The share of equal classes, or for numbers the R² of the student on the bag, on rows that the
            student did not train on.
    """

    hidden: tuple[int, ...]
    sparsity: float
    bytes: tuple[int, int]
    rows_per_second: tuple[float, float]
    loss_name: str
    loss: tuple[float, float] | None
    agreement: float
    remark: str = ""

    def __repr__(self) -> str:
        pairs = {"bytes of weights": self.bytes, "rows a second": self.rows_per_second}
        pairs |= {} if self.loss is None else {f"test {self.loss_name}": self.loss}
        lines = [f"The student has layers of {self.hidden}, and {self.sparsity:.0%} of its weights are zero.", ""]
        if not self.hidden:
            lines[0] = "The bag is smaller than a student would be, so it is kept as it is."
        lines += [f"{'':18}{'before':>12}{'after':>12}"]
        lines += [f"{name:18}" + "".join(f"{format_number(own):>12}" for own in pair) for name, pair in pairs.items()]
        measure = "R² on the bag's answers" if self.loss_name == "RMSE" else "Agreement with the bag"
        return "\n".join(
            [*lines, "", f"{measure}, on rows held out from teaching: {self.agreement:.4f}", self.remark]
        ).rstrip()
