"""Applying a matrix to each picture of a batch: by a kernel on the CPU, and in plain PyTorch anywhere else."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from leanfit.errors import DataError
from leanfit.hardware import spread
from leanfit.kernels.pictures import recolour_pictures, warp_pictures, warp_scratch_floats

_WORTH_A_THREAD = 20_000  # Values.


def check_pictures(x: Tensor, method: str) -> None:
    if x.ndim != 4 or not (x.is_floating_point() or x.dtype is torch.uint8):
        raise DataError(
            f"{method} needs uint8 or float pictures as (rows, channels, height, width); "
            f"got {x.dtype} of shape {tuple(x.shape)}."
        )
    if x.shape[3] in (1, 3) and x.shape[1] > 4 and x.shape[2] > 4:
        raise DataError(f"{method} needs channels before height, but got {tuple(x.shape)}. Use x.permute(0, 3, 1, 2).")


def _suits_a_kernel(x: Tensor) -> bool:
    return (
        x.is_cpu
        and x.dtype in (torch.uint8, torch.float32)
        and not x.requires_grad
        and x.numel() >= 8
        and min(x.shape[2:]) > 1
    )


def _by_kernel(kernel: Any, x: Tensor, matrices: np.ndarray, *shape: int) -> Tensor:
    interleaved = x.shape[1] == 3 and x.dtype is torch.uint8 and x.is_contiguous(memory_format=torch.channels_last)
    source = np.ascontiguousarray(x.permute(0, 2, 3, 1) if interleaved else x)
    target = np.empty_like(source)
    spread(
        kernel, source.reshape(len(x), -1), target.reshape(len(x), -1), np.ascontiguousarray(matrices, np.float32),
        *shape, interleaved, tasks=1 + source.size // _WORTH_A_THREAD, scratch_floats=warp_scratch_floats(x.shape[3]),
    )  # fmt: skip
    return torch.from_numpy(target).permute(0, 3, 1, 2) if interleaved else torch.from_numpy(target)


def _stored(values: Tensor, like: Tensor) -> Tensor:
    return (values.round().clamp(0, 255) if like.dtype is torch.uint8 else values).to(like.dtype)


def warp(x: Tensor, matrices: np.ndarray, *, fused: bool = True) -> Tensor:
    """Move each picture. Beyond its edges, a picture goes on as its edge pixels.

    Args:
        x: (rows, channels, height, width). Whole numbers other than uint8 are labels, and are never blended.
        matrices: (rows, 3, 3), each from a place in the new picture to the place to read in the old one.
            Places are (x, y, 1), in pixels from the centre.
    """
    height, width = x.shape[2:]
    if fused and _suits_a_kernel(x):
        from_centre = np.array([[1, 0, (width - 1) / 2], [0, 1, (height - 1) / 2], [0, 0, 1]])
        return _by_kernel(warp_pictures, x, from_centre @ matrices @ np.linalg.inv(from_centre), *x.shape[1:])
    halves = np.array([width / 2, height / 2, 1])
    values = x.to(torch.promote_types(x.dtype, torch.float32))
    theta = torch.from_numpy((matrices * halves / halves[:, None])[:, :2]).to(values)
    grid = functional.affine_grid(theta, list(x.shape), align_corners=False)
    mode = "bilinear" if x.is_floating_point() or x.dtype is torch.uint8 else "nearest"
    return _stored(functional.grid_sample(values, grid, mode, "border", align_corners=False), x)


def recolour(x: Tensor, matrices: np.ndarray, *, fused: bool = True) -> Tensor:
    """Each pixel becomes `matrices[row] @ (*its channels, the picture's mean)`."""
    if fused and _suits_a_kernel(x) and x.shape[1] == 3:
        return _by_kernel(recolour_pictures, x, matrices)
    values = x.to(torch.promote_types(x.dtype, torch.float32))
    own = torch.from_numpy(matrices).to(values)
    offsets = own[..., -1, None, None] * values.mean((1, 2, 3), keepdim=True)
    return _stored(torch.einsum("noc,nchw->nohw", own[..., :-1], values) + offsets, x)
