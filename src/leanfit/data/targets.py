"""Labels and numbers to predict, as a network's outputs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from leanfit.data.columns import as_numbers, spelling
from leanfit.data.encoder import as_array
from leanfit.errors import DataError

MAX_CLASSES, _FEW_WHOLE_NUMBERS = 2_000, 10


def looks_like_classes(name: str, values: Any) -> bool:
    """Text, two values and a few whole numbers are classes. Other numbers are amounts."""
    known = pd.Series(values).dropna().infer_objects()
    if known.dtype.kind == "M":
        raise DataError(f"The target {name!r} holds dates. Turn them into a number, such as days from a start.")
    if known.dtype.kind not in "fiu":
        return True
    distinct = known.unique()
    whole = bool(np.isfinite(distinct).all() and (distinct == np.round(distinct)).all())
    return whole and len(distinct) <= max(min(_FEW_WHOLE_NUMBERS, len(known) / 5), 2)


@dataclass(frozen=True)
class Task:
    """One thing to predict: a class among `classes`, or else a number, which is learned standardised."""

    name: str
    classes: np.ndarray | None = None
    mean: float = 0.0
    spread: float = 1.0

    @classmethod
    def of_classes(cls, name: str, labels: np.ndarray) -> Self:
        try:
            classes = np.sort(pd.unique(labels[~pd.isna(labels)]))
        except TypeError as error:
            raise DataError(f"Unknown label type: {name} mixes text with other values.") from error
        if pd.api.types.infer_dtype(classes) in ("boolean", "integer", "floating"):
            classes = np.array(classes.tolist(), None if classes.dtype == object else classes.dtype)
        if classes.dtype.kind == "f" and not np.isfinite(classes).all():
            raise DataError(f"{name} holds inf, which is not a class.")
        if classes.dtype.kind == "f" and (classes != classes.round()).any():
            raise DataError(f"Unknown label type: {name} holds continuous numbers, not classes. Use a regressor.")
        if len(classes) < 2:
            raise DataError(f"{name} has only one class, {classes.tolist()[0]!r}. There must be two or more.")
        if len(classes) > MAX_CLASSES:
            raise DataError(
                f"{name} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}. Is it a number or an ID?"
            )
        return cls(name, classes)

    @classmethod
    def of_numbers(cls, name: str, values: np.ndarray) -> Self:
        numbers = as_numbers(name, values)
        reach = np.nanmax(np.abs(numbers)) or 1.0  # Divided out first, so that squares cannot overflow.
        mean, spread = reach * np.nanmean(numbers / reach), reach * np.nanstd(numbers / reach)
        return cls(name, None, float(mean), float(spread if spread > 1e-14 * reach else 1e-12 * reach))

    @classmethod
    def of(cls, name: str, values: np.ndarray, is_class: bool | None = None) -> Self:
        """By default, of the kind that the values look like."""
        return (
            cls.of_classes if (looks_like_classes(name, values) if is_class is None else is_class) else cls.of_numbers
        )(name, values)

    @property
    def size(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Class positions or standardised numbers. A gap gives NaN, and an unknown class −1."""
        if self.classes is None:
            return (as_numbers(self.name, values) - self.mean) / self.spread
        codes, distinct = pd.factorize(values)
        names = [spelling(label) for label in self.classes]
        any_case = {name.casefold(): i for i, name in enumerate(names)}
        exact = {label: i for i, label in enumerate(self.classes.tolist())}
        found = [exact.get(label, any_case.get(spelling(label).casefold(), -1)) for label in distinct.tolist()]
        return np.array([*found, np.nan])[codes]


@dataclass(frozen=True)
class Tasks:
    """Tasks side by side. Labels are (rows, tasks); outputs and predictions are (..., rows, outputs).

    The last `n_auxiliary` are learned only to help the others.
    """

    tasks: list[Task]
    n_auxiliary: int = 0

    @cached_property
    def slices(self) -> list[slice]:
        ends = np.cumsum([task.size for task in self.tasks]).tolist()
        return [slice(end - task.size, end) for task, end in zip(self.tasks, ends, strict=True)]

    @property
    def n_outputs(self) -> int:
        return int(self.slices[-1].stop)

    @property
    def main(self) -> list[Task]:
        return self.tasks[: len(self.tasks) - self.n_auxiliary]

    def dense(self, labels: np.ndarray) -> np.ndarray:
        """Labels as the outputs that would be right: one-hot for classes, and NaN where a label is missing."""
        wanted = np.empty((len(labels), self.n_outputs), np.float32)
        for task, outputs, own in zip(self.tasks, self.slices, labels.T, strict=True):
            column = own[:, None]
            wanted[:, outputs] = column if task.classes is None else (column == np.arange(task.size)) + 0 * column
        return wanted

    def dense_output(self, labels: np.ndarray, output: int) -> np.ndarray:
        """One column of `dense`."""
        task = next(i for i, own in enumerate(self.slices) if output < own.stop)
        own = labels[:, task]
        return own if self.tasks[task].classes is None else (own == output - self.slices[task].start) + 0 * own

    def activate(self, outputs: np.ndarray) -> np.ndarray:
        """Turn class outputs into probabilities, in place."""
        for task, own in zip(self.tasks, self.slices, strict=True):
            if task.classes is not None:
                softmax(outputs[..., own])
        return outputs


def softmax(logits: np.ndarray) -> np.ndarray:
    """In place, over the last axis."""
    if logits.shape[-1] == 2:  # NumPy reduces a short last axis very slowly.
        odds = np.exp(np.clip(logits[..., 1] - logits[..., 0], -60, 60))
        logits[..., 0] = 1 / (1 + odds)
        logits[..., 1] = odds * logits[..., 0]
        return logits
    logits -= logits.max(-1, keepdims=True)
    np.exp(logits, out=logits)
    logits /= np.einsum("...c->...", logits)[..., None]
    return logits


def _own_type(values: Any) -> np.ndarray:
    """Whole numbers with gaps stay whole, where NumPy would make them floats."""
    has_gaps = isinstance(values, pd.Series) and values.dtype.kind in "iub" and values.hasnans
    return values.to_numpy(object) if has_gaps else np.asarray(values) if hasattr(values, "shape") else as_array(values)


def target_columns(y: Any) -> dict[str, np.ndarray]:
    """Each column of `y` under its name."""
    if type(y).__module__.startswith(("polars", "pyarrow")):
        y = y.to_pandas()
    if isinstance(y, pd.DataFrame):
        return {str(name): _own_type(values) for name, values in y.items()}
    array = _own_type(y)
    if array.dtype.kind == "c":
        raise DataError("Complex data not supported.")
    if array.ndim not in (1, 2):
        raise DataError(
            f"y should be a 1d array of labels or real numbers, or a table of them; got shape {array.shape}."
        )
    if array.ndim == 2:
        return {f"y{position}": values for position, values in enumerate(array.T)}
    return {"y" if getattr(y, "name", None) is None else str(y.name): array}
