"""A sparse convolution, as the sparse product of tiles of pixels, and the pooling that stands between such."""

from typing import Any

import numpy as np
from numba import float32, types
from numba.extending import intrinsic

from leanfit.kernels.compile import LANES, helper
from leanfit.kernels.memory import claim, floats_at, integers_at
from leanfit.kernels.sparse_layer import N_IN, N_OUT, STRETCH, activate, add_stretch, start_tile
from leanfit.kernels.sparse_tiles import ROW_BYTES, TILE
from leanfit.kernels.team import team_kernel
from leanfit.kernels.vectors import VECTOR, WORD, WORDS, call, element

SCATTERED = -(2**31)


@intrinsic
def _copy_inside(_: Any, pixels: Any, sources: Any, target: Any) -> Any:
    """Copy a tile's row of pixels, with 0 wherever `sources` is negative. Those pixels are not read."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for part in range(TILE // LANES):
            inside = builder.icmp_signed(
                ">=", builder.load(element(builder, args[1], WORDS, part), align=4), WORDS(None)
            )
            load = f"llvm.masked.load.v{LANES}f32.p0"
            pixels = call(builder, load, VECTOR, element(builder, args[0], VECTOR, part), WORD(4), inside, VECTOR(None))
            builder.store(pixels, element(builder, args[2], VECTOR, part))

    return types.void(*[types.int64] * 3), emit


@helper
def _gather(pixels: int, sources: int, target: int) -> None:
    wanted, out = integers_at(sources), floats_at(target)
    for i in range(TILE):
        out[i] = floats_at(pixels)[wanted[i]] if wanted[i] >= 0 else float32(0)


@team_kernel
def run_convolution(
    scratch: int, thread: int, cursors: np.ndarray, layer: np.ndarray, sources: np.ndarray, shifts: np.ndarray,
    x: int, n_images: int, pixels_in: int, residual: int, out: int, pixels_out: int,
) -> None:  # fmt: skip
    """`x`, `out` and the optional `residual` are (images, channels, pixels).

    `sources` (tiles, taps, TILE) gives the pixel that each tap reads for each output pixel, or −1 for padding.
    Where those pixels lie in a row, `shifts` (tiles, taps) has the first, and otherwise `SCATTERED`.
    """
    n_tiles, n_taps = shifts.shape
    n_channels, n_out, y = layer[N_IN] // n_taps, layer[N_OUT], scratch + layer[STRETCH] * ROW_BYTES
    while True:
        task = claim(thread, cursors, n_images * n_tiles)
        if task < 0:
            break
        image, tile = task // n_tiles, task % n_tiles
        plane, tap = x + 4 * image * n_channels * pixels_in, 0
        own_sources = np.int64(sources.ctypes.data) + tile * n_taps * ROW_BYTES
        start_tile(layer, y)
        for stretch in range(-(-layer[N_IN] // layer[STRETCH])):
            for row in range(min(layer[STRETCH], layer[N_IN] - stretch * layer[STRETCH])):
                wanted = own_sources + tap * ROW_BYTES
                target = scratch + row * ROW_BYTES
                shift = shifts[tile, tap]
                if shift == SCATTERED:
                    _gather(plane, wanted, target)
                else:
                    _copy_inside(plane + 4 * shift, wanted, target)
                tap += 1
                if tap == n_taps:
                    plane, tap = plane + 4 * pixels_in, 0
            add_stretch(layer, stretch, scratch, y, pixels_out - tile * TILE)

        first = 4 * (image * n_out * pixels_out + tile * TILE)
        count = min(TILE, pixels_out - tile * TILE)
        for channel in range(n_out if residual else 0):
            sums = floats_at(y + channel * ROW_BYTES)
            extra = floats_at(residual + first + 4 * channel * pixels_out)
            for i in range(count):
                sums[i] += extra[i]
        activate(layer, y, n_out * TILE)
        for channel in range(n_out):
            sums = floats_at(y + channel * ROW_BYTES)
            target = floats_at(out + first + 4 * channel * pixels_out)
            for i in range(count):
                target[i] = sums[i]


@helper
def _larger(a: float, b: float) -> float:
    return a if a > b or a != a else b


@team_kernel
def run_max_pool(
    scratch: int, thread: int, cursors: np.ndarray, x: np.ndarray, size: int, padding: int, out: np.ndarray
) -> None:  # fmt: skip
    """Square windows at a stride of 2, on (planes, height, width). Scratch is one padded row."""
    _, height, width = x.shape
    padded, tallest = floats_at(scratch), floats_at(scratch + 4 * padding)
    for i in range(width + 2 * padding + size):
        padded[i] = -np.inf
    while True:
        plane = claim(thread, cursors, len(x))
        if plane < 0:
            break
        for row in range(out.shape[1]):
            top, result = max(2 * row - padding, 0), out[plane, row]
            pixels = x[plane, top]
            for i in range(width):
                tallest[i] = pixels[i]
            for below in range(top + 1, min(2 * row - padding + size, height)):
                pixels = x[plane, below]
                for i in range(width):
                    tallest[i] = _larger(tallest[i], pixels[i])
            for i in range(len(result)):
                result[i] = _larger(_larger(padded[2 * i], padded[2 * i + 1]), padded[2 * i + size - 1])
