"""A perceptron's whole forward and backward pass, one member at a time, in one core's cache."""

import math
from collections.abc import Sequence

import numpy as np
from numba import float32

from leanfit.kernels.compile import helper
from leanfit.kernels.masks import cutoff, is_kept
from leanfit.kernels.memory import after, claim, floats_at
from leanfit.kernels.product import LEFT_TRANSPOSED, PLAIN, RIGHT_TRANSPOSED, multiply, scratch_floats
from leanfit.kernels.team import team_kernel

CROSS_ENTROPY, SQUARED_ERROR, ABSOLUTE_ERROR = range(3)
# The columns of `layers`: addresses are those of member 0.
WEIGHT, BIAS, WEIGHT_GRADIENT, BIAS_GRADIENT, N_IN, N_OUT = range(6)


def perceptron_scratch_floats(rows: int, widths: Sequence[int]) -> int:
    stored = (rows + 16) * (2 * sum(widths) + 2 * max(widths[1:])) + widths[0] * widths[1] + 256
    return stored + 2 * scratch_floats(max(widths), max(rows, *widths[1:]))


@helper
def _drop(source: int, target: int, width: int, first_position: int, key: int, rate: float) -> None:
    x, out = floats_at(source), floats_at(target)
    if rate == 0:
        for j in range(width):
            out[j] = x[j]
    else:
        cut, kept = cutoff(rate), float32(1 / (1 - rate))
        for j in range(width):
            out[j] = x[j] * kept if is_kept(key, first_position + j, cut) else float32(0)


@helper
def _activate(
    units: int, slopes: int, bias: int, width: int, sharpness: float, first_position: int, key: int, rate: float
) -> None:
    """Add the bias, apply z·clip(½ + sharpness·z, 0, 1) and dropout in place, and keep the derivative."""
    h, slope, b = floats_at(units), floats_at(slopes), floats_at(bias)
    cut = cutoff(rate)
    kept = float32(1 / (1 - rate))
    sharp = float32(sharpness)
    zero = float32(0)
    one = float32(1)
    for j in range(width):
        z = h[j] + b[j]
        gate = float32(0.5) + sharp * z
        mask = kept if is_kept(key, first_position + j, cut) else zero
        h[j] = mask * z * (zero if gate < zero else one if gate > one else gate)
        slope[j] = mask * (zero if gate < zero else one if gate > one else gate + sharp * z)


@helper
def _exp(x: float) -> float:
    """For −20 to 0, as the 32nd power of a series. Unlike `math.exp`, it runs on vectors, which many classes need."""
    small, total = x * float32(1 / 32), float32(1)
    for order in range(7, 0, -1):
        total = float32(1) + total * small * float32(1 / order)
    for _ in range(5):
        total *= total
    return total


@helper
def _loss_and_gradient(outputs: int, targets: int, size: int, kind: int, weight: float) -> float:
    """One head's weighted loss on one row. Its outputs are replaced by the gradient; a missing label gives 0."""
    out, wanted, factor, loss = floats_at(outputs), floats_at(targets), float32(weight), float32(0)
    if wanted[0] != wanted[0] or weight == 0:
        for j in range(size):
            out[j] = 0
    elif kind == CROSS_ENTROPY:
        top, total = out[0], float32(0)
        for j in range(size):
            top = out[j] if out[j] > top else top
        for j in range(size):
            below = out[j] - top
            loss -= wanted[j] * below
            out[j] = float32(0) if below < -20 else _exp(below)  # Less would feed denormals to the products.
            total += out[j]
        for j in range(size):
            out[j] = factor * (out[j] / total - wanted[j])
        loss += math.log(total)
    else:
        for j in range(size):
            error = out[j] - wanted[j]
            slope = error + error if kind == SQUARED_ERROR else float32(np.sign(error))
            loss += error * error if kind == SQUARED_ERROR else abs(error)
            out[j] = factor * slope
    return factor * loss


@helper
def _scale_rows(source: int, target: int, scale: int, rows: int, width: int) -> None:
    for i in range(rows):
        row = floats_at(source + 4 * i * width)
        out = floats_at(target + 4 * i * width)
        factor = floats_at(scale)[i]
        for j in range(width):
            out[j] = factor * row[j]


@helper
def _unfold_scale(weight: int, gradient: int, scale: int, scale_gradient: int, rows: int, width: int) -> None:
    """Split the gradient of scale × weight into the two factors' gradients."""
    for i in range(rows):
        w, g = floats_at(weight + 4 * i * width), floats_at(gradient + 4 * i * width)
        factor, total = floats_at(scale)[i], float32(0)
        for j in range(width):
            total += w[j] * g[j]
            g[j] *= factor
        floats_at(scale_gradient)[i] = total


