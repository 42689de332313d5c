"""Linear layers for inference."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from leanfit.hardware import use_bf16
from leanfit.kernels.sparse_tiles import TILE
from leanfit.sparse.layers import MUST_GAIN, FastLayer, activated, seconds, to_int8
from leanfit.sparse.matrix import SparseMatrix

_TIMED_ROWS = (1, 3, 8, 16, 33, TILE, 4 * TILE)
_MOST_SINGLE_ROWS = 16


class FastLinear(FastLayer):
    """Linear layers in a row, with their activations."""

    def __init__(self, names: Sequence[str], matrices: Sequence[SparseMatrix]) -> None:
        super().__init__(names, matrices)
        self.in_features, self.out_features = self.chain.n_in, self.chain.n_out
        self._ways = ["dense"]  # By the number of rows; the last is for all larger numbers too.

    @property
    def weight(self) -> Tensor:
        """For parents that read their child's weight."""
        return self.dense(torch.float32)[0][0]

    @property
    def bias(self) -> Tensor:
        return self.dense(torch.float32)[0][1]

    def _way(self, n_rows: int) -> str:
        return self._ways[n_rows if n_rows < len(self._ways) else -1]

    def way_for(self, x: Tensor) -> str:
        return self._way(x.numel() // self.in_features)

    def forward(self, x: Tensor, way: str | None = None) -> Tensor:
        dtype = x.dtype
        # Whatever the kernels cannot read goes to PyTorch, which also has the right error for a wrong shape.
        if x.is_nested or not x.is_cpu or x.layout is not torch.strided or x.shape[-1] != self.in_features:
            return self._run_dense(x, dtype)
        n_rows = x.numel() // self.in_features
        way = way or self._way(n_rows)
        if way == "sparse rows" and dtype is torch.float32:
            x, out = x.contiguous(), torch.empty(*x.shape[:-1], self.out_features, dtype=dtype)
            self.chain.rows(x.data_ptr(), n_rows, out.data_ptr())
            return out
        if way == "sparse tiles" and dtype in (torch.float32, torch.bfloat16):
            x, out = x.contiguous(), torch.empty(*x.shape[:-1], self.out_features, dtype=dtype)
            self.chain.tiles(x.data_ptr(), n_rows, dtype is torch.bfloat16, out.data_ptr())
            return out
        if way == "dense int8":
            return self._run_int8(x.reshape(n_rows, self.in_features)).view(*x.shape[:-1], self.out_features).to(dtype)
        return (
            self._run_dense(x.bfloat16(), torch.bfloat16).to(dtype)
            if way == "dense bf16"
            else self._run_dense(x, dtype)
        )

    def _run_dense(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        for matrix, (weight, bias) in zip(
            self.chain.matrices, self.dense(dtype if x.is_floating_point() else torch.float32), strict=True
        ):
            x = activated(functional.linear(x, weight, bias), matrix)
        return x

    def _run_int8(self, x: Tensor) -> Tensor:
        for matrix, (weight, weight_scale, bias) in zip(self.chain.matrices, self.dense(torch.int8), strict=True):
            rows, scale = to_int8(x.float())
            x = activated(torch.addcmul(bias, torch._int_mm(rows, weight.T) * scale, weight_scale.T), matrix)
        return x

    def choose(self, inputs: tuple[Tensor, ...], rough: bool, timings: dict[Any, Any]) -> None:
        x = inputs[0]
        if x.is_nested or not x.numel():
            return
        if (likeness := self._likeness(x)) not in timings:
            timings[likeness] = self._fastest_ways(x.reshape(-1, self.in_features), rough)
        self._ways, self._dense = timings[likeness], {}

    def _fastest_ways(self, x: Tensor, rough: bool) -> list[str]:
        ways = ["dense", "sparse tiles", *["sparse rows"] * (x.dtype is torch.float32)]
        if rough:
            ways += ["dense int8", *["dense bf16"] * (x.dtype is torch.float32 and use_bf16("auto", x.device))]
        sizes, times = sorted({*_TIMED_ROWS, min(len(x), 16 * TILE)}), []
        for size in sizes:
            rows = x[torch.arange(size) % len(x)]
            tried = [way for way in ways if way != "sparse rows" or size <= _MOST_SINGLE_ROWS]
            own = seconds({way: partial(self.forward, rows, way) for way in tried}, rounds=2)
            times.append([own.get(way, 1e9) * (MUST_GAIN if way == "dense" else 1) for way in ways])
        between = [np.interp(np.arange(sizes[-1] + 1), sizes, own) for own in np.transpose(times)]
        return [ways[best] for best in np.argmin(between, axis=0)]
