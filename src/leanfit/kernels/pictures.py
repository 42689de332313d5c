"""Moving and recolouring a batch of pictures, each by its own matrix.

Pictures come as flat uint8 or float32 arrays, a picture's channels either side by side (`interleaved`) or one
after another. A uint8 result is rounded and clipped.
"""

import numpy as np
from numba import float32, int32, uint32

from leanfit.kernels.compile import helper
from leanfit.kernels.memory import after, claim, floats_at, words_at
from leanfit.kernels.team import team_kernel


@helper
def _stored(value: float, pictures: np.ndarray) -> float:
    return min(max(value + float32(0.5), float32(0)), float32(255)) if pictures.itemsize == 1 else value


@helper
def _between(picture: np.ndarray, at: int, right: int, below: int, across: float, down: float) -> float:
    top, bottom = float32(picture[at]), float32(picture[at + below])
    top += across * (float32(picture[at + right]) - top)
    bottom += across * (float32(picture[at + below + right]) - bottom)
    return _stored(top + down * (bottom - top), picture)


@team_kernel
def warp_pictures(
    scratch: int, thread: int, cursors: np.ndarray, source: np.ndarray, target: np.ndarray, matrices: np.ndarray,
    channels: int, height: int, width: int, interleaved: bool,
) -> None:  # fmt: skip
    """Pixel (x, y) of `target[i]` is read bilinearly at `matrices[i] @ (x, y, 1)`; past an edge, at the edge."""
    area = height * width
    pixel_step, channel_step = (channels, 1) if interleaved else (1, area)
    right, below = uint32(pixel_step * (width > 1)), uint32(pixel_step * width * (height > 1))
    corners, across, down = words_at(scratch), floats_at(after(scratch, area)), floats_at(after(scratch, 2 * area + 16))
    last_x, last_y = int32(max(width - 2, 0)), int32(max(height - 2, 0))
    number = claim(thread, cursors, len(source))
    while number >= 0:
        matrix, picture, out = matrices[number], source[number], target[number]
        x_step, y_step = matrix[0, 0], matrix[1, 0]
        for row in range(height):
            first_x, first_y = matrix[0, 1] * float32(row) + matrix[0, 2], matrix[1, 1] * float32(row) + matrix[1, 2]
            for column in range(width):
                x = min(max(first_x + x_step * float32(column), float32(0)), float32(width - 1))
                y = min(max(first_y + y_step * float32(column), float32(0)), float32(height - 1))
                left, top, at = min(int32(x), last_x), min(int32(y), last_y), row * width + column
                corners[at], across[at], down[at] = (
                    (top * width + left) * pixel_step,
                    x - float32(left),
                    y - float32(top),
                )
        for channel in range(channels):
            own, written = picture[channel * channel_step :], out[channel * channel_step :]
            for at in range(area):
                written[uint32(at * pixel_step)] = _between(own, corners[at], right, below, across[at], down[at])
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
