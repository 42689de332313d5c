"""Calling the fused pass of `kernels.perceptron` on a network's own tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leanfit.hardware import spread
from leanfit.kernels.perceptron import perceptron_scratch_floats, run_members
from leanfit.regularizers.masks import MaskSource

_WORTH_A_THREAD = 2_000_000  # Multiplications.
_NOTHING, _NO_HEADS = np.empty((0, 0), np.float32), np.empty((0, 3), np.int64)


def _gradient_address(parameter: Tensor) -> int:
    if parameter.grad is None:
        parameter.grad = torch.empty_like(parameter)
    return parameter.grad.data_ptr()


@dataclass(frozen=True)
class Perceptrons:
    """Members' layers, each with a contiguous float32 `weight` and `bias` on the CPU.

    With a `scale` on the inputs, a member's weights are (inputs, outputs); without, they are as in `nn.Linear`.
    `views` and `sharpness` have one entry for each member. Inputs are (views, rows, features).
    """

    layers: Sequence[Any]
    widths: Sequence[int]
    views: np.ndarray
    sharpness: np.ndarray
    scale: Tensor | None = None

    def outputs(self, x: np.ndarray, wanted: np.ndarray | None, bf16: bool) -> np.ndarray:
        """(members, rows, outputs). Rows where `wanted` (members, rows) is zero are skipped."""
        out = np.zeros((len(self.views), x.shape[1], self.widths[-1]), np.float32)
        wanted = np.ones(out.shape[:2], np.float32) if wanted is None else wanted
        self._run(x, wanted, (), _NOTHING, _NO_HEADS, _NOTHING, bf16, out)
        return out

    def backward(
        self, x: np.ndarray, row_weights: np.ndarray, masks: Sequence[MaskSource | None], targets: np.ndarray,
        heads: np.ndarray, head_weights: np.ndarray, bf16: bool,
    ) -> np.ndarray:  # fmt: skip
        """Overwrite every `.grad` with that of each member's weighted sum of losses, and return the sums."""
        if targets.shape != (x.shape[1], self.widths[-1]):
            raise ValueError(f"Expected targets of shape {(x.shape[1], self.widths[-1])}, got {targets.shape}.")
        losses = np.empty((len(self.views), 1, 1), np.float32)
        self._run(x, row_weights, masks, targets, heads, head_weights, bf16, losses)
        return losses[:, 0, 0]

    def _run(
        self, x: np.ndarray, row_weights: np.ndarray, masks: Sequence[MaskSource | None], targets: np.ndarray,
        heads: np.ndarray, head_weights: np.ndarray, bf16: bool, out: np.ndarray,
    ) -> None:  # fmt: skip
        training, widths, size = len(targets) > 0, self.widths, len(self.views)
        if x.shape[2] != widths[0] or self.views.max() >= len(x) or row_weights.shape != (size, x.shape[1]):
            raise ValueError(f"Expected {self.views.max() + 1} view(s) of {widths[0]} features, got shape {x.shape}.")
        keys, rates = np.zeros((len(self.layers), size), np.int64), np.zeros((len(self.layers), size))
        for i, source in enumerate(masks):
            if source is not None:
                keys[i], rates[i] = source.keys(), source.rates()
        table = []
        for layer, shape in zip(self.layers, pairwise(widths), strict=True):
            weight, bias = layer.weight, layer.bias
            gradients = (_gradient_address(weight), _gradient_address(bias)) if training else (0, 0)
            table.append((weight.data_ptr(), bias.data_ptr(), *gradients, *shape))
        scale = 0 if self.scale is None else self.scale.data_ptr()
        scale_gradient = _gradient_address(self.scale) if training and self.scale is not None else 0
        x, row_weights, targets, head_weights = (
            np.ascontiguousarray(own, np.float32) for own in (x, row_weights, targets, head_weights)
        )
        work = size * x.shape[1] * sum(a * b for a, b in pairwise(widths)) * (3 if training else 1)
        spread(
            run_members, x, self.views, row_weights, np.array(table, np.int64), scale, scale_gradient, self.sharpness,
            keys, rates, targets, heads, head_weights, bf16, out,
            tasks=min(size, 1 + work // _WORTH_A_THREAD), scratch_floats=perceptron_scratch_floats(x.shape[1], widths),
        )  # fmt: skip
