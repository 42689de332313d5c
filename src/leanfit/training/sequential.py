"""A user's plain `nn.Sequential` of linear layers and ReLUs, trained by the fused kernel in place of autograd."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leanfit.kernels.perceptron import ABSOLUTE_ERROR, CROSS_ENTROPY, SQUARED_ERROR
from leanfit.networks.perceptron import Perceptrons
from leanfit.regularizers.dropout import input_masks
from leanfit.regularizers.masks import MaskSource
from leanfit.regularizers.run import Run
from leanfit.training import losses
from leanfit.training.table import head_losses

_KINDS: dict[losses.RowLoss, int] = {
    losses.log_loss: CROSS_ENTROPY,
    losses.squared_error: SQUARED_ERROR,
    losses.absolute_error: ABSOLUTE_ERROR,
}
_RELU = 1e30  # The sharpness at which the kernel's activation is ReLU.


def _steps(module: nn.Module) -> Iterator[nn.Module]:
    if type(module) is nn.Sequential and "forward" not in vars(module):
        for child in module:
            yield from _steps(child)
    else:
        yield module


def _is_plain(layer: Any) -> bool:
    weights = layer.weight, layer.bias
    return "forward" not in vars(layer) and all(
        type(own) is nn.Parameter
        and own.requires_grad
        and own.is_cpu
        and own.dtype is torch.float32
        and own.is_contiguous()
        for own in weights
    )


class FusedSequential:
    """Use `of`. For a batch that the kernel cannot take, its methods give None, and autograd goes on or explains."""

    def __init__(self, layers: list[Any], masks: list[MaskSource | None], flattens: bool) -> None:
        self._layers, self._masks, self._flattens = layers, masks, flattens
        self._widths = [layers[0].weight.shape[-1], *(layer.weight.shape[-2] for layer in layers)]

    @classmethod
    def of(cls, run: Run) -> "FusedSequential | None":
        """None unless the kernel computes exactly what the model and the recipe's hooks do."""
        steps = list(_steps(run.model))
        flattens = bool(steps) and type(steps[0]) is nn.Flatten and (steps[0].start_dim, steps[0].end_dim) == (1, -1)
        kinds = [type(step) for step in steps[flattens:] if type(step) is not nn.Dropout]
        layers: list[Any] = [step for step in steps if type(step) is nn.Linear]
        if kinds != [nn.Linear, nn.ReLU] * (len(layers) - 1) + [nn.Linear] or not all(map(_is_plain, layers)):
            return None
        untied = len(list(run.model.parameters())) == 2 * len(layers)
        joined = all(a.weight.shape[-2] == b.weight.shape[-1] for a, b in pairwise(layers))
        masks = input_masks(run, steps) if untied and joined and run.fused else None
        return None if masks is None else cls(layers, masks, flattens)

    def _arrays(self, batch: Any, kind: int | None) -> tuple[np.ndarray, np.ndarray] | None:
        if kind is None or not (
            isinstance(batch, tuple | list) and len(batch) == 2 and all(type(own) is Tensor for own in batch)
        ):
            return None
        (x, y), n_out = batch, self._widths[-1]
        x = x.flatten(1) if self._flattens and x.ndim > 2 else x
        if x.dtype is not torch.float32 or x.shape[1:] != (self._widths[0],) or x.is_sparse or not len(x):
            return None
        if y.dtype is torch.float32 and (y.shape == (len(x), n_out) or (n_out == 1 and y.shape == (len(x),))):
            targets = y.numpy(force=True).reshape(len(x), n_out)
            is_distribution = kind != CROSS_ENTROPY or (n_out > 1 and np.allclose(targets.sum(1), 1))
            fits = is_distribution and not np.isnan(targets).any()  # The kernel would take NaN for a missing label.
        elif kind == CROSS_ENTROPY and y.dtype is torch.int64 and y.shape == (len(x),) and n_out > 1:
            targets = (y.numpy()[:, None] == np.arange(n_out)).astype(np.float32)
            fits = targets.sum() == len(x)
        else:
            return None
        return (x.numpy(force=True)[None], targets) if fits else None

    def _perceptrons(self, size: int) -> Perceptrons:
        return Perceptrons(self._layers, self._widths, np.zeros(size, np.int64), np.full(size, _RELU, np.float32))

    def backward(self, loss: losses.RowLoss, batch: Any, run: Run, bf16: bool) -> np.ndarray | None:
        """Set the gradients, and return each member's mean loss."""
        kind, size, n_out = _KINDS.get(loss), len(run.alive), self._widths[-1]
        if (arrays := self._arrays(batch, kind)) is None:
            return None
        x, targets = arrays
        weights = np.ones((size, len(targets)), np.float32) if run.row_weights is None else run.row_weights.numpy()
        head_weights = np.full((size, 1), 1 / len(targets) / (1 if kind == CROSS_ENTROPY else n_out), np.float32)
        heads = np.array([[0, n_out, kind]], np.int64)
        return self._perceptrons(size).backward(x, weights, self._masks, targets, heads, head_weights, bf16)

    def mean_loss(self, loss: losses.RowLoss, batch: Any, size: int) -> Tensor | None:
        """Each member's, in eval mode."""
        kind = _KINDS.get(loss)
        if (arrays := self._arrays(batch, kind)) is None:
            return None
        outputs = torch.from_numpy(self._perceptrons(size).outputs(arrays[0], None, False))
        targets = torch.from_numpy(arrays[1])
        totals = head_losses(outputs, targets, np.array([[0, targets.shape[1], kind]])).mean((1, 2))
        return totals if kind == CROSS_ENTROPY else totals / targets.shape[1]
