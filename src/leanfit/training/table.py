"""The population of table networks, and the losses that it trains on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leanfit.kernels.perceptron import CROSS_ENTROPY, SQUARED_ERROR
from leanfit.networks.features import Features
from leanfit.networks.table import TableNetwork
from leanfit.regularizers.run import Run
from leanfit.training.optimizer import Optimizer
from leanfit.training.population import Population

_SCALE_RATE, _ADAM_RATE, _BETAS = 1.25, 0.12, (0.9, 0.98)  # The rates are shares of Muon's.


@dataclass(frozen=True)
class TableBatch:
    """`x` is (views, rows, features) or the rows' numbers, `targets` (rows, outputs) with NaN for a missing label.

    `weights` is (members, rows), for every member that the population began with, and sums to about one.
    """

    x: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def head_losses(outputs: Tensor, targets: Tensor, heads: np.ndarray) -> Tensor:
    """(members, rows, heads): the fused kernel's losses in plain PyTorch."""
    losses = []
    for start, size, kind in heads.tolist():
        output, known = outputs[..., start : start + size].float(), ~targets[:, start].isnan()
        target = targets[:, start : start + size].nan_to_num()
        if kind == CROSS_ENTROPY:
            each = -target * output.log_softmax(-1)
        else:
            each = (output - target).square() if kind == SQUARED_ERROR else (output - target).abs()
        losses.append(each.sum(-1) * known)
    return torch.stack(losses, -1)


class TablePopulation(Population):
    """Muon trains the hidden matrices and Adam the rest. On the CPU, one kernel makes all the gradients.

    Args:
        rates: Each member's learning rate.
        heads: A row for each task: its first output, its number of outputs and its kind of loss.
        head_weights: (members, heads).
    """

    def __init__(
        self, network: TableNetwork, seeds: Sequence[int], rates: np.ndarray, heads: np.ndarray,
        head_weights: np.ndarray, bf16: bool,
    ) -> None:  # fmt: skip
        matrices = [layer.weight for layer in network.stack[:-1]]
        rest = [network.stack[-1].weight, *(layer.bias for layer in network.stack)]
        optimizer = Optimizer(
            [
                {"method": "muon", "params": matrices, "lr": 1.0, "member_rates": rates, "bf16": bf16},
                {
                    "method": "adam",
                    "params": [network.scale],
                    "lr": _SCALE_RATE,
                    "member_rates": rates,
                    "betas": _BETAS,
                },
                {"method": "adam", "params": rest, "lr": _ADAM_RATE, "member_rates": rates, "betas": _BETAS},
            ]
        )
        super().__init__(network, optimizer, seeds)
        self.network, self.heads, self.head_weights, self.bf16 = network, heads, head_weights, bf16
        self.fused = network.scale.is_cpu
        self.read: Callable[[np.ndarray], np.ndarray] = np.asarray
        self.device_reader: Callable[[Tensor], Tensor] | None = None

    def reads_from(self, table: Any, features: Features) -> None:
        """From here on a batch may give the numbers of rows in this table. A GPU then looks them up itself."""
        self.read = features.reader(table)
        if not self.fused and isinstance(table, np.ndarray):
            self.device_reader = features.device_reader(table, self.device)

    def prepare(self, batch: TableBatch, run: Run) -> tuple[Any, ...]:
        arrays: tuple[Any, ...] = batch.x, batch.targets, batch.weights[run.alive]
        x, targets, weights = arrays
        if self.device_reader is None and x.ndim == 1:
            x = self.read(x)
        if "augment" in run.needs:
            x = self._on_device(x)
            run.row_weights = torch.as_tensor(weights, device=self.device)
            rows_first, targets = run.augment((x.transpose(0, 1), torch.as_tensor(targets, device=self.device)))
            x, weights = rows_first.transpose(0, 1), run.row_weights
        return x, targets, weights, self.head_weights[run.alive]

    def _on_device(self, x: Any) -> Tensor:
        x = torch.as_tensor(x, device=self.device)
        return x if self.device_reader is None or x.ndim > 1 else self.device_reader(x)

    def gradients(self, inputs: tuple[Any, ...], run: Run) -> np.ndarray | Tensor:
        losses: np.ndarray | Tensor
        if self.fused:
            x, targets, weights, head_weights = map(np.asarray, inputs)
            masks = [layer.input_masks for layer in self.network.stack]
            losses = self.network.fused().backward(x, weights, masks, targets, self.heads, head_weights, self.bf16)
        else:
            losses = self._plain_gradients(*inputs)
        if "penalty" in run.needs:
            run.penalty().backward()
        return losses

    def _plain_gradients(self, x: Any, *others: Any) -> Tensor:
        targets, weights, head_weights = (torch.as_tensor(own, device=self.device).float() for own in others)
        self.optimizer.zero_grad()
        x = self._on_device(x)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            outputs = self.network(x)
        losses = (head_losses(outputs, targets, self.heads) * weights[..., None] * head_weights[:, None]).sum((1, 2))
        losses.sum().backward()
        return losses.detach()
