"""One sparse layer on one tile. A layer is a row of integers, so no compiled code depends on its weights."""

import numpy as np
from numba import float32

from leanfit.kernels.compile import LANES, helper
from leanfit.kernels.memory import floats_at, integers_at
from leanfit.kernels.sparse_tiles import (
    GROUP,
    ROW_BYTES,
    TILE,
    sum_blocks,
    sum_few_blocks,
    sum_few_singles,
    sum_half_blocks,
    sum_half_singles,
    sum_singles,
)

# The columns of a layer's row. From BIAS on they are addresses; see `sparse.matrix.SparseMatrix`.
N_IN, N_OUT, ACTIVATION, STRETCH, IN_BLOCKS = range(5)
BIAS, GROUP_STARTS, GROUPS, OFFSETS, VALUES, COLUMN_STARTS, COLUMN_ROWS, COLUMN_VALUES = range(5, 13)
LANE_STARTS, LANE_WINDOWS, LANE_PICKS, LANE_VALUES = range(13, 17)
IDENTITY, LEAKY_RELU, GELU, GATE = range(4)


@helper
def _gelu(z: float) -> float:
    """Through Abramowitz and Stegun's formula 7.1.28 for erf, which is good to 3e-7 and needs no exp."""
    t = abs(z) * float32(0.5**0.5)
    t = float32(6) if t > 6 else t
    p = float32(0.0001520143) + t * (float32(0.0002765672) + t * float32(0.0000430638))
    p = float32(1) + t * (float32(0.0705230784) + t * (float32(0.0422820123) + t * (float32(0.0092705272) + t * p)))
    p *= p
    p *= p
    p *= p
    tail = float32(0.5) / (p * p)
    return z * (tail if z < 0 else float32(1) - tail)


@helper
def activate(layer: np.ndarray, address: int, size: int) -> None:
    """In place. The activation's own number is stored after the biases."""
    h, number = floats_at(address), floats_at(layer[BIAS])[layer[N_OUT]]
    if layer[ACTIVATION] == LEAKY_RELU:
        for i in range(size):
            h[i] = h[i] * number if h[i] < 0 else h[i]
    elif layer[ACTIVATION] == GELU:
        for i in range(size):
            h[i] = _gelu(h[i])
    elif layer[ACTIVATION] == GATE:
        for i in range(size):
            gate = float32(0.5) + number * h[i]
            h[i] *= float32(0) if gate < 0 else float32(1) if gate > 1 else gate


@helper
def start_tile(layer: np.ndarray, y: int) -> None:
    """Fill the outputs with their biases, and one spare row, which pads the last group."""
    for output in range(layer[N_OUT] + 1):
        row, bias = floats_at(y + output * ROW_BYTES), floats_at(layer[BIAS])[output]
        for sample in range(TILE):
            row[sample] = bias


@helper
def add_stretch(layer: np.ndarray, stretch: int, x: int, y: int, n_samples: int) -> None:
    """Add what one stretch of the inputs gives. It starts at `x`, and is short enough to stay in L1."""
    starts = integers_at(layer[GROUP_STARTS])
    offsets = layer[OFFSETS]
    values = layer[VALUES]
    in_blocks = layer[IN_BLOCKS]
    for group in range(starts[stretch], starts[stretch + 1]):
        record = layer[GROUPS] + 4 * (2 + GROUP) * group
        first, steps = np.int64(integers_at(record)[0]), np.int64(integers_at(record)[1])
        inputs, weights = offsets + 4 * first * (1 if in_blocks else GROUP), values + 4 * GROUP * first
        if n_samples > TILE // 2 and in_blocks:
            sum_blocks(x, inputs, weights, steps, y, record + 8)
        elif n_samples > TILE // 2:
            sum_singles(x, inputs, weights, steps, y, record + 8)
        elif n_samples > LANES and in_blocks:
            sum_half_blocks(x, inputs, weights, steps, y, record + 8)
        elif n_samples > LANES:
            sum_half_singles(x, inputs, weights, steps, y, record + 8)
        elif in_blocks:
            sum_few_blocks(x, inputs, weights, steps, y, record + 8)
        else:
            sum_few_singles(x, inputs, weights, steps, y, record + 8)
