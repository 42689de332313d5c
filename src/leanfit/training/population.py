"""A population: the members that train together, and how a batch becomes their gradients."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leanfit.regularizers.run import Run
from leanfit.training.optimizer import keep_members
from leanfit.training.replay import Replayer


class Population(ABC):
    """Members that see the same batches.

    Attributes:
        model: With `seeds`, every parameter and buffer has a leading member axis. Without, it is one model.
    """

    def __init__(self, model: nn.Module, optimizer: Any, seeds: Sequence[int] | None) -> None:
        self.model, self.optimizer, self.seeds = model, optimizer, seeds
        self.device = next(model.parameters()).device
        self.replayer: Replayer | None = None
        self._finished: list[Tensor] = []

    @abstractmethod
    def prepare(self, batch: Any, run: Run) -> Any:
        """The batch after its augmentation, as tensors or arrays in any nesting."""

    @abstractmethod
    def gradients(self, inputs: Any, run: Run) -> Any:
        """Set the gradients, penalties included, and return each member's loss without them."""

    def backward(self, batch: Any, run: Run) -> np.ndarray | Tensor:
        return self.gradients(self.prepare(batch, run), run)

    def step(self, batch: Any, run: Run) -> np.ndarray | Tensor:
        """Train on one batch, and return the losses. On a GPU the step is replayed as one graph where it can be."""
        inputs, losses = self.prepare(batch, run), None
        if self.device.type == "cuda" and Replayer.suits(run):
            self.replayer = self.replayer or Replayer(run, self.gradients, self.device)
            losses = self.replayer.step(inputs)
        if losses is None:
            losses = self.gradients(inputs, run)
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
        self.replayer = None  # Its graphs hold the addresses of the tensors that are cut here.
        self._finished = self._finished or [tensor.detach().clone() for tensor in self._tensors()]
        keep_members(self.optimizer, ~done)
        for tensor, finished in zip(self._tensors(), self._finished, strict=True):
            finished[run.alive[done]] = tensor.detach()[done]
            tensor.grad, tensor.data = None, tensor.detach()[~done]
        run.keep(~done)

    def reunite(self, alive: np.ndarray) -> None:
        """Put every member back into the model, once the run is over."""
        self.replayer = None
        for tensor, finished in zip(self._tensors(), self._finished, strict=False):
            finished[torch.from_numpy(alive)] = tensor.detach()
            tensor.grad, tensor.data = None, finished
        self._finished = []
