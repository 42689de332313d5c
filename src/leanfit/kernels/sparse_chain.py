"""Chains of sparse layers. A tile of rows goes through all of them before the next tile starts."""

import numpy as np
from numba import uint16, uint32

from leanfit.kernels.compile import LANES, helper
from leanfit.kernels.features import LEVEL, RAMP, feature
from leanfit.kernels.memory import claim, floats_at, halves_at, words_at
from leanfit.kernels.sparse_layer import N_IN, N_OUT, STRETCH, activate, add_stretch, start_tile
from leanfit.kernels.sparse_tiles import ROW_BYTES, TILE, transpose, transpose_from_bf16, transpose_to_bf16
from leanfit.kernels.team import team_kernel


@helper
def _load_tile(source: int, n_rows: int, width: int, bf16: bool, tile: int) -> None:
    size = 2 if bf16 else 4
    square_rows, square_width = n_rows // LANES * LANES, width // LANES * LANES
    if n_rows < TILE:
        for word in range(width * TILE):
            words_at(tile)[word] = 0
    for column in range(0, square_width, LANES):
        for row in range(0, square_rows, LANES):
            start, target = source + size * (row * width + column), tile + column * ROW_BYTES + 4 * row
            if bf16:
                transpose_from_bf16(start, size * width, target, ROW_BYTES)
            else:
                transpose(start, size * width, target, ROW_BYTES)
    for row in range(n_rows):
        for column in range(square_width if row < square_rows else 0, width):
            at = row * width + column
            words_at(tile)[column * TILE + row] = uint32(halves_at(source)[at]) << 16 if bf16 else words_at(source)[at]


@helper
def _store_tile(tile: int, n_rows: int, width: int, bf16: bool, target: int) -> None:
    size = 2 if bf16 else 4
    square_rows, square_width = n_rows // LANES * LANES, width // LANES * LANES
    for row in range(0, square_rows, LANES):
        for column in range(0, square_width, LANES):
            start, place = tile + column * ROW_BYTES + 4 * row, target + size * (row * width + column)
            if bf16:
                transpose_to_bf16(start, ROW_BYTES, place, size * width)
            else:
                transpose(start, ROW_BYTES, place, size * width)
    for row in range(n_rows):
        for column in range(square_width if row < square_rows else 0, width):
            word = words_at(tile)[column * TILE + row]
            if bf16:
                halves_at(target)[row * width + column] = uint16((word + 0x8000) >> 16)
            else:
                words_at(target)[row * width + column] = word


@helper
def _through_layers(layers: np.ndarray, x: int, y: int, n_rows: int) -> int:
    """Returns whichever of the two tiles holds the result."""
    for layer in layers:
        start_tile(layer, y)
        for stretch in range(-(-layer[N_IN] // layer[STRETCH])):
            add_stretch(layer, stretch, x + stretch * layer[STRETCH] * ROW_BYTES, y, n_rows)
        activate(layer, y, layer[N_OUT] * TILE)
        x, y = y, x
    return x


@helper
def _rows_a_tile(n_rows: int, n_threads: int) -> int:
    """Part-filled tiles are less efficient, but better than idle cores."""
    return TILE if n_rows > n_threads * TILE // 2 else TILE // 2 if n_rows > n_threads * LANES else LANES


@team_kernel
def run_tiles(
    scratch: int, thread: int, cursors: np.ndarray, layers: np.ndarray, widest: int, x: int, n_rows: int,
    bf16: bool, out: int,
) -> None:  # fmt: skip
    """`x` and `out` are row-major, both float32 or both bf16. Scratch is two tiles of `widest` features."""
    size, n_in, n_out = 2 if bf16 else 4, layers[0, N_IN], layers[-1, N_OUT]
    height = _rows_a_tile(n_rows, len(cursors))
    while True:
        first = height * claim(thread, cursors, -(-n_rows // height))
        if first < 0:
            break
        count = min(height, n_rows - first)
        _load_tile(x + size * first * n_in, count, n_in, bf16, scratch)
        result = _through_layers(layers, scratch, scratch + widest * ROW_BYTES, count)
        _store_tile(result, count, n_out, bf16, out + size * first * n_out)


@team_kernel
def run_table_tiles(
    scratch: int, thread: int, cursors: np.ndarray, layers: np.ndarray, widest: int, table: np.ndarray,
    source: np.ndarray, shape: np.ndarray, origin: np.ndarray, slope: np.ndarray, centre: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """As `run_tiles`, from a compact table whose features (see `kernels.features`) are made inside the tile."""
    bf16, other = widest < 0, scratch + widest * ROW_BYTES
    while True:
        first = TILE * claim(thread, cursors, -(-len(table) // TILE))
        if first < 0:
            break
        count = min(TILE, len(table) - first)
        _load_tile(np.int64(table.ctypes.data) + first * table.strides[0], count, table.shape[1], bf16, other)
        for j in range(len(source)):
            column, row = floats_at(other + source[j] * ROW_BYTES), floats_at(scratch + j * ROW_BYTES)
            kind, start, factor, middle = shape[j], origin[j], slope[j], centre[j]
            if kind == RAMP:  # The two commonest shapes get loops without the others' square root.
                for i in range(TILE):
                    row[i] = feature(RAMP, (column[i] - start) * factor, middle)
            elif kind == LEVEL:
                for i in range(TILE):
                    row[i] = feature(LEVEL, (column[i] - start) * factor, middle)
            else:
                for i in range(TILE):
                    row[i] = feature(kind, (column[i] - start) * factor, middle)
        result = _through_layers(layers, scratch, other, count)
        _store_tile(result, count, out.shape[1], bf16, np.int64(out.ctypes.data) + first * out.strides[0])
