"""2 × 2 max pooling, through `kernels.pooling` where that applies."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from leanfit.hardware import spread
from leanfit.kernels.pooling import CHANNELS, pool_pictures

_BITS = {torch.bfloat16: torch.int16, torch.float32: torch.int32}
_WORTH_A_THREAD = 100_000  # Values.


def _run(whole: Tensor, pooled: Tensor, chosen: Tensor, backward: bool) -> None:
    bits = (own.detach().view(_BITS[own.dtype]).numpy() for own in (whole, pooled))
    spread(pool_pictures, *bits, chosen.numpy(), backward, tasks=1 + whole.numel() // _WORTH_A_THREAD)


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        whole = x.permute(0, 2, 3, 1).contiguous()
        n, height, width, channels = context.shape = whole.shape
        pooled = whole.new_empty(n, (height + 1) // 2, (width + 1) // 2, channels)
        context.chosen = torch.empty_like(pooled, dtype=torch.uint8)
        _run(whole, pooled, context.chosen, backward=False)
        return pooled.permute(0, 3, 1, 2)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Tensor:
        whole = gradient.new_empty(context.shape)
        _run(whole, gradient.permute(0, 2, 3, 1).contiguous(), context.chosen, backward=True)
        return whole.permute(0, 3, 1, 2)


class Pool(nn.Module):
    """`nn.MaxPool2d(2, ceil_mode=True)`."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.dtype in _BITS and x.shape[1] % CHANNELS == 0:
            return _Pool.apply(x)
        return functional.max_pool2d(x, 2, ceil_mode=True)
