"""Layers for inference. Each can run in several ways, and takes the one that was fastest when it was timed."""

import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from leanfit.hardware import spread, use_bf16
from leanfit.kernels.sparse_images import SCATTERED, run_convolution, run_max_pool
from leanfit.kernels.sparse_layer import GELU, LEAKY_RELU
from leanfit.kernels.sparse_tiles import TILE
from leanfit.sparse.chain import WORTH_A_THREAD, Chain
from leanfit.sparse.matrix import SparseMatrix

_MUST_GAIN = 0.9  # Timings are noisy, so a tie goes to PyTorch's own layer.
_TIMED_ROWS = (1, 4, 16, TILE, TILE + 1, 4 * TILE)
_MOST_SINGLE_ROWS = 16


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


def _activated(y: Tensor, matrix: SparseMatrix) -> Tensor:
    if matrix.activation == LEAKY_RELU:
        return functional.leaky_relu_(y, float(matrix.bias[-1])) if matrix.bias[-1] else y.relu_()
    return functional.gelu(y) if matrix.activation == GELU else y


def _to_int8(rows: Tensor) -> tuple[Tensor, Tensor]:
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
                (*_to_int8(w), b) if dtype is torch.int8 else (w.to(dtype), b.to(dtype)) for w, b in pairs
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
            x = _activated(functional.linear(x, weight, bias), matrix)
        return x

    def _run_int8(self, x: Tensor) -> Tensor:
        for matrix, (weight, weight_scale, bias) in zip(self.chain.matrices, self.dense(torch.int8), strict=True):
            rows, scale = _to_int8(x.float())
            x = _activated(torch.addcmul(bias, torch._int_mm(rows, weight.T) * scale, weight_scale.T), matrix)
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
            times.append([own.get(way, 1e9) * (_MUST_GAIN if way == "dense" else 1) for way in ways])
        between = [np.interp(np.arange(sizes[-1] + 1), sizes, own) for own in np.transpose(times)]
        return [ways[best] for best in np.argmin(between, axis=0)]


@lru_cache(maxsize=64)
def _pixels_read(height: int, width: int, *geometry: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, tuple[int, int]]:
    """What `run_convolution` needs for one size of picture, and the size of its output."""
    numbers = torch.arange(1, height * width + 1, dtype=torch.float64).view(1, 1, height, width)
    read = functional.unfold(numbers, *geometry)[0].numpy().astype(np.int32) - 1
    padded = np.pad(read, [(0, 0), (0, -read.shape[1] % TILE)], constant_values=-1)
    sources = np.ascontiguousarray(padded.reshape(len(read), -1, TILE).transpose(1, 0, 2))
    moved = np.ma.masked_array(sources - np.arange(TILE), sources < 0)
    shifts = np.where((moved.min(2) == moved.max(2)).filled(True), moved.min(2).filled(0), SCATTERED).astype(np.int64)
    out_height = (height + 2 * geometry[2][0] - geometry[1][0] * (geometry[0][0] - 1) - 1) // geometry[3][0] + 1
    return sources, shifts, (out_height, read.shape[1] // out_height)


class FastConv2d(FastLayer):
    """A convolution, with the BatchNorm, the residual sum and the activation that follow it."""

    def __init__(self, name: str, matrix: SparseMatrix, like: Any) -> None:
        super().__init__([name], [matrix])
        self.in_channels, self.out_channels, self._way = like.in_channels, like.out_channels, "dense"
        self.kernel_size, self.dilation, self.padding, self.stride = (
            like.kernel_size,
            like.dilation,
            like.padding,
            like.stride,
        )

    @property
    def weight(self) -> Tensor:
        return self.dense(torch.float32)[0][0].view(self.out_channels, -1, *self.kernel_size)

    def way_for(self, x: Tensor) -> str:
        return self._way

    def forward(self, x: Tensor, residual: Any = None, way: str | None = None) -> Tensor:
        way, matrix = way or self._way, self.chain.matrices[0]
        if (
            way == "sparse tiles"
            and x.ndim == 4
            and x.shape[1] == self.in_channels
            and x.is_cpu
            and x.is_floating_point()
        ):
            sources, shifts, size = _pixels_read(
                *x.shape[2:], self.kernel_size, self.dilation, self.padding, self.stride
            )
            out = torch.empty(len(x), self.out_channels, *size, dtype=torch.float32)
            if residual is None or (isinstance(residual, Tensor) and residual.shape == out.shape and residual.is_cpu):
                pixels, extra = x.float().contiguous(), None if residual is None else residual.float().contiguous()
                n_tiles = len(x) * len(sources)
                spread(
                    run_convolution, self.chain.layers[0], sources, shifts, pixels.data_ptr(), len(x),
                    x.shape[2] * x.shape[3], 0 if extra is None else extra.data_ptr(), out.data_ptr(),
                    size[0] * size[1],
                    tasks=min(n_tiles, 1 + n_tiles * self.chain.work_a_tile // WORTH_A_THREAD),
                    scratch_floats=TILE * (matrix.stretch + matrix.n_out + 1),
                )  # fmt: skip
                return out.to(x.dtype)
        dtype = torch.bfloat16 if way == "dense bf16" else x.dtype
        (weight, bias), shape = self.dense(dtype)[0], (self.out_channels, -1, *self.kernel_size)
        y = functional.conv2d(x.to(dtype), weight.view(shape), bias, self.stride, self.padding, self.dilation).to(
            x.dtype
        )
        return _activated(y if residual is None else y + residual, matrix)

    def choose(self, inputs: tuple[Tensor, ...], rough: bool, timings: dict[Any, Any]) -> None:
        x, residual = inputs[0], inputs[1] if len(inputs) > 1 else None
        if (likeness := (*self._likeness(x), self.stride)) not in timings:
            ways = ["dense", "sparse tiles", *["dense bf16"] * (rough and use_bf16("auto", x.device))]
            times = seconds({way: partial(self.forward, x, residual, way) for way in ways}, rounds=2)
            timings[likeness] = min(ways, key=lambda way: times[way] * (_MUST_GAIN if way == "dense" else 1))
        self._way, self._dense = timings[likeness], {}


class FastMaxPool2d(nn.Module):
    """PyTorch pools channel-first pictures so slowly that it would take longer than the sparse convolutions."""

    def __init__(self, size: int, padding: int) -> None:
        super().__init__()
        self.size, self.padding = size, padding

    def forward(self, x: Tensor) -> Tensor:
        size = [(side + 2 * self.padding - self.size) // 2 + 1 for side in x.shape[-2:]]
        if (
            x.dtype is not torch.float32
            or x.ndim != 4
            or not (x.is_cpu and x.is_contiguous() and x.numel())
            or min(size) < 1
        ):
            return functional.max_pool2d(x, self.size, 2, self.padding)
        out = torch.empty(*x.shape[:2], *size, dtype=x.dtype)
        planes, pooled = (own.detach().flatten(0, 1).numpy() for own in (x, out))
        threads = 1 + 30 * x.numel() // WORTH_A_THREAD
        spread(run_max_pool, planes, self.size, self.padding, pooled, tasks=threads, scratch_floats=x.shape[3] + 8)
        return out
