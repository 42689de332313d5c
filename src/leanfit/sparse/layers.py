"""Layers for inference. Each can run in several ways, and takes the one that was fastest when it was timed."""

import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from leanfit.kernels.sparse_layer import GELU, LEAKY_RELU
from leanfit.sparse.chain import Chain
from leanfit.sparse.matrix import SparseMatrix

MUST_GAIN = 0.9  # Timings are noisy, so a tie goes to PyTorch's own layer.


def seconds(contenders: Mapping[Any, Callable[[], Any]], rounds: int = 3) -> dict[Any, float]:
    """Each one's best time for a call, over rounds in which they take turns."""
    best = dict.fromkeys(contenders, np.inf)
    for _ in range(rounds):
        for name, function in contenders.items():
            started, calls = time.perf_counter(), 0
            while calls < 2 or time.perf_counter() - started < 1e-3:
                before = time.perf_counter()
                function()
                best[name], calls = min(best[name], time.perf_counter() - before), calls + 1
    return best


def activated(y: Tensor, matrix: SparseMatrix) -> Tensor:
    if matrix.activation == LEAKY_RELU:
        return functional.leaky_relu_(y, float(matrix.bias[-1])) if matrix.bias[-1] else y.relu_()
    return functional.gelu(y) if matrix.activation == GELU else y


def to_int8(rows: Tensor) -> tuple[Tensor, Tensor]:
    scale = rows.abs().amax(1, keepdim=True).clamp_min(1e-30) / 127
    return (rows / scale).round_().to(torch.int8), scale


class FastLayer(nn.Module):
    """It stands for the model's layers of these `names`. Dense weights are made only for ways that are used."""

    def __init__(self, names: Sequence[str], matrices: Sequence[SparseMatrix]) -> None:
        super().__init__()
        self.names, self.chain, self.training = list(names), Chain(matrices), False
        self._dense: dict[torch.dtype, list[tuple[Tensor, ...]]] = {}

    def dense(self, dtype: torch.dtype) -> list[tuple[Tensor, ...]]:
        if dtype not in self._dense:
            pairs = [(torch.from_numpy(own.dense()), torch.from_numpy(own.bias[:-1])) for own in self.chain.matrices]
            self._dense[dtype] = [
                (*to_int8(w), b) if dtype is torch.int8 else (w.to(dtype), b.to(dtype)) for w, b in pairs
            ]
        return self._dense[dtype]

    @abstractmethod
    def way_for(self, x: Tensor) -> str:
        """The name of the way that this input takes."""

    @abstractmethod
    def choose(self, inputs: tuple[Tensor, ...], rough: bool, timings: dict[Any, Any]) -> None:
        """Time the ways. `rough` allows those in low precision; `timings` is shared by layers that are alike."""

    def _likeness(self, x: Tensor) -> tuple[Any, ...]:
        sizes = [
            (own.n_in, own.n_out, own.in_blocks, round(8 * np.log(own.nonzeros + 1))) for own in self.chain.matrices
        ]
        return type(self), x.dtype, x.shape, *sizes

    def extra_repr(self) -> str:
        return ", ".join(self.names)
