"""A raw frame or array as a compact table: one float32 for each number or category, and four for a date."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse

from leanfit.data.columns import LARGEST, Column, DateColumn, NumberColumn, fit_column
from leanfit.data.lazy import LazyTable, sparse_table
from leanfit.errors import DataError, did_you_mean

MAX_COLUMNS, MAX_SPARSE_COLUMNS = 100_000, 1_100_000
_SPARSE_FROM_CELLS, _SPARSE_BELOW = 2_000_000, 0.1
_BLOCK_CELLS, _FEW_ROWS = 1 << 18, 8


def as_array(values: Any) -> np.ndarray:
    array = np.asarray(values)
    # NumPy would turn a list that mixes words with numbers or gaps into text.
    return np.asarray(values, dtype=object) if array.dtype.kind in "US" else array


def as_table(X: Any) -> Any:
    """`X` as a pandas frame, a 2-D array or a CSR matrix, with at least one row and one column."""
    if type(X).__module__.startswith(("polars", "pyarrow")) and hasattr(X, "columns"):
        X = X.to_pandas()
    elif scipy.sparse.issparse(X):
        X = scipy.sparse.csr_array(X)
    elif isinstance(X, LazyTable):
        return X
    elif not isinstance(X, pd.DataFrame):
        X = as_array(X)
    if X.ndim != 2:
        raise DataError(
            f"Expected a 2D table of rows and columns, got shape {X.shape}. Reshape your data with "
            "X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    for count, what in zip(X.shape, ("sample", "feature"), strict=True):
        if count == 0:
            raise DataError(f"Found a table with 0 {what}(s) (shape={X.shape}) while a minimum of 1 is required.")
    if X.shape[1] > (most := MAX_SPARSE_COLUMNS if scipy.sparse.issparse(X) else MAX_COLUMNS):
        raise DataError(f"The table has {X.shape[1]:,} columns; the limit is {most:,}.")
    return X


def take_rows(X: Any, rows: Any) -> Any:
    return X.iloc[rows] if isinstance(X, pd.DataFrame | pd.Series) else X[rows]


def column_names(X: Any) -> list[str]:
    return [str(name) for name in (X.columns if isinstance(X, pd.DataFrame) else range(X.shape[1]))]


def _columns_of(X: Any) -> Iterator[Any]:
    if isinstance(X, pd.DataFrame):
        yield from (values for _, values in X.items())
    else:
        sparse = scipy.sparse.issparse(X)
        X, width = X.tocsc() if sparse else X, max(_BLOCK_CELLS // X.shape[0], 4)
        for first in range(0, X.shape[1], width):
            block = X[:, first : first + width]
            yield from np.ascontiguousarray((block.toarray() if sparse else block).T)


def _is_mostly_zeros(X: Any) -> bool:
    if not scipy.sparse.issparse(X) or X.dtype.kind not in "fiub":
        return False
    if np.isinf(X.data).any():
        raise DataError(f"Column {X.indices[np.isinf(X.data).argmax()]} should hold finite numbers, but has inf.")
    return bool(X.nnz < _SPARSE_BELOW * X.shape[0] * X.shape[1])


def _fit_sparse(names: list[str], X: Any) -> list[tuple[Column | None, str]]:
    """Zero stays zero, and a column's other values are scaled to about one. A mostly filled column is centred."""
    values = np.abs(np.nan_to_num(X.data.astype(float)))
    counts, sizes = (np.bincount(X.indices, own, X.shape[1]) for own in (values > 0, values))
    fitted: list[tuple[Column | None, str]] = [
        (NumberColumn(name, 0.0, size / count), "number") if count else (None, "left out: constant")
        for name, count, size in zip(names, counts.tolist(), sizes.tolist(), strict=True)
    ]
    filled = np.flatnonzero(counts > X.shape[0] / 2)
    for position, own in zip(filled, _columns_of(X[:, filled]), strict=True):
        fitted[position] = fit_column(names[position], own, categorical=False)
    return fitted


