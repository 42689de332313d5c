"""Muon's step for one matrix: the momentum, whitened by the inverse root of its Gram matrix."""

import math

from numba import float32

from leanfit.kernels.compile import helper
from leanfit.kernels.memory import after, floats_at
from leanfit.kernels.product import LEFT_TRANSPOSED, PLAIN, RIGHT_TRANSPOSED, multiply, scratch_floats

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 5
TINY = 1e-30


def muon_scratch_floats(rows: int, columns: int) -> int:
    return 6 * (rows * columns + 16) + scratch_floats(max(rows, columns), max(min(rows, columns), 2)) * 2


@helper
def _sum_of_squares(address: int, size: int) -> float:
    values, total = floats_at(address), float32(0)
    for i in range(size):
        total += values[i] * values[i]
    return total


@helper
def _combine(target: int, x_factor: float, x: int, y_factor: float, y: int, size: int) -> None:
    out = floats_at(target)
    xs = floats_at(x)
    ys = floats_at(y)
    a = float32(x_factor)
    b = float32(y_factor)
    for i in range(size):
        out[i] = a * xs[i] + b * ys[i]


@helper
def _accumulate(target: int, factor: float, x_factor: float, x: int, size: int) -> None:
    """As `_combine`, in place: LLVM does not vectorise a loop whose two pointers turn out to be equal."""
    out, xs, a, b = floats_at(target), floats_at(x), float32(factor), float32(x_factor)
    for i in range(size):
        out[i] = a * out[i] + b * xs[i]


@helper
def _inverse_root(gram: int, root: int, side: int, scratch: int) -> None:
    """Newton-Schulz, on the Gram matrix alone. It stays in float32, since bf16 makes it blow up."""
    size, exact = side * side, side < 0
    rest = scratch
    factor = after(rest, size)
    spare = after(factor, size)
    scratch = after(spare, size)
    a, b, c = NEWTON_SCHULZ
    _combine(rest, 1.0, gram, 0.0, gram, size)
    for step in range(NEWTON_SCHULZ_STEPS):
        multiply(rest, rest, factor, side, side, side, PLAIN, exact, scratch)
        _accumulate(factor, c, b, rest, size)
        for i in range(side):
            floats_at(factor)[i * (side + 1)] += a
        if step:
            multiply(root, factor, spare, side, side, side, PLAIN, exact, scratch)
        _combine(root, 1.0, spare if step else factor, 0.0, gram, size)
        if step + 1 < NEWTON_SCHULZ_STEPS:
            multiply(factor, rest, spare, side, side, side, PLAIN, exact, scratch)
            multiply(spare, factor, rest, side, side, side, PLAIN, exact, scratch)


@helper
def muon_step(
    weight: int, gradient: int, momentum: int, gram: int, root: int, rows: int, columns: int,
    rate: float, beta: float, gram_share: float, bf16: bool, scratch: int,
) -> None:  # fmt: skip
    """Step a (rows, columns) matrix. With `gram_share` above zero, renew its Gram matrix and root first."""
    size, side, tall = rows * columns, min(rows, columns), rows >= columns
    ahead = scratch
    direction = after(ahead, size)
    scratch = after(direction, size)
    _accumulate(momentum, beta, 1.0, gradient, size)
    _combine(ahead, beta, momentum, 1.0, gradient, size)
    if gram_share > 0:
        form = LEFT_TRANSPOSED if tall else RIGHT_TRANSPOSED
        multiply(ahead, ahead, direction, side, max(rows, columns), side, form, bf16, scratch)
        share = gram_share / (_sum_of_squares(ahead, size) + TINY)
        _accumulate(gram, 1 - gram_share, share, direction, side * side)
        _inverse_root(gram, root, side, scratch)
    left, right = (ahead, root) if tall else (root, ahead)
    multiply(left, right, direction, rows, side, columns, PLAIN, bf16, scratch)
    _accumulate(weight, 1.0, -rate * math.sqrt(columns / (_sum_of_squares(direction, size) + TINY)), direction, size)
