"""Everything that one step does to the weights, a cache-sized piece at a time.

A step is a short list of instructions for each parameter. A task runs one parameter's instructions on one
piece of one member, so that decay, the optimiser, the threshold and the average read it from memory once.
"""

import math

import numpy as np
from numba import float32

from leanfit.kernels.compile import helper
from leanfit.kernels.memory import claim, floats_at
from leanfit.kernels.muon import muon_step
from leanfit.kernels.team import team_kernel
from leanfit.kernels.units import resize_unit, threshold_unit

SHRINK, ADAM, MUON, THRESHOLD, ADAPTIVE_THRESHOLD, AVERAGE, MASK = range(7)
GROUP_THRESHOLD, ADAPTIVE_GROUP_THRESHOLD, MAX_NORM = range(7, 10)

# An instruction is a row of each of three tables: the operation, the weight's address and those of the tensors
# that it needs; the numbers that it needs; and its amount for each member.
N_TENSORS, N_NUMBERS = 6, 5


@helper
def _shrink(weight: int, size: int, amount: float) -> None:
    w, factor = floats_at(weight), float32(1 - amount)
    for i in range(size):
        w[i] *= factor


@helper
def _adam(
    weight: int, gradient: int, first: int, second: int, size: int,
    rate: float, beta1: float, beta2: float, epsilon: float, step: float,
) -> None:  # fmt: skip
    w, g, m, v = floats_at(weight), floats_at(gradient), floats_at(first), floats_at(second)
    share1, share2, eps = float32(1 - beta1), float32(1 - beta2), float32(epsilon)
    size1, unbias2 = float32(rate / (1 - beta1**step)), float32(1 / (1 - beta2**step))
    for i in range(size):
        mean, square = m[i] + share1 * (g[i] - m[i]), v[i] + share2 * (g[i] * g[i] - v[i])
        m[i], v[i] = mean, square
        w[i] -= size1 * mean / (math.sqrt(square * unbias2) + eps)


@helper
def _soft(value: float, limit: float) -> float:
    return value - (limit if value > limit else -limit if value < -limit else value)


@helper
def _threshold(weight: int, size: int, amount: float) -> None:
    w, limit = floats_at(weight), float32(amount)
    for i in range(size):
        w[i] = _soft(w[i], limit)


@helper
def _adaptive_threshold(
    weight: int, second: int, size: int, amount: float, unbias: float, epsilon: float, idle: float
) -> None:
    w, v = floats_at(weight), floats_at(second)
    limit, factor, eps = float32(amount), float32(unbias), float32(epsilon)
    for i in range(size):
        w[i] = _soft(w[i], limit / (math.sqrt(v[i] * factor) + eps) if v[i] > 0 else float32(amount / idle))


@helper
def _mask(weight: int, mask: int, size: int) -> None:
    w, kept = floats_at(weight), floats_at(mask)
    for i in range(size):
        w[i] *= kept[i]


@helper
def _average(weight: int, average: int, size: int, share: float) -> None:
    w, mean, new, old = floats_at(weight), floats_at(average), float32(share), float32(1 - share)
    for i in range(size):
        mean[i] = old * mean[i] + new * w[i]


@team_kernel
def run_update(
    scratch: int, thread: int, cursors: np.ndarray, tasks: np.ndarray, instructions: np.ndarray, numbers: np.ndarray,
    amounts: np.ndarray,
) -> None:  # fmt: skip
    """Run `tasks`, whose rows are: first instruction, end instruction, member, offset, size."""
    while True:
        task = claim(thread, cursors, len(tasks))
        if task < 0:
            break
        member, offset, size = tasks[task, 2], 4 * tasks[task, 3], tasks[task, 4]
        for i in range(tasks[task, 0], tasks[task, 1]):
            operation, at, n = instructions[i, 0], instructions[i, 2:], numbers[i]
            weight, amount = instructions[i, 1] + offset, amounts[i, member]
            if operation == ADAM:
                _adam(weight, at[0] + offset, at[1] + offset, at[2] + offset, size, amount, n[0], n[1], n[2], n[3])
            elif operation == MUON:
                rows, columns = int(n[0]), int(n[1])
                square = 4 * member * min(rows, columns) ** 2
                gradient = at[0] + offset
                momentum = at[1] + offset
                gram = at[2] + square
                root = at[3] + square
                muon_step(weight, gradient, momentum, gram, root, rows, columns, amount, n[2], n[3], n[4] > 0, scratch)
            elif amount == 0:
                continue
            elif operation >= GROUP_THRESHOLD:
                length = int(n[0])
                for unit in range(0, 4 * size, 4 * length):
                    if operation == ADAPTIVE_GROUP_THRESHOLD:
                        threshold_unit(weight + unit, at[0] + offset + unit, length, amount, n[1], n[2], n[3], scratch)
                    elif operation == GROUP_THRESHOLD:
                        resize_unit(weight + unit, length, amount, math.inf)
                    else:
                        resize_unit(weight + unit, length, 0.0, amount)
            elif operation == SHRINK:
                _shrink(weight, size, amount)
            elif operation == THRESHOLD:
                _threshold(weight, size, amount)
            elif operation == ADAPTIVE_THRESHOLD:
                _adaptive_threshold(weight, at[0] + offset, size, amount, n[0], n[1], n[2])
            elif operation == MASK:
                _mask(weight, at[0] + offset, size)
            else:
                _average(weight, at[0] + offset, size, amount)
