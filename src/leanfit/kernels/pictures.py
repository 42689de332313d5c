"""Moving and recolouring a batch of pictures, each by its own matrix.

Pictures come as flat uint8 or float32 arrays, a picture's channels either side by side (`interleaved`) or one
after another. A uint8 result is rounded and clipped.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, int32, types, uint32, uint64
from numba.extending import intrinsic

from leanfit.kernels.compile import helper
from leanfit.kernels.memory import after, claim, floats_at, pairs_at, words_at
from leanfit.kernels.team import team_kernel
from leanfit.kernels.vectors import INDEX

_HALF, _PIXELS_AT_ONCE = np.float32(0.5), 1024


@helper
def _stored(value: float, pictures: np.ndarray) -> Any:
    return min(max(value + _HALF, float32(0)), float32(255)) if pictures.itemsize == 1 else value


@helper
def _between(top_left: float, top_right: float, left: float, right: float, across: float, down: float) -> float:
    top = top_left + across * (top_right - top_left)
    return top + down * (left + across * (right - left) - top)


@helper
def _byte(word: int, number: int) -> float:
    return float32(int32(word >> uint32(8 * number) & uint32(255)))


@intrinsic
def _eight_bytes(_: Any, address: Any) -> Any:
    """An unaligned load. The empty assembly keeps LLVM from turning its loop into gathers, which are slower."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        load = builder.load(builder.inttoptr(args[0], INDEX.as_pointer()), align=1)
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        return load

    return types.uint64(types.int64), emit


@helper
def _fetch(start: int, size: int, end: int, below: int, places: int, count: int, tops: int, bottoms: int) -> None:
    """Eight bytes from each place and from the row below it, which hold a pixel and its right neighbour."""
    offsets, top, bottom = words_at(places), pairs_at(tops), pairs_at(bottoms)
    if start + size + 8 <= end:
        for i in range(count):
            at = start + offsets[i]
            top[i], bottom[i] = _eight_bytes(at), _eight_bytes(at + below)
        return
    for i in range(count):  # Nothing past the batch's last byte may be read.
        at = start + offsets[i]
        past_top, past_bottom = max(at + 8 - end, 0), max(at + below + 8 - end, 0)
        top[i] = _eight_bytes(at - past_top) >> uint64(8 * past_top)
        bottom[i] = _eight_bytes(at + below - past_bottom) >> uint64(8 * past_bottom)


@helper
def _blend(tops: int, bottoms: int, across: Any, down: Any, count: int, interleaved: bool, out: np.ndarray) -> None:
    top, bottom = words_at(tops), words_at(bottoms)
    if out.itemsize == 4:
        above, beneath = floats_at(tops), floats_at(bottoms)
        for i in range(count):
            out[i] = _between(above[2 * i], above[2 * i + 1], beneath[2 * i], beneath[2 * i + 1], across[i], down[i])
    elif interleaved:
        for i in range(count):
            a, b, c, d, x, y = top[2 * i], top[2 * i + 1], bottom[2 * i], bottom[2 * i + 1], across[i], down[i]
            out[3 * i] = int32(_between(_byte(a, 0), _byte(a, 3), _byte(c, 0), _byte(c, 3), x, y) + _HALF)
            out[3 * i + 1] = int32(_between(_byte(a, 1), _byte(b, 0), _byte(c, 1), _byte(d, 0), x, y) + _HALF)
            out[3 * i + 2] = int32(_between(_byte(a, 2), _byte(b, 1), _byte(c, 2), _byte(d, 1), x, y) + _HALF)
    else:
        for i in range(count):
            a, c = top[2 * i], bottom[2 * i]
            out[i] = int32(_between(_byte(a, 0), _byte(a, 1), _byte(c, 0), _byte(c, 1), across[i], down[i]) + _HALF)


def warp_scratch_floats(width: int) -> int:
    return 7 * (max(width, _PIXELS_AT_ONCE) + 16)