@dataclass(frozen=True)
class Encoder:
    """`columns` has None for each column that is left out; `readings` says how each was read."""

    names: list[str]
    columns: list[Column | None]
    readings: list[str]

    @classmethod
    def fit(cls, X: Any, categorical: Collection[str | int] = ()) -> Self:
        names = column_names(X)
        for wanted in categorical:
            if wanted not in (names if isinstance(wanted, str) else range(len(names))):
                raise DataError(
                    f"categorical names {wanted!r}, which is not a column.{did_you_mean(str(wanted), names)}"
                )
        if not categorical and X.shape[0] * X.shape[1] >= _SPARSE_FROM_CELLS and _is_mostly_zeros(X):
            fitted = _fit_sparse(names, X)
        else:
            fitted = [
                fit_column(name, values, name in categorical or position in categorical)
                for position, (name, values) in enumerate(zip(names, _columns_of(X), strict=True))
            ]
        return cls(names, [column for column, _ in fitted], [reading for _, reading in fitted])

    @cached_property
    def n_levels(self) -> list[int]:
        """For each column of the compact table, its number of categories, or 0 for a number."""
        return [n for column in self.columns if column is not None for n in column.n_levels] or [0]

    @cached_property
    def origins(self) -> np.ndarray:
        """For each column of the compact table, the position of the raw column that it comes from."""
        return np.array([i for i, column in enumerate(self.columns) if column for _ in column.n_levels] or [0])

    @cached_property
    def _scaling(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Centres and factors, if every column that is used is a number."""
        used = [column for column in self.columns if column is not None]
        numbers = [column for column in used if isinstance(column, NumberColumn)]
        if not numbers or len(numbers) < len(used):
            return None
        return np.array([c.centre for c in numbers]), np.array([1 / c.spread if c.spread else 0 for c in numbers])

    def blank(self) -> np.ndarray:
        """The compact table of one row with no values."""
        if len(self.columns) != len(self.names) or not all(isinstance(name, str) for name in self.names):
            raise ValueError("its columns do not fit their names")
        if self._scaling is not None:
            return self.transform(np.full((1, len(self.names)), np.nan))
        return self.transform(np.full((1, len(self.names)), None))

    def transform(self, X: Any, spare_columns: int = 0) -> Any:
        """The compact table, with room on the right for `spare_columns` more. Where it can, it stays sparse."""
        if self._scaling is not None and _is_mostly_zeros(X) and (self._scaling[0] != 0).mean() < 2 * _SPARSE_BELOW:
            used = scipy.sparse.csr_array(X if len(self.origins) == X.shape[1] else X[:, self.origins], dtype=float)
            if self._scaling[0].any():
                used = used - scipy.sparse.csr_array(self._scaling[0][None])[np.zeros(X.shape[0], int)]
            values = np.clip(used.data * self._scaling[1][used.indices], -LARGEST, LARGEST).astype(np.float32)
            return sparse_table(scipy.sparse.csr_array((values, used.indices, used.indptr), used.shape))
        table = np.zeros((X.shape[0], len(self.n_levels) + spare_columns), np.float32)
        if not (self._transform_few(X, table) or self._transform_numbers(X, table)):
            position = 0
            for column, values in zip(self.columns, _columns_of(X), strict=True):
                for part in column.encode(values) if column is not None else ():
                    table[:, position] = np.clip(part, -LARGEST, LARGEST)
                    position += 1
        return table

    def _transform_few(self, X: Any, table: np.ndarray) -> bool:
        """A few rows go cell by cell, since pandas takes longer to hand out a column than a row takes to predict."""
        if not isinstance(X, pd.DataFrame) or len(X) > _FEW_ROWS:
            return False
        for row, cells in zip(table, X.to_numpy(object).tolist(), strict=True):
            used = [(column, cell) for column, cell in zip(self.columns, cells, strict=True) if column is not None]
            numbers = [None if isinstance(column, DateColumn) else column.encode_cell(cell) for column, cell in used]
            if None in numbers:
                return False
            row[: len(numbers)] = numbers
        return True

    def _transform_numbers(self, X: Any, table: np.ndarray) -> bool:
        """A table of plain finite numbers goes a block of rows at a time, which is far faster when it is wide."""
        dtypes = set(X.dtypes) if isinstance(X, pd.DataFrame) else {X.dtype}
        if self._scaling is None or not all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in dtypes):
            return False
        (centres, factors), height = self._scaling, max(_BLOCK_CELLS // 4 // X.shape[1], 16)
        for first in range(0, X.shape[0], height):
            block = take_rows(X, slice(first, first + height))
            block = block.toarray() if scipy.sparse.issparse(block) else np.asarray(block)
            block = block if len(self.origins) == X.shape[1] else block[:, self.origins]
            if np.isinf(block).any():
                return False
            scaled = block - centres
            scaled *= factors
            np.clip(scaled, -LARGEST, LARGEST, out=table[first : first + height, : len(centres)])
        return True
