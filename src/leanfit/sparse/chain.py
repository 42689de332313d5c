"""Sparse matrices that run one after another, in one kernel call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from leanfit.hardware import own_scratch, spread
from leanfit.kernels.compile import LANES
from leanfit.kernels.sparse_chain import run_table_tiles, run_tiles
from leanfit.kernels.sparse_rows import rows_scratch_floats, run_rows
from leanfit.kernels.sparse_tiles import TILE
from leanfit.sparse.matrix import SparseMatrix

WORTH_A_THREAD = 1_000_000  # Multiplications.


class Chain:
    """Its methods take addresses of contiguous rows, which the caller has checked."""

    def __init__(self, matrices: Sequence[SparseMatrix]) -> None:
        self.matrices = list(matrices)
        self.n_in, self.n_out = matrices[0].n_in, matrices[-1].n_out
        self.layers = np.array([matrix.record() for matrix in matrices], np.int64)
        self._widest = 1 + max(self.n_in, *(matrix.n_out for matrix in matrices))
        self.work_a_tile = TILE * sum(own.multiplications + 8 * (own.n_in + own.n_out) for own in matrices)

    def __reduce__(self) -> tuple[Any, ...]:
        return Chain, (self.matrices,)

    def _threads(self, n_rows: int) -> int:
        return min(-(-n_rows // LANES), 1 + n_rows * self.work_a_tile // TILE // WORTH_A_THREAD)

    def tiles(self, x: int, n_rows: int, bf16: bool, out: int) -> None:
        arguments = self.layers, self._widest, x, n_rows, bf16, out
        spread(run_tiles, *arguments, tasks=self._threads(n_rows), scratch_floats=2 * TILE * self._widest)

    def rows(self, x: int, n_rows: int, out: int) -> None:
        run_rows(own_scratch(rows_scratch_floats(self._widest)), self.layers, self._widest, x, n_rows, out)

    def table(self, table: np.ndarray, features: Sequence[np.ndarray]) -> np.ndarray:
        """Outputs for a compact table. `features` are the five arrays that `kernels.features.expand` takes."""
        if len(features[0]) != self.n_in or features[0].max() >= table.shape[1]:
            raise ValueError(f"The features do not fit a table of shape {table.shape}.")
        out, widest = np.empty((len(table), self.n_out), np.float32), max(self._widest, table.shape[1])
        arguments = self.layers, widest, np.ascontiguousarray(table, np.float32), *features, out
        spread(run_table_tiles, *arguments, tasks=self._threads(len(table)), scratch_floats=2 * TILE * widest)
        return out
