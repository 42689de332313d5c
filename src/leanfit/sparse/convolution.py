"""Convolutions and pooling for inference."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from leanfit.hardware import spread, use_bf16
from leanfit.kernels.sparse_images import SCATTERED, run_convolution, run_max_pool
from leanfit.kernels.sparse_tiles import TILE
from leanfit.sparse.chain import WORTH_A_THREAD
from leanfit.sparse.layers import MUST_GAIN, FastLayer, activated, seconds
from leanfit.sparse.matrix import SparseMatrix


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
        self.kernel_size = like.kernel_size
        self.dilation = like.dilation
        self.padding = like.padding
        self.stride = like.stride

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
                pixels = x.float().contiguous()
                extra = None if residual is None else residual.float().contiguous()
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
        return activated(y if residual is None else y + residual, matrix)

    def choose(self, inputs: tuple[Tensor, ...], rough: bool, timings: dict[Any, Any]) -> None:
        x, residual = inputs[0], inputs[1] if len(inputs) > 1 else None
        if (likeness := (*self._likeness(x), self.stride)) not in timings:
            ways = ["dense", "sparse tiles", *["dense bf16"] * (rough and use_bf16("auto", x.device))]
            times = seconds({way: partial(self.forward, x, residual, way) for way in ways}, rounds=2)
            timings[likeness] = min(ways, key=lambda way: times[way] * (MUST_GAIN if way == "dense" else 1))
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
