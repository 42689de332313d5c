"""2 × 2 max pooling and its gradient, on (pictures, height, width, channels). PyTorch's took half of each step.

Floats come as their bits, int16 for bf16 and int32 for float32, so one kernel serves both. An odd last row or
column is pooled by itself. The channels are a multiple of `CHANNELS`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from leanfit.kernels.compile import helper
from leanfit.kernels.memory import claim
from leanfit.kernels.team import team_kernel

CHANNELS = 32
_CORNERS = ir.VectorType(ir.IntType(8), CHANNELS)


def _pointers(builder: Any, bits: int, places: Any) -> tuple[Any, list[Any]]:
    """The four corners, the pooled values, and which corner each came from."""
    vector = ir.VectorType(ir.IntType(bits), CHANNELS)
    kinds = [*[vector] * 5, _CORNERS]
    return vector, [builder.inttoptr(builder.extract_value(places, i), own.as_pointer()) for i, own in enumerate(kinds)]


@intrinsic
def _largest(_: Any, like: Any, places: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        bits = like.dtype.bitwidth
        vector, (*corners, pooled, chosen) = _pointers(builder, bits, args[1])

        def rank(value: Any) -> Any:  # As integers, negative floats are in the wrong order.
            sign = builder.ashr(value, vector([bits - 1] * CHANNELS))
            return builder.xor(value, builder.lshr(sign, vector([1] * CHANNELS)))

        best, corner = builder.load(corners[0], align=1), _CORNERS(None)
        for number in range(1, 4):
            value = builder.load(corners[number], align=1)
            larger = builder.icmp_signed(">", rank(value), rank(best))
            best, corner = (
                builder.select(larger, value, best),
                builder.select(larger, _CORNERS([number] * CHANNELS), corner),
            )
        builder.store(best, pooled, align=1)
        builder.store(corner, chosen, align=1)

    return types.void(like, places), emit


@intrinsic
def _hand_back(_: Any, like: Any, places: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector, (*corners, pooled, chosen) = _pointers(builder, like.dtype.bitwidth, args[1])
        gradient, corner = builder.load(pooled, align=1), builder.load(chosen, align=1)
        for number in reversed(range(4)):  # At an odd edge two corners are one place, and the first of them won.
            won = builder.icmp_signed("==", corner, _CORNERS([number] * CHANNELS))
            builder.store(builder.select(won, gradient, vector(None)), corners[number], align=1)

    return types.void(like, places), emit


@helper
def _address(array: np.ndarray, picture: int, row: int, column: int, channel: int) -> Any:
    steps = array.strides
    return np.int64(array.ctypes.data) + picture * steps[0] + row * steps[1] + column * steps[2] + channel * steps[3]


@team_kernel
def pool_pictures(
    scratch: int, thread: int, cursors: np.ndarray, whole: np.ndarray, pooled: np.ndarray, chosen: np.ndarray,
    backward: bool,
) -> None:  # fmt: skip
    """Fill `pooled` and `chosen` from `whole`; or `backward`, fill `whole` from those two."""
    _, height, width, channels = whole.shape
    picture = claim(thread, cursors, len(whole))
    while picture >= 0:
        for row in range(pooled.shape[1]):
            below = whole.strides[1] * (2 * row + 1 < height)
            for column in range(pooled.shape[2]):
                right = whole.strides[2] * (2 * column + 1 < width)
                for channel in range(0, channels, CHANNELS):
                    first = _address(whole, picture, 2 * row, 2 * column, channel)
                    outputs = (
                        _address(pooled, picture, row, column, channel),
                        _address(chosen, picture, row, column, channel),
                    )
                    places = (first, first + right, first + below, first + below + right, outputs[0], outputs[1])
                    if backward:
                        _hand_back(whole, places)
                    else:
                        _largest(whole, places)
        picture = claim(thread, cursors, len(whole))
