"""The small convolutional network: as it trains, and folded into plain layers for saving and predicting."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from leanfit.networks.pooling import Pool

#: Each convolution's channels, and whether pooling follows it.
LAYERS = ((32, True), (64, True), (128, True), (128, False))
_MOST_AREA = 40 * 40  # Larger pictures first go through strided convolutions, which keep a step quick.


class Standardise(nn.Module):
    """From values of 0 to 255, of any type and layout, to channels-last floats around zero."""

    def __init__(self, centre: float, spread: float) -> None:
        super().__init__()
        self.centre, self.spread = centre, spread

    def forward(self, x: Tensor) -> Tensor:
        # With one channel, only a new tensor's strides tell the convolutions which layout is meant.
        floats = torch.empty(x.shape, device=x.device, memory_format=torch.channels_last)
        return floats.copy_(x).sub_(self.centre).div_(self.spread)


class PositiveNorm(nn.BatchNorm2d):
    """Its gain cannot be negative, so it folds into the convolution even with pooling between them."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.batch_norm(
            x, self.running_mean, self.running_var, self.weight.abs(), self.bias, self.training
        )


class MeanOverSpace(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return functional.avg_pool2d(x, list(x.shape[2:])).flatten(1)  # Its gradient stays channels-last.


def _convolution(n_in: int, n_out: int, side: int, bias: bool) -> nn.Conv2d:
    """A side of 4 goes with a stride of 2. The weights are left for the caller to fill."""
    return nn.utils.skip_init(nn.Conv2d, n_in, n_out, side, side - 2, 1, bias=bias)


def new_network(shape: Sequence[int], n_classes: int, centre: float, spread: float, seed: int) -> nn.Sequential:
    """For pictures of `shape` (height, width, channels). It takes them as (pictures, channels, height, width)."""
    (height, width, n_in), generator = shape, torch.Generator().manual_seed(seed)
    plan = [(3, *layer) for layer in LAYERS]
    while height * width > _MOST_AREA and min(height, width) >= 16:
        height, width = height // 2, width // 2
        plan = [(4, *plan[0][1:]), *plan[1:]] if plan[0][0] == 3 else [(4, 32, False), *plan]
    steps: list[nn.Module] = [Standardise(centre, spread)]
    for side, n_out, pools in plan:
        convolution, norm = _convolution(n_in, n_out, side, bias=False), PositiveNorm(n_out)
        nn.init.normal_(convolution.weight, std=(n_in * side**2) ** -0.5, generator=generator)
        # Pooling first leaves a quarter as much to normalise.
        steps += [convolution, *[Pool()] * pools, norm, nn.ReLU(inplace=True)]
        n_in = n_out
    head = nn.utils.skip_init(nn.Linear, n_in, n_classes)
    nn.init.normal_(head.weight, std=0.5 * n_in**-0.5, generator=generator)
    nn.init.zeros_(head.bias)
    return nn.Sequential(*steps, MeanOverSpace(), head)


@dataclass(frozen=True)
class ConvNetwork:
    """A trained network. The last of `weights` and `biases` are the linear head's; `pools` is for the others."""

    centre: float
    spread: float
    weights: list[np.ndarray]
    biases: list[np.ndarray]
    pools: list[bool]

    def __post_init__(self) -> None:
        n_in = self.weights[0].shape[1]
        for weight, bias, pools in zip(self.weights, self.biases, [*self.pools, None], strict=True):
            sides = [()] if pools is None else [(3, 3), (4, 4)]
            if weight.shape not in [(len(bias), n_in, *own) for own in sides] or bias.ndim != 1:
                raise ValueError("The network's layers do not fit each other.")
            n_in = len(bias)

    @classmethod
    def of(cls, trained: nn.Sequential) -> Self:
        first, *steps, head = trained
        weights, biases, pools = [], [], []
        for step in steps:
            if isinstance(step, nn.Conv2d):
                weight, pooled = step.weight, False
            pooled |= isinstance(step, Pool)
            if isinstance(step, nn.BatchNorm2d):
                assert step.running_var is not None and step.running_mean is not None
                gain = step.weight.abs() * (step.running_var + step.eps).rsqrt()
                weights.append(weight * gain.view(-1, 1, 1, 1))
                biases.append(step.bias - gain * step.running_mean)
                pools.append(pooled)
        assert isinstance(first, Standardise) and isinstance(head, nn.Linear)
        arrays = (
            [own.numpy(force=True).copy() for own in kind] for kind in ([*weights, head.weight], [*biases, head.bias])
        )
        return cls(first.centre, first.spread, next(arrays), next(arrays), pools)

    @property
    def zero_share(self) -> float:
        return 1 - sum(map(np.count_nonzero, self.weights)) / sum(own.size for own in self.weights)

    def module(self) -> nn.Sequential:
        steps: list[nn.Module] = [Standardise(self.centre, self.spread)]
        for weight, bias, pools in zip(self.weights, self.biases, [*self.pools, None], strict=True):
            n_out, n_in = weight.shape[:2]
            layer = (
                nn.utils.skip_init(nn.Linear, n_in, n_out)
                if pools is None
                else _convolution(n_in, n_out, weight.shape[2], True)
            )
            layer.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})
            steps += [MeanOverSpace(), layer] if pools is None else [layer, *[Pool()] * pools, nn.ReLU()]
        return nn.Sequential(*steps).eval().requires_grad_(False)
