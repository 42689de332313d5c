"""The population of table networks, and the losses that it trains on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from leanfit.kernels.perceptron import CROSS_ENTROPY, SQUARED_ERROR
from leanfit.networks.table import TableNetwork
from leanfit.regularizers.run import Run
from leanfit.training.optimizer import Optimizer
from leanfit.training.population import Population

_SCALE_RATE, _ADAM_RATE, _BETAS = 1.25, 0.12, (0.9, 0.98)  # The rates are shares of Muon's.


@dataclass(frozen=True)
class TableBatch:
    """`x` is (views, rows, features), `targets` (rows, outputs) with NaN for a missing label.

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

    def backward(self, batch: TableBatch, run: Run) -> np.ndarray | Tensor:
        x, targets, weights = batch.x, batch.targets, batch.weights[run.alive]
        if "augment" in run.needs:
            run.row_weights = torch.from_numpy(weights)
            rows_first, mixed = run.augment((torch.from_numpy(x).transpose(0, 1), torch.from_numpy(targets)))
            x = rows_first.transpose(0, 1).numpy()
            targets = mixed.numpy()
            weights = run.row_weights.numpy()
        losses: np.ndarray | Tensor
        if self.fused:
            masks = [layer.input_masks for layer in self.network.stack]
            head_weights = self.head_weights[run.alive]
            losses = self.network.fused().backward(x, weights, masks, targets, self.heads, head_weights, self.bf16)
        else:
            losses = self._plain_backward(x, weights, targets, self.head_weights[run.alive])
        if "penalty" in run.needs:
            run.penalty().backward()
        return losses

    def _plain_backward(self, *arrays: np.ndarray) -> Tensor:
        device = self.network.scale.device
        x, weights, targets, head_weights = (torch.as_tensor(a, dtype=torch.float32, device=device) for a in arrays)
        self.optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=self.bf16):
            outputs = self.network(x)
        losses = (head_losses(outputs, targets, self.heads) * weights[..., None] * head_weights[:, None]).sum((1, 2))
        losses.sum().backward()
        return losses.detach()