@helper
def _backward(
    layers: np.ndarray, member: int, inputs: np.ndarray, n_rows: int, inputs_first: bool, bf16: bool, scratch: int
) -> None:
    upstream = inputs[len(layers)]
    for depth in range(len(layers) - 1, -1, -1):
        n_in, n_out = layers[depth, N_IN], layers[depth, N_OUT]
        matrix, below = 4 * member * n_in * n_out, inputs[depth]
        bias_gradient = floats_at(layers[depth, BIAS_GRADIENT] + 4 * member * n_out)
        for j in range(n_out):
            bias_gradient[j] = 0
        for i in range(n_rows):
            row = floats_at(upstream + 4 * i * n_out)
            for j in range(n_out):
                bias_gradient[j] += row[j]
        gradient = layers[depth, WEIGHT_GRADIENT] + matrix
        left, right, m, n = (below, upstream, n_in, n_out) if inputs_first else (upstream, below, n_out, n_in)
        multiply(left, right, gradient, m, n_rows, n, LEFT_TRANSPOSED, bf16, scratch)
        if depth:  # The layer's input is no longer needed, so its gradient takes its place.
            form = RIGHT_TRANSPOSED if inputs_first else PLAIN
            multiply(upstream, layers[depth, WEIGHT] + matrix, below, n_rows, n_out, n_in, form, bf16, scratch)
            passed, slopes = floats_at(below), floats_at(after(below, n_rows * n_in))
            for j in range(n_rows * n_in):
                passed[j] *= slopes[j]
            upstream = below


@team_kernel
def run_members(
    scratch: int, thread: int, cursors: np.ndarray, x: np.ndarray, views: np.ndarray, row_weights: np.ndarray,
    layers: np.ndarray, scale: int, scale_gradient: int, sharpness: np.ndarray, keys: np.ndarray, rates: np.ndarray,
    targets: np.ndarray, heads: np.ndarray, head_weights: np.ndarray, bf16: bool, out: np.ndarray,
) -> None:  # fmt: skip
    """Run each member on those rows of `x[views[member]]` (rows, features) that it gives a weight.

    With no `targets`, write its outputs to `out` (members, rows, outputs). With them, write the gradients of
    its weighted sum of losses, and that sum to `out[member, 0, 0]`. `keys` and `rates` (layers, members)
    give the dropout on each layer's input. Each row of `heads` is a first output, a size and a kind of loss.
    With a `scale`, weights are stored (inputs, outputs); with 0 for its address, the other way round.
    """
    n_features, last = x.shape[2], len(layers) - 1
    rows, inputs = np.empty(x.shape[1], np.int64), np.empty(last + 2, np.int64)
    while True:
        member = claim(thread, cursors, len(views))
        if member < 0:
            break
        n_rows = 0
        for row in range(x.shape[1]):
            rows[n_rows] = row
            n_rows += row_weights[member, row] > 0

        inputs[0] = scratch
        for depth in range(last + 1):  # Each input is followed by its activation's slopes.
            size = n_rows * layers[depth, N_IN]
            inputs[depth + 1] = after(after(inputs[depth], size), size if depth else 0)
        folded = after(inputs[last + 1], n_rows * layers[last, N_OUT])
        spare = after(folded, n_features * layers[0, N_OUT])

        batch = np.int64(x.ctypes.data) + 4 * views[member] * x.shape[1] * n_features
        for i in range(n_rows):
            start = rows[i] * n_features
            _drop(batch + 4 * start, scratch + 4 * i * n_features, n_features, start, keys[0, member], rates[0, member])
        first = 4 * member * n_features * layers[0, N_OUT]
        own_scale = scale + 4 * member * n_features
        if scale:
            _scale_rows(layers[0, WEIGHT] + first, folded, own_scale, n_features, layers[0, N_OUT])

        for depth in range(last + 1):
            n_in, n_out, units = layers[depth, N_IN], layers[depth, N_OUT], inputs[depth + 1]
            weight = layers[depth, WEIGHT] + 4 * member * n_in * n_out if depth or not scale else folded
            multiply(
                inputs[depth], weight, units, n_rows, n_in, n_out, PLAIN if scale else RIGHT_TRANSPOSED, bf16, spare
            )
            if depth < last:
                bias, slopes = layers[depth, BIAS] + 4 * member * n_out, after(units, n_rows * n_out)
                key, rate, sharp = keys[depth + 1, member], rates[depth + 1, member], sharpness[member]
                for i in range(n_rows):
                    at = 4 * i * n_out
                    _activate(units + at, slopes + at, bias, n_out, sharp, rows[i] * n_out, key, rate)

        n_out, total = layers[last, N_OUT], 0.0
        last_bias = floats_at(layers[last, BIAS] + 4 * member * n_out)
        for i in range(n_rows):
            row, at = rows[i], inputs[last + 1] + 4 * i * n_out
            for j in range(n_out):
                floats_at(at)[j] += last_bias[j]
            if len(targets):
                wanted = np.int64(targets.ctypes.data) + 4 * row * n_out
                for head in range(len(heads)):
                    start = 4 * heads[head, 0]
                    weight_here = row_weights[member, row] * head_weights[member, head]
                    total += _loss_and_gradient(at + start, wanted + start, heads[head, 1], heads[head, 2], weight_here)
            else:
                for j in range(n_out):
                    out[member, row, j] = floats_at(at)[j]
        if len(targets):
            out[member, 0, 0] = total
            _backward(layers, member, inputs, n_rows, scale != 0, bf16, spare)
        if len(targets) and scale:
            _unfold_scale(
                layers[0, WEIGHT] + first, layers[0, WEIGHT_GRADIENT] + first, own_scale,
                scale_gradient + 4 * member * n_features, n_features, layers[0, N_OUT],
            )  # fmt: skip
