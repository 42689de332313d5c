"""A layer's weights without their zeros, laid out for the kernels."""

from typing import Any

import numpy as np
import torch

from leanfit.kernels.compile import LANES
from leanfit.kernels.sparse_layer import IDENTITY
from leanfit.kernels.sparse_rows import pack_lanes
from leanfit.kernels.sparse_tiles import GROUP, ROW_BYTES

MAX_OUTPUTS = 2**16
_L1_BYTES = 40 * 1024
_STEPS_WORTH_A_VISIT = 10  # Each stretch loads and stores its outputs' sums again.
_BLOCK_STEP_COST = 0.7  # A step of a block reads one input, where a step of single weights reads four.


def _grouped(weights: np.ndarray, in_blocks: bool, n_out: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """One stretch of inputs: each group's number of steps and its outputs; each step's inputs and weights.

    Groups come longest first. Then outputs of one length share a group, and the CPU foresees where each ends.
    """
    kept = weights != 0
    if in_blocks:
        kept = kept.reshape(-1, GROUP, kept.shape[1]).any(1)
    order = np.argsort(-kept.sum(1), kind="stable")
    lengths = kept.sum(1)[order]
    line, column = np.nonzero(kept[order])
    step = np.arange(len(line)) - (lengths.cumsum() - lengths)[line]
    if in_blocks:
        steps, outputs = lengths, GROUP * order[:, None] + np.arange(GROUP)
        inputs, values = column[:, None], weights[outputs[line], column[:, None]]
    else:
        steps, outputs = lengths[::GROUP], order.reshape(-1, GROUP)
        inputs, values = np.zeros((steps.sum(), GROUP), int), np.zeros((steps.sum(), GROUP), np.float32)
        place = (steps.cumsum() - steps)[line // GROUP] + step, line % GROUP
        inputs[place], values[place] = column, weights[order[line], column]
    return steps[steps > 0], np.minimum(outputs[steps > 0], n_out), inputs, values


def _aligned_zeros(n_vectors: int) -> np.ndarray:
    return torch.zeros(n_vectors, LANES, dtype=torch.float32).numpy()  # NumPy does not align to a cache line.


class SparseMatrix:
    """activation(weight · x + bias), for a `weight` of (outputs, inputs).

    The weights are held in groups of outputs for tiles, and by column and in lanes for single rows.
    """

    def __init__(
        self, weight: np.ndarray, bias: np.ndarray | None, activation: int = IDENTITY, number: float = 0.0
    ) -> None:
        self.n_out, self.n_in = weight.shape
        self.activation, self.nonzeros = activation, int(np.count_nonzero(weight))
        self.bias = np.append(np.zeros(self.n_out) if bias is None else bias, number).astype(np.float32)
        self._pack_groups(np.pad(weight.astype(np.float32), [(0, -self.n_out % GROUP), (0, 0)]))
        # Denser than this, whole columns are faster than lanes.
        self._pack_lanes(weight * (self.nonzeros < 0.45 * weight.size))
        kept = np.ascontiguousarray(weight.T != 0)
        kept |= kept.mean() > 0.2  # Vectors get through a whole column sooner than scalars through a fifth.
        self.column_starts = np.append(0, kept.sum(1).cumsum()).astype(np.int32)
        self.column_rows = np.nonzero(kept)[1].astype(np.uint16)
        self.column_values = weight.T[kept].astype(np.float32)

    def _pack_lanes(self, weight: np.ndarray) -> None:
        padded = np.pad(weight.astype(np.float32), [(0, -self.n_out % LANES), (0, 0)])
        rows, columns = np.nonzero(padded)
        csr = np.searchsorted(rows, np.arange(len(padded) + 1)), np.ascontiguousarray(columns), padded[rows, columns]
        self.lane_starts, n_steps = np.zeros(len(padded) // LANES + 1, np.int32), 0
        for _ in ("count", "fill"):
            self.lanes = np.zeros(n_steps, np.int32), np.zeros((n_steps, LANES), np.uint8), _aligned_zeros(n_steps)
            pack_lanes(*csr, self.lane_starts, *self.lanes)
            n_steps = int(self.lane_starts[-1])

    def _pack_groups(self, weight: np.ndarray) -> None:
        n_blocks = int((weight != 0).reshape(-1, GROUP, self.n_in).any(1).sum())
        self.in_blocks = _BLOCK_STEP_COST * n_blocks <= self.nonzeros / GROUP
        density = max(self.nonzeros, 1) / weight.size
        longest = max(_L1_BYTES // ROW_BYTES * (GROUP if self.in_blocks else 1), _STEPS_WORTH_A_VISIT / density)
        self.stretch = -(-self.n_in // max(round(self.n_in / longest), 1))
        stretches = [
            _grouped(weight[:, first : first + self.stretch], self.in_blocks, self.n_out)
            for first in range(0, self.n_in, self.stretch)
        ]
        steps, outputs, inputs, self.values = map(np.concatenate, zip(*stretches, strict=True))
        self.group_starts = np.cumsum([0, *(len(own[0]) for own in stretches)]).astype(np.int32)
        self.groups = np.ascontiguousarray(np.c_[steps.cumsum() - steps, steps, ROW_BYTES * outputs], np.int32)
        self.offsets = np.ascontiguousarray(ROW_BYTES * inputs, np.int32)
        self.values = np.ascontiguousarray(self.values)

    def _arrays(self) -> tuple[np.ndarray, ...]:
        tiles = self.group_starts, self.groups, self.offsets, self.values
        return (
            self.bias,
            *tiles,
            self.column_starts,
            self.column_rows,
            self.column_values,
            self.lane_starts,
            *self.lanes,
        )

    def record(self) -> list[int]:
        """The row that `kernels.sparse_layer` describes. It holds addresses, so it is good while this object lives."""
        sizes = [self.n_in, self.n_out, self.activation, self.stretch, self.in_blocks]
        return sizes + [array.ctypes.data for array in self._arrays()]

    @property
    def multiplications(self) -> int:
        """What a tile does for each sample: the nonzero weights, and the zeros that pad groups."""
        return int(self.values.size)

    def dense(self) -> np.ndarray:
        weight = np.zeros((self.n_out, self.n_in), np.float32)
        weight[self.column_rows, np.repeat(np.arange(self.n_in), np.diff(self.column_starts))] = self.column_values
        return weight

    def __reduce__(self) -> tuple[Any, ...]:
        """The layout depends on the CPU, so a copy is packed anew."""
        weight = self.dense()
        positions = np.flatnonzero(weight)
        return _from_nonzeros, (weight.shape, positions, weight.ravel()[positions], self.bias, self.activation)


def _from_nonzeros(
    shape: tuple[int, int], positions: np.ndarray, values: np.ndarray, bias: np.ndarray, activation: int
) -> SparseMatrix:
    weight = np.zeros(shape, np.float32)
    weight.ravel()[positions] = values
    return SparseMatrix(weight, bias[:-1], activation, bias[-1])
