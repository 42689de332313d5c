"""The user's rows as they gave them, checked, and what every split of them must respect."""

import zlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from leanfit.data.copies import join_copies
from leanfit.data.encoder import Encoder, as_table, take_rows
from leanfit.data.lazy import blocks
from leanfit.data.pictures.store import Pictures
from leanfit.data.splits import Structure, group_codes, strata_of
from leanfit.data.targets import Tasks, target_columns
from leanfit.errors import DataError, did_you_mean
from leanfit.estimators.pictures.reader import PictureEncoder


def _one_per_row(name: str, values: Any, n_rows: int) -> np.ndarray:
    array = np.asarray(values)
    if array.shape != (n_rows,):
        raise DataError(
            f"{name} should have one value for each of the {n_rows:,} rows of X, but has shape {array.shape}."
        )
    return array


def _weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n_rows)
    weights = _one_per_row("sample_weight", sample_weight, n_rows).astype(np.float64)
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        row = int(bad.argmax())
        raise DataError(f"A weight must be a number, 0 or more, but row {row} has {weights[row]}.", row=row)
    if not weights.any():
        raise DataError("Every sample weight is zero. At least one row needs a weight above zero.")
    return weights


def _times(time: Any, n_rows: int) -> np.ndarray | None:
    if time is None:
        return None
    moments = pd.Series(_one_per_row("time", time, n_rows)).infer_objects()
    if moments.isna().any():
        row = int(moments.isna().argmax())
        raise DataError(f"Every row needs a time, but row {row} has none.", row=row)
    if moments.dtype.kind not in "fiumM" and pd.api.types.infer_dtype(moments) != "date":
        raise DataError(f"time should hold dates or numbers, but holds values such as {moments[0]!r}.")
    return pd.factorize(moments, sort=True)[0]


@dataclass(frozen=True)
class Rows:
    """`positions` says where each row stood in what the user gave. The last `n_auxiliary` targets only help."""

    X: Any
    targets: dict[str, np.ndarray]
    weights: np.ndarray
    groups: np.ndarray | None
    time: np.ndarray | None
    positions: np.ndarray
    n_auxiliary: int = 0
    unlabelled: Any = None
    validation: "Rows | None" = None  # The user's own, in place of folds.

    @classmethod
    def gather(cls, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None) -> Self:
        X, targets = as_table(X), target_columns(y)
        n_rows = X.shape[0]
        for name, values in targets.items():
            _one_per_row(name, values, n_rows)
            if pd.isna(values).all():
                raise DataError(f"No row has a value for {name}: all are missing or NaN.")
        codes = None if groups is None else group_codes(groups, n_rows)
        return cls(X, targets, _weights(sample_weight, n_rows), codes, _times(time, n_rows), np.arange(n_rows))

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: np.ndarray) -> "Rows":
        if len(rows) == len(self):
            return self
        groups, time = (None if codes is None else codes[rows] for codes in (self.groups, self.time))
        targets = {name: values[rows] for name, values in self.targets.items()}
        taken = {"X": take_rows(self.X, rows), "weights": self.weights[rows], "positions": self.positions[rows]}
        return replace(self, targets=targets, groups=groups, time=time, **taken)

    def with_auxiliary(self, names: list[str]) -> "Rows":
        """These columns, of X or of the targets, as the last targets."""
        columns = {str(name): name for name in self.X.columns} if isinstance(self.X, pd.DataFrame) else {}
        for name in names:
            if name not in columns and name not in self.targets:
                hint = did_you_mean(name, [*columns, *self.targets])
                raise DataError(f"auxiliary names {name!r}, which is not a column of X or y.{hint}")
        main = {name: values for name, values in self.targets.items() if name not in names}
        if not main:
            raise DataError("Every target is auxiliary, so nothing is left to predict.")
        helping = {
            name: self.targets[name] if name in self.targets else np.asarray(self.X[columns[name]]) for name in names
        }
        X = (
            as_table(self.X.drop(columns=[columns[name] for name in names if name in columns]))
            if columns and names
            else self.X
        )
        return replace(self, X=X, targets=main | helping, n_auxiliary=len(helping))

    @property
    def main_targets(self) -> dict[str, np.ndarray]:
        return dict(list(self.targets.items())[: len(self.targets) - self.n_auxiliary])

    def usable(self) -> np.ndarray:
        """Whether each row has a label and a weight."""
        return np.any([~pd.isna(values) for values in self.targets.values()], axis=0) & (self.weights > 0)

    def labels(self, tasks: Tasks, allow_unknown: bool = False) -> np.ndarray:
        """(rows, tasks). A class that the tasks do not have is an error, or else −1."""
        given = self.targets
        if given.keys() >= {task.name for task in tasks.main}:
            given = {task.name: given[task.name] for task in tasks.tasks if task.name in given}
        if not len(tasks.main) <= len(given) <= len(tasks.tasks):
            raise DataError(f"The model has {len(tasks.main)} target(s), and y has {len(given)}.")
        labels = np.full((len(self), len(tasks.tasks)), np.nan)
        for task, values, own in zip(tasks.tasks, given.values(), labels.T, strict=False):
            own[:] = task.encode(values)
            if task.classes is not None and not allow_unknown and (unknown := own < 0).any():
                row = int(self.positions[unknown.argmax()])
                known = ", ".join(map(repr, task.classes[:10].tolist()))
                label = values[unknown][:1].tolist()[0]
                raise DataError(
                    f"In row {row}, {task.name} is {label!r}, which is not among the model's classes: {known}.", row=row
                )
        return labels

    def fit_encoder(self, categorical: Collection[str | int] = ()) -> Encoder | PictureEncoder:
        return PictureEncoder.fit(self.X) if isinstance(self.X, Pictures) else Encoder.fit(self.X, categorical)

    def structure(self, table: np.ndarray, labels: np.ndarray, tasks: Tasks) -> Structure:
        groups = np.arange(len(self)) if self.groups is None else self.groups
        # Copies of a picture were put into one group as it was read.
        groups = pd.factorize(groups)[0] if isinstance(self.X, Pictures) else join_copies(table, groups)
        return Structure(groups, strata_of(labels[:, 0], tasks.tasks[0].classes is not None), self.time)

    def fingerprint(self) -> int:
        """A checksum of all that training reads from a frame or from pictures."""
        total = 0 if self.validation is None else self.validation.fingerprint()
        for part in (self.X, self.unlabelled, self.weights, self.groups, self.time, *self.targets.values()):
            if isinstance(part, Pictures):
                for _, block in blocks(part):
                    total = zlib.crc32(block.data, total)
            elif part is not None:
                total = zlib.crc32(pd.util.hash_pandas_object(pd.DataFrame(part), index=False).to_numpy(), total)
        return total
