"""Edits of one unit's weights, which lie side by side. `regularizers.units` has the plain forms and the reasons."""

import math

from numba import float32

from leanfit.kernels.compile import helper
from leanfit.kernels.memory import floats_at

NEWTON_STEPS = 4


@helper
def _length(weight: int, size: int) -> float:
    w, total = floats_at(weight), float32(0)
    for i in range(size):
        total += w[i] * w[i]
    return math.sqrt(total)


@helper
def resize_unit(weight: int, size: int, shorter_by: float, at_most: float) -> None:
    w, length = floats_at(weight), _length(weight, size)
    if length > 0:
        factor = float32(min(max(length - shorter_by, 0.0), at_most) / length)
        for i in range(size):
            w[i] *= factor


@helper
def threshold_unit(
    weight: int, second: int, size: int, amount: float, unbias: float, epsilon: float, idle: float, scratch: int
) -> None:
    """The group threshold under Adam, where each weight has its own limit."""
    w, v, limits = floats_at(weight), floats_at(second), floats_at(scratch)
    plain = float32(amount)
    factor = float32(unbias)
    eps = float32(epsilon)
    pull = float32(0)
    mean_limit = float32(0)
    for i in range(size):
        limits[i] = plain / (math.sqrt(v[i] * factor) + eps) if v[i] > 0 else float32(amount / idle)
        pull += (w[i] / limits[i]) * (w[i] / limits[i])
        mean_limit += w[i] * w[i] * limits[i]
    length = float32(0)
    if pull > 1:  # By Jensen's inequality this start lies below the root, from where Newton's method climbs to it.
        whole = _length(weight, size)
        length = float32(max(whole - mean_limit / (whole * whole), 0.0))
        for _ in range(NEWTON_STEPS + 1):
            total, slope = float32(0), float32(0)
            for i in range(size):
                inverse = float32(1) / (length + limits[i])
                total += (w[i] * inverse) * (w[i] * inverse)
                slope += (w[i] * inverse) * (w[i] * inverse) * inverse
            length = float32(max(length + (math.sqrt(total) - 1) * total / slope, 0.0))
    for i in range(size):
        w[i] *= length / (length + limits[i])
