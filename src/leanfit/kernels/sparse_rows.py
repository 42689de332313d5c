"""Sparse layers for one row at a time, where there are no samples to fill a vector with.

Either each nonzero input adds its column of weights, which also skips zero activations, or `LANES` outputs are
summed at once, each lane picking its next input out of a short window. Each row takes whichever is less work.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, types
from numba.core import cgutils
from numba.extending import intrinsic

from leanfit.kernels.compile import LANES, helper, kernel
from leanfit.kernels.memory import after, floats_at, halves_at, integers_at
from leanfit.kernels.sparse_layer import (
    BIAS,
    COLUMN_ROWS,
    COLUMN_STARTS,
    COLUMN_VALUES,
    LANE_PICKS,
    LANE_STARTS,
    LANE_VALUES,
    LANE_WINDOWS,
    N_IN,
    N_OUT,
    activate,
)
from leanfit.kernels.vectors import INDEX, VECTOR, WORD, WORDS, element, multiply_add

WINDOW = 2 * LANES
_BYTES = ir.VectorType(ir.IntType(8), LANES)
_STEP_COST = 3  # One step of the lanes, in scattered weights.


@kernel
def pack_lanes(
    starts: np.ndarray, columns: np.ndarray, weights: np.ndarray, lane_starts: np.ndarray, windows: np.ndarray,
    picks: np.ndarray, values: np.ndarray,
) -> None:  # fmt: skip
    """From CSR to steps. A window starts at the input that the slowest lane needs, and serves every lane it can.

    With empty `windows` it only counts, into `lane_starts`. Steps come in pairs.
    """
    step, position = 0, starts[:-1].copy()
    for group in range(len(lane_starts) - 1):
        while True:
            first = -1
            for output in range(group * LANES, (group + 1) * LANES):
                if position[output] < starts[output + 1] and (first < 0 or columns[position[output]] < first):
                    first = columns[position[output]]
            if first < 0:
                break
            for lane in range(LANES):
                output = group * LANES + lane
                if position[output] < starts[output + 1] and columns[position[output]] < first + WINDOW:
                    if len(windows):
                        windows[step] = 4 * first
                        picks[step, lane] = columns[position[output]] - first
                        values[step, lane] = weights[position[output]]
                    position[output] += 1
            step += 1
        step += step % 2
        lane_starts[group + 1] = step


@intrinsic
def _sum_lanes(_: Any, x: Any, windows: Any, picks: Any, values: Any, pairs: Any, y: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        x, windows, picks, values, pairs, y = args

        def picked(half: Any, lanes: Any) -> Any:  # LLVM makes one permutation of this.
            result = VECTOR(ir.Undefined)
            for lane in map(WORD, range(LANES)):
                result = builder.insert_element(
                    result, builder.extract_element(half, builder.extract_element(lanes, lane)), lane
                )
            return result

        sums = [
            cgutils.alloca_once_value(builder, own)
            for own in (builder.load(element(builder, y, VECTOR), align=4), VECTOR(None))
        ]
        with cgutils.for_range(builder, pairs) as loop:
            for parity, total in enumerate(sums):
                step = builder.add(builder.mul(loop.index, INDEX(2)), INDEX(parity))
                window = builder.add(x, builder.zext(builder.load(element(builder, windows, WORD, step)), INDEX))
                lanes = builder.zext(builder.load(element(builder, picks, _BYTES, step), align=1), WORDS)
                within = builder.and_(lanes, WORDS([LANES - 1] * LANES))
                low, high = (
                    picked(builder.load(element(builder, window, VECTOR, half), align=4), within) for half in (0, 1)
                )
                inputs = builder.select(builder.icmp_unsigned("==", lanes, within), low, high)
                weights = builder.load(element(builder, values, VECTOR, step), align=4)
                builder.store(multiply_add(builder, weights, inputs, builder.load(total)), total)
        builder.store(builder.fadd(*map(builder.load, sums)), element(builder, y, VECTOR), align=4)

    return types.void(*[types.int64] * 6), emit


@helper
def _add_columns(layer: np.ndarray, x: int, active: int, n_active: int, y: int) -> None:
    inputs = floats_at(x)
    outputs = floats_at(y)
    starts = integers_at(layer[COLUMN_STARTS])
    n_out = layer[N_OUT]
    for i in range(n_active):
        column = integers_at(active)[i]
        value, first, count = inputs[column], starts[column], starts[column + 1] - starts[column]
        weights = floats_at(layer[COLUMN_VALUES] + 4 * first)
        rows = halves_at(layer[COLUMN_ROWS] + 2 * first)
        if count == n_out:
            for output in range(n_out):
                outputs[output] += value * weights[output]
        else:
            for j in range(count):
                outputs[rows[j]] += value * weights[j]


def rows_scratch_floats(widest: int) -> int:
    return 3 * (widest + WINDOW + 16)


@kernel
def run_rows(scratch: int, layers: np.ndarray, widest: int, source: int, n_rows: int, out: int) -> None:
    """`source` and `out` are row-major float32."""
    x, y = scratch, after(scratch, widest + WINDOW)
    active = after(y, widest + WINDOW)
    for row in range(n_rows):
        for i in range(layers[0, N_IN]):
            floats_at(x)[i] = floats_at(source + 4 * row * layers[0, N_IN])[i]
        for layer in layers:
            n_in, n_out, inputs, n_active = layer[N_IN], layer[N_OUT], floats_at(x), 0
            for i in range(WINDOW):
                inputs[n_in + i] = 0
            for output in range(n_out):
                floats_at(y)[output] = floats_at(layer[BIAS])[output]
            for column in range(n_in):
                n_active += inputs[column] != float32(0)
            steps, stored = integers_at(layer[LANE_STARTS]), integers_at(layer[COLUMN_STARTS])[n_in]
            n_groups = -(-n_out // LANES)
            scattered = n_active * (stored / n_in) / (LANES if stored == n_in * n_out else 1)
            if steps[n_groups] and _STEP_COST * steps[n_groups] < scattered:
                for group in range(n_groups):
                    first = np.int64(steps[group])
                    picks = layer[LANE_PICKS] + LANES * first
                    values = layer[LANE_VALUES] + 4 * LANES * first
                    _sum_lanes(
                        x,
                        layer[LANE_WINDOWS] + 4 * first,
                        picks,
                        values,
                        (steps[group + 1] - first) // 2,
                        y + 4 * LANES * group,
                    )
            else:
                n_active = 0
                for column in range(n_in):  # Listed first, because a branch on each would be a coin flip.
                    integers_at(active)[n_active] = column
                    n_active += inputs[column] != float32(0)
                _add_columns(layer, x, active, n_active, y)
            activate(layer, y, n_out)
            x, y = y, x
        for i in range(layers[-1, N_OUT]):
            floats_at(out + 4 * row * layers[-1, N_OUT])[i] = floats_at(x)[i]
