"""A population: the members that train together, and how a batch becomes their gradients."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leanfit.regularizers.run import Run
from leanfit.training.optimizer import keep_members


class Population(ABC):
    """Members that see the same batches.

    Attributes:
        model: With `seeds`, every parameter and buffer has a leading member axis. Without, it is one model.
    """

    def __init__(self, model: nn.Module, optimizer: Any, seeds: Sequence[int] | None) -> None:
        self.model, self.optimizer, self.seeds = model, optimizer, seeds
        self._finished: list[Tensor] = []

    @abstractmethod
    def backward(self, batch: Any, run: Run) -> np.ndarray | Tensor:
        """Set the gradients, penalties included, and return each member's loss without them."""

    def _tensors(self) -> list[Tensor]:
        return [*self.model.parameters(), *self.model.buffers()]

    def retire(self, run: Run, done: np.ndarray) -> None:
        """Set aside the final weights of the members that are done, so that they cost no more time."""
        run.finish(done)
        self._finished = self._finished or [tensor.detach().clone() for tensor in self._tensors()]
        keep_members(self.optimizer, ~done)
        for tensor, finished in zip(self._tensors(), self._finished, strict=True):
            finished[run.alive[done]] = tensor.detach()[done]
            tensor.grad, tensor.data = None, tensor.detach()[~done]
        run.keep(~done)

    def reunite(self, alive: np.ndarray) -> None:
        """Put every member back into the model, once the run is over."""
        for tensor, finished in zip(self._tensors(), self._finished, strict=False):
            finished[torch.from_numpy(alive)] = tensor.detach()
            tensor.grad, tensor.data = None, finished
        self._finished = []
