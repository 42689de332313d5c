"""The population of one convolutional network."""

import numpy as np
import torch
from torch import Tensor, nn

from leanfit.regularizers.run import Run
from leanfit.training.losses import RowLoss
from leanfit.training.modules import ModulePopulation
from leanfit.training.optimizer import Optimizer

_ADAM_RATE, _BETAS = 0.1, (0.9, 0.98)  # The rate is a share of Muon's.


class PicturePopulation(ModulePopulation):
    """Muon trains the convolutions and Adam the rest. `weights` has one for each row of the table."""

    def __init__(self, network: nn.Module, loss: RowLoss, rate: float, weights: np.ndarray | None, bf16: bool) -> None:
        matrices, rest = (
            [own for own in network.parameters() if (own.ndim == 4) == wanted] for wanted in (True, False)
        )
        groups = [
            {"method": "muon", "params": matrices, "lr": rate, "bf16": bf16},
            {"method": "adam", "params": rest, "lr": _ADAM_RATE * rate, "betas": _BETAS},
        ]
        super().__init__(network, Optimizer(groups), loss, bf16)
        self.weights, self.may_fuse = weights, False

    def _row_weights(self, rows: np.ndarray | None, run: Run) -> Tensor | None:
        return None if self.weights is None else torch.as_tensor(self.weights[None, rows], device=self.device)
