"""Trained convolutional networks, and their answer."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leanfit.data.targets import Tasks
from leanfit.ensembles.blend import calibrated, sharpened
from leanfit.networks.convolution import ConvNetwork
from leanfit.regularizers.geometry import views
from leanfit.regularizers.pixels import warp

_PIXELS_AT_ONCE, _SPARSE_FROM, _WORTH_TIMING = 100_000, 0.6, 500


def pictures_of(table: Any, shape: tuple[int, int, int]) -> Tensor:
    """(pictures, channels, height, width), from rows that end with the pixels."""
    pixels = np.ascontiguousarray(np.asarray(table)[:, -int(np.prod(shape)) :])
    return torch.from_numpy(pixels).view(-1, *shape).permute(0, 3, 1, 2)


def probabilities(
    module: nn.Module,
    table: Any,
    shape: tuple[int, int, int],
    moves: np.ndarray,
    device: Any = "cpu",
    bf16: bool = False,
) -> np.ndarray:
    """(rows, classes): the mean over the views that `moves` (views, 3, 3) make. The first leaves a picture as it is."""
    size, found = max(_PIXELS_AT_ONCE // (shape[0] * shape[1]), 8), []
    with torch.no_grad(), torch.autocast(torch.device(device).type, torch.bfloat16, enabled=bf16):
        for first in range(0, len(table), size):
            x = pictures_of(table[first : first + size], shape).to(device)
            seen = [x, *(warp(x, np.tile(move, (len(x), 1, 1))) for move in moves[1:])]
            found.append(torch.stack([module(own).double().softmax(1) for own in seen]).mean(0).cpu().numpy())
    return np.concatenate(found)


@dataclass(frozen=True)
class ConvBlend:
    """The calibrated mean of the networks, each over `n_views` views. With `mirrored`, half of those are flipped."""

    networks: list[ConvNetwork]
    shape: tuple[int, int, int]
    mirrored: bool
    n_views: int
    power: float = 1.0

    def __getstate__(self) -> dict[str, Any]:
        return {spec.name: getattr(self, spec.name) for spec in fields(self)}

    @cached_property
    def moves(self) -> np.ndarray:
        return views(self.n_views, (self.shape[1], self.shape[0]), self.mirrored)

    @cached_property
    def _dense(self) -> list[nn.Module]:
        return [network.module() for network in self.networks]

    @cached_property
    def _sped_up(self) -> list[nn.Module]:
        from leanfit.sparse.speeding import speed_up

        size = max(_PIXELS_AT_ONCE // (self.shape[0] * self.shape[1]), 8)
        example = np.random.default_rng(0).integers(256, size=(size, int(np.prod(self.shape))), dtype=np.uint8)
        return [speed_up(module, pictures_of(example, self.shape)) for module in self._dense]

    def each(self, table: Any) -> np.ndarray:
        """(networks, rows, classes), before calibration."""
        # Finding the quickest form of each layer takes a second or two, which a few pictures would not repay.
        skips = self.networks[0].zero_share > _SPARSE_FROM and len(table) * self.n_views >= _WORTH_TIMING
        modules = self._sped_up if skips else self._dense
        return np.stack([probabilities(module, table, self.shape, self.moves) for module in modules])

    def by_sample(self, table: Any, tasks: Tasks, size: int) -> np.ndarray:
        return sharpened(self.each(table), self.power)

    def predict(self, table: Any, tasks: Tasks) -> np.ndarray:
        return calibrated(self.each(table).mean(0), tasks, [self.power])
