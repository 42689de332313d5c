"""Tables that are too large to hold as one array, and are read a few rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import scipy.sparse

_BLOCK_CELLS = 1 << 20


class RowSource(Protocol):
    @property
    def width(self) -> int: ...

    def load(self, rows: np.ndarray) -> np.ndarray:
        """These rows as a new array, (rows, width)."""


@dataclass(frozen=True, eq=False)
class LazyTable:
    """Some rows of a source. Indexing chooses rows and reads nothing; `np.asarray` reads them."""

    source: RowSource
    rows: np.ndarray

    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.source.width

    @property
    def nbytes(self) -> int:
        return 4 * len(self.rows) * self.source.width

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, rows=self.rows[rows])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.source.load(self.rows), dtype)


@dataclass(frozen=True, eq=False)
class _SparseRows:
    matrix: scipy.sparse.csr_array

    @property
    def width(self) -> int:
        return int(self.matrix.shape[1])

    def load(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.matrix[rows].toarray())


def sparse_table(matrix: scipy.sparse.csr_array) -> LazyTable:
    return LazyTable(_SparseRows(matrix), np.arange(matrix.shape[0]))


def is_sparse(table: Any) -> bool:
    return isinstance(table, LazyTable) and isinstance(table.source, _SparseRows)


def _with_gaps(table: Any) -> scipy.sparse.csr_array:
    return table.source.matrix[table.rows] if is_sparse(table) else scipy.sparse.csr_array(table)


def matrix_of(table: Any) -> scipy.sparse.csr_array:
    """The rows of a table that `is_sparse`, with zero for a gap."""
    matrix = _with_gaps(table)
    np.nan_to_num(matrix.data, copy=False)
    return matrix


def narrowed(table: Any, columns: np.ndarray) -> Any:
    """Only these columns. A sparse table stays sparse, and any other is read."""
    if is_sparse(table):
        return sparse_table(_with_gaps(table)[:, columns])
    return np.concatenate([block[:, columns] for _, block in blocks(table)])


@dataclass(frozen=True, eq=False)
class _Stacked:
    top: Any
    bottom: Any

    @property
    def width(self) -> int:
        return int(self.top.shape[1])

    def load(self, rows: np.ndarray) -> np.ndarray:
        above = rows < len(self.top)
        parts = np.asarray(self.top[rows[above]]), np.asarray(self.bottom[rows[~above] - len(self.top)])
        loaded = np.empty((len(rows), self.width), np.result_type(*parts))
        loaded[above], loaded[~above] = parts
        return loaded


def stack_tables(top: Any, bottom: Any) -> Any:
    if isinstance(top, np.ndarray) and isinstance(bottom, np.ndarray):
        return np.vstack([top, bottom])
    if is_sparse(top):
        return sparse_table(scipy.sparse.vstack([_with_gaps(top), _with_gaps(bottom)], "csr"))
    return LazyTable(_Stacked(top, bottom), np.arange(len(top) + len(bottom)))


def blocks(table: Any) -> Iterator[tuple[slice, np.ndarray]]:
    """An array or a lazy table, one stretch of its rows after another."""
    height = max(_BLOCK_CELLS // table.shape[1], 16)
    for first in range(0, len(table), height):
        yield slice(first, first + height), np.asarray(table[first : first + height])
