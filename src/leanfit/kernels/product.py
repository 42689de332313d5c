"""Small matrix products that other kernels can call.

A member's matrices fit in the cache of one core, where PyTorch's batched products spend more time on
dispatch and repacking than on arithmetic. Each row's result is the same whatever rows stand beside it.
"""

import numpy as np
from numba import uint32, uint64

from leanfit.kernels.compile import LANES, helper
from leanfit.kernels.memory import after, pairs_at, words_at
from leanfit.kernels.tiles import (
    NARROW_ROWS,
    WIDE_ROWS,
    WIDE_VECTORS,
    narrow_tile,
    narrow_tile_bf16,
    wide_tile,
    wide_tile_bf16,
)

PLAIN, LEFT_TRANSPOSED, RIGHT_TRANSPOSED = np.int64(0), np.int64(1), np.int64(2)
PANEL = WIDE_VECTORS * LANES


def scratch_floats(longest: int, other: int) -> int:
    """Room for `multiply` on operands no larger than `longest` × `other`."""
    return (longest + 2) * (other + 2 + PANEL) + 64


@helper
def _pair(first: int, second: int) -> int:
    """Two floats' bits, each rounded to bf16, in one word."""
    half = uint32(0x8000)
    return uint32(uint32(uint32(first + half) >> uint32(16)) | uint32(second + half) & uint32(0xFFFF0000))


@helper
def _pair_along_rows(source: int, rows: int, length: int, target: int) -> None:
    n_words = (length + 1) // 2
    for row in range(rows):
        floats, words = words_at(source + 4 * row * length), words_at(target + 4 * row * n_words)
        both = pairs_at(source + 4 * row * length)
        for word in range(length // 2):
            words[word] = _pair(uint32(both[word]), uint32(both[word] >> uint64(32)))
        if length % 2:
            words[n_words - 1] = _pair(floats[length - 1], uint32(0))


@helper
def _pack_rows(source: int, rows: int, step: int, length: int, target: int, target_step: int, bf16: bool) -> None:
    """Copy the start of each row; for bf16, each two rows become one row of pairs."""
    for row in range((rows + 1) // 2 if bf16 else rows):
        words = words_at(target + 4 * row * target_step)
        if bf16:
            first = words_at(source + 8 * row * step)
            second = words_at(source + 4 * (2 * row + 1) * step)
            if 2 * row + 1 < rows:
                for column in range(length):
                    words[column] = _pair(first[column], second[column])
            else:
                for column in range(length):
                    words[column] = _pair(first[column], uint32(0))
        else:
            first = words_at(source + 4 * row * step)
            for column in range(length):
                words[column] = first[column]


@helper
def _pack_columns(source: int, rows: int, length: int, target: int, target_step: int) -> None:
    for row in range(rows):
        words, column = words_at(source + 4 * row * length), words_at(target + 4 * row)
        for word in range(length):
            column[word * target_step] = words[word]


@helper
def multiply(a: int, b: int, c: int, m: int, k: int, n: int, form: int, bf16: bool, scratch: int) -> None:
    """C (m, n) = A (m, k) · B (k, n), on addresses of row-major float32; `form` names one stored transposed."""
    depth = (k + 1) // 2 if bf16 else k
    row_step, sum_step = (1, m) if form == LEFT_TRANSPOSED else (depth, 1)
    panel = scratch
    if bf16:
        packed = after(panel, depth * PANEL)
        if form == LEFT_TRANSPOSED:
            _pack_rows(a, k, m, m, packed, m, bf16)
        else:
            _pair_along_rows(a, m, k, packed)
        a = packed
        if form == RIGHT_TRANSPOSED:
            packed = after(packed, m * depth)
            _pair_along_rows(b, n, k, packed)
            b = packed

    first = 0
    while first < n:
        wide = n - first > LANES
        width, height = (PANEL, WIDE_ROWS) if wide else (LANES, NARROW_ROWS)
        used = min(width, n - first)
        if used < width:  # Stale words could be denormal, which some CPUs multiply very slowly.
            padding = words_at(panel)
            for word in range(depth * width):
                padding[word] = 0
        if form == RIGHT_TRANSPOSED:
            _pack_columns(b + 4 * first * depth, used, depth, panel, width)
        else:
            _pack_rows(b + 4 * first, k, n, used, panel, width, bf16)
        for row in range(0, m, height):
            left, out = a + 4 * row * row_step, c + 4 * (row * n + first)
            if wide and bf16:
                wide_tile_bf16(left, row_step, sum_step, panel, depth, out, n, m - row, used)
            elif wide:
                wide_tile(left, row_step, sum_step, panel, depth, out, n, m - row, used)
            elif bf16:
                narrow_tile_bf16(left, row_step, sum_step, panel, depth, out, n, m - row, used)
            else:
                narrow_tile(left, row_step, sum_step, panel, depth, out, n, m - row, used)
        first += width