@team_kernel
def warp_pictures(
    scratch: int, thread: int, cursors: np.ndarray, source: np.ndarray, target: np.ndarray, matrices: np.ndarray,
    channels: int, height: int, width: int, interleaved: bool,
) -> None:  # fmt: skip
    """Pixel (x, y) of `target[i]` is read bilinearly at `matrices[i] @ (x, y, 1)`; past an edge, at the edge.

    Only three channels of uint8 may be `interleaved`. Fetching, which must go pixel by pixel, has a loop of its own,
    so that the others run on vectors.
    """
    n_rows, size, pixel = max(_PIXELS_AT_ONCE // width, 1), max(width, _PIXELS_AT_ONCE), 3 if interleaved else 1
    places, across = scratch, floats_at(after(scratch, size))
    down, tops = floats_at(after(after(scratch, size), size)), after(after(after(scratch, size), size), size)
    bottoms, step, end = (
        after(tops, 2 * size),
        int32(pixel * source.itemsize),
        np.int64(source.ctypes.data) + source.nbytes,
    )
    number = claim(thread, cursors, len(source))
    while number >= 0:
        (xx, xy, x0), (yx, yy, y0) = matrices[number, 0], matrices[number, 1]
        for offset in range(0, source.strides[0] - 8, 64):  # In order, memory gives the picture several times sooner.
            pairs_at(tops)[0] ^= _eight_bytes(np.int64(source[number].ctypes.data) + offset)
        for first in range(0, height, n_rows):
            count = min(n_rows, height - first) * width
            for i in range(count):
                row = int32((float32(int32(i)) + _HALF) / float32(width))
                column, line = float32(int32(i) - row * int32(width)), float32(int32(row + first))
                x = min(max(xx * column + xy * line + x0, float32(0)), float32(width - 1))
                y = min(max(yx * column + yy * line + y0, float32(0)), float32(height - 1))
                left, top = min(int32(x), int32(width - 2)), min(int32(y), int32(height - 2))
                words_at(places)[i] = (top * int32(width) + left) * step
                across[i], down[i] = x - float32(left), y - float32(top)
            for plane in range(channels // pixel):
                start = np.int64(source[number].ctypes.data) + plane * height * width * step
                _fetch(start, height * width * step, end, width * step, places, count, tops, bottoms)
                _blend(
                    tops,
                    bottoms,
                    across,
                    down,
                    count,
                    interleaved,
                    target[number, (plane * height + first) * width * pixel :],
                )
        number = claim(thread, cursors, len(source))


@team_kernel
def recolour_pictures(
    scratch: int, thread: int, cursors: np.ndarray, source: np.ndarray, target: np.ndarray, matrices: np.ndarray,
    interleaved: bool,
) -> None:  # fmt: skip
    """Each RGB pixel of `target[i]` is `matrices[i] @ (red, green, blue, the picture's mean)`."""
    area = source.shape[1] // 3
    number = claim(thread, cursors, len(source))
    while number >= 0:
        picture, out, total = source[number], target[number], float32(0)
        for at in range(3 * area):
            total += float32(picture[at])
        (rr, rg, rb, r0), (gr, gg, gb, g0), (br, bg, bb, b0) = matrices[number]
        mean = total / float32(3 * area)
        if interleaved:
            for at in range(area):
                red, green, blue = float32(picture[3 * at]), float32(picture[3 * at + 1]), float32(picture[3 * at + 2])
                out[3 * at] = _stored(rr * red + rg * green + rb * blue + r0 * mean, out)
                out[3 * at + 1] = _stored(gr * red + gg * green + gb * blue + g0 * mean, out)
                out[3 * at + 2] = _stored(br * red + bg * green + bb * blue + b0 * mean, out)
        else:
            reds, greens, blues = picture[:area], picture[area : 2 * area], picture[2 * area :]
            for channel in range(3):
                (r, g, b, pull), written = matrices[number, channel], out[channel * area :]
                for at in range(area):
                    mixed = r * float32(reds[at]) + g * float32(greens[at]) + b * float32(blues[at])
                    written[at] = _stored(mixed + pull * mean, out)
        number = claim(thread, cursors, len(source))
