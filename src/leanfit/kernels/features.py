"""A batch of a compact table, expanded into a network's inputs."""

import math

import numpy as np
from numba import float32

from leanfit.kernels.compile import helper
from leanfit.kernels.memory import claim
from leanfit.kernels.team import team_kernel

_ROWS_A_TASK = 16

# With t = (value − origin) × slope: t; t softly clipped to ±3; t clipped to [0, 1]; t is 0; t is missing.
RAW, SOFT, RAMP, LEVEL, MISSING = SHAPES = range(5)


@helper
def feature(kind: int, t: float, centre: float) -> float:
    """A gap gives the centre, and so 0."""
    zero, one = float32(0), float32(1)
    value = t / math.sqrt(one + t * t * float32(1 / 9)) if kind == SOFT else t
    value = (zero if t < zero else one if t > one else t) if kind == RAMP else value
    value = (one if t == zero else zero if t == t else t) if kind == LEVEL else value
    value = (one if t != t else zero) if kind == MISSING else value
    return value - centre if value == value else zero


@team_kernel
def expand(
    scratch: int, thread: int, cursors: np.ndarray, table: np.ndarray, rows: np.ndarray, source: np.ndarray,
    shape: np.ndarray, origin: np.ndarray, slope: np.ndarray, centre: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Write each feature of `table[rows]`, less its centre, to `out` (rows, features)."""
    n_tasks = (len(rows) + _ROWS_A_TASK - 1) // _ROWS_A_TASK
    task = claim(thread, cursors, n_tasks)
    while task >= 0:
        for i in range(task * _ROWS_A_TASK, min((task + 1) * _ROWS_A_TASK, len(rows))):
            row, features = table[rows[i]], out[i]
            for j in range(len(source)):
                features[j] = row[np.uint32(source[j])]
            for j in range(len(source)):
                features[j] = feature(shape[j], (features[j] - origin[j]) * slope[j], centre[j])
        task = claim(thread, cursors, n_tasks)
