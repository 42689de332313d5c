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

    def step(self, batch: Any, run: Run) -> np.ndarray | Tensor:
        """Train on one batch, and return what `backward` does."""
        losses = self.backward(batch, run)
        run.take_step()
        return losses

    def state_dict(self, run: Run) -> dict[str, Any]:
        members = {"alive": run.alive.tolist(), "kept_steps": run.kept_steps.tolist(), "finished": self._finished}
        return members | {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, saved: dict[str, Any], run: Run) -> None:
        if len(saved["alive"]) < len(run.alive):
            self.retire(run, ~np.isin(run.alive, saved["alive"]))
            self._finished = [theirs.to(own) for own, theirs in zip(self._finished, saved["finished"], strict=True)]
        run.kept_steps[:] = saved["kept_steps"]
        self.model.load_state_dict(saved["model"])
        self.optimizer.load_state_dict(saved["optimizer"])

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
