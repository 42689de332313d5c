"""A first layer as sums of a few rows of a table. See `networks.lookup`."""

import numpy as np
from numba import float32

from leanfit.kernels.compile import kernel
from leanfit.kernels.features import LEVEL, RAMP, feature
from leanfit.kernels.memory import claim
from leanfit.kernels.team import team_kernel

TERMS_AT_ONCE, _ROWS_A_TASK = 4, 256


@kernel
def find_terms(
    table: np.ndarray, starts: np.ndarray, source: np.ndarray, shape: np.ndarray, origin: np.ndarray,
    slope: np.ndarray, centre: np.ndarray, places: np.ndarray, factors: np.ndarray,
) -> None:  # fmt: skip
    """For each row, which rows of the sums to take and how much of each. Run r is `starts[r]` to `starts[r + 1]`."""
    for row in range(len(table)):
        term = 0
        for run in range(len(starts) - 1):
            first, length = starts[run], starts[run + 1] - starts[run]
            value, place = table[row, source[first]], first + run
            known = float32(value == value)
            if shape[first] == RAMP:
                edges, passed = origin[first + 1 : first + length], 0
                for i in range(len(edges)):
                    passed += edges[i] <= value
                part = feature(RAMP, (value - origin[first + passed]) * slope[first + passed], float32(0))
                places[row, term], factors[row, term] = place + passed + 1, part
                term, place, known = term + 1, place + passed, known - part
            elif shape[first] == LEVEL:
                place += int(value) if 0 <= value < length else length
            else:
                known = feature(shape[first], (value - origin[first]) * slope[first], centre[first])
            places[row, term], factors[row, term] = place, known
            term += 1


@team_kernel
def sum_terms(
    scratch: int, thread: int, cursors: np.ndarray, sums: np.ndarray, biases: np.ndarray, sharpness: np.ndarray,
    views: np.ndarray, places: np.ndarray, factors: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """`out` (members, rows, units) is the first layer after its activation. The terms are (views, rows, terms)."""
    n_members, n_rows, width = out.shape
    per_member = (n_rows + _ROWS_A_TASK - 1) // _ROWS_A_TASK
    task = claim(thread, cursors, n_members * per_member)
    while task >= 0:
        member, first = task // per_member, task % per_member * _ROWS_A_TASK
        own, bias, sharp = sums[member], biases[member], sharpness[member]
        for row in range(first, min(first + _ROWS_A_TASK, n_rows)):
            units, at, by = out[member, row], places[views[member], row], factors[views[member], row]
            for j in range(width):
                units[j] = bias[j]
            for term in range(0, len(at), TERMS_AT_ONCE):
                a, b, c, d = at[term], at[term + 1], at[term + 2], at[term + 3]
                p, q, r, s = by[term], by[term + 1], by[term + 2], by[term + 3]
                for j in range(width):
                    units[j] += p * own[a, j] + q * own[b, j] + r * own[c, j] + s * own[d, j]
            for j in range(width):
                units[j] *= min(max(float32(0.5) + sharp * units[j], float32(0)), float32(1))
        task = claim(thread, cursors, n_members * per_member)
