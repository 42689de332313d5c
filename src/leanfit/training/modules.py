"""Populations of a user's model: one by itself, or several copies stacked under `torch.vmap`."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leanfit.regularizers.run import Run
from leanfit.training.losses import RowLoss, batch_length
from leanfit.training.population import Population
from leanfit.training.sources import Source, to_device

_VALIDATION_BATCHES_AT_ONCE = 4


class ModulePopulation(Population):
    """One model, trained in place."""

    def __init__(
        self, model: nn.Module, optimizer: Any, loss: RowLoss, bf16: bool, seeds: Sequence[int] | None = None
    ) -> None:
        super().__init__(model, optimizer, seeds)
        self.loss, self.bf16, self.device = loss, bf16, next(model.parameters()).device

    def row_values(self, function: RowLoss, batch: Any, run: Run | None) -> Tensor:
        """(members, rows), or (members, 1) for a function that gives only the mean."""
        values = function(self.model, batch)
        return values.reshape(1, -1) if values.ndim < 2 else values.flatten(1).mean(1)[None]

    def _losses(self, batch: Any, rows: np.ndarray | None, run: Run) -> Tensor:
        return self.row_values(self.loss, run.augment(batch), run).mean(1)

    def backward(self, batch: tuple[Any, np.ndarray | None], run: Run) -> Tensor:
        self.optimizer.zero_grad()
        if self.bf16:
            with torch.autocast(self.device.type, torch.bfloat16):
                losses = self._losses(to_device(batch[0], self.device), batch[1], run)
        else:
            losses = self._losses(to_device(batch[0], self.device), batch[1], run)
        (losses.sum() + run.penalty() if "penalty" in run.needs else losses.sum()).backward()
        return losses.detach()

    def validation(self, metric: RowLoss, source: Source) -> Callable[[Run], Tensor]:
        def validate(run: Run) -> Tensor:
            total, count = torch.zeros(len(run.alive), dtype=torch.float64), 0
            for batch in source.in_order(_VALIDATION_BATCHES_AT_ONCE):
                length = batch_length(batch)
                total += length * self.row_values(metric, to_device(batch, self.device), run).cpu().double().mean(1)
                count += length
            return total / count

        return validate


def stack_models(models: Sequence[nn.Module]) -> nn.Module:
    """A copy of the first model, in which every parameter and buffer has a leading axis over all of them."""
    stacked = copy.deepcopy(models[0])
    for tensor, *own in zip(*([*model.parameters(), *model.buffers()] for model in (stacked, *models)), strict=True):
        tensor.data = torch.stack([one.detach() for one in own])
    return stacked


def unstack_into(stacked: nn.Module, models: Sequence[nn.Module]) -> None:
    for tensor, *own in zip(*([*model.parameters(), *model.buffers()] for model in (stacked, *models)), strict=True):
        for one, values in zip(own, tensor.detach(), strict=True):
            one.detach().copy_(values)


class StackedPopulation(ModulePopulation):
    """`counts` (members, rows) says how often each member's sample holds each row; None means once each."""

    def __init__(
        self,
        stacked: nn.Module,
        optimizer: Any,
        loss: RowLoss,
        bf16: bool,
        seeds: Sequence[int],
        counts: np.ndarray | None,
    ) -> None:
        super().__init__(stacked, optimizer, loss, bf16, seeds)
        self.counts = counts
        self._tensors_in_order = self._tensors()
        position = {id(tensor): i for i, tensor in enumerate(self._tensors_in_order)}
        # `functional_call` would find these again at every step, which takes longer than a small model's products.
        self._slots: list[tuple[Any, str, int]] = [
            (store, name, position[id(tensor)])
            for module in stacked.modules()
            for store in (module._parameters, module._buffers)
            for name, tensor in store.items()
            if tensor is not None
        ]

    def _install(self, tensors: Sequence[Tensor]) -> None:
        for store, name, position in self._slots:
            store[name] = tensors[position]

    def row_values(self, function: RowLoss, batch: Any, run: Run | None) -> Tensor:
        def one_member(member: Tensor, *tensors: Tensor) -> Tensor:
            if run is not None:
                run.member = member
            self._install(tensors)
            return ModulePopulation.row_values(self, function, batch, run)[0]

        members = torch.arange(len(self._tensors_in_order[0]), device=self.device)[:, None]
        try:
            return torch.vmap(one_member, randomness="different")(members, *self._tensors_in_order)
        finally:
            self._install(self._tensors_in_order)
            if run is not None:
                run.member = None

    def _losses(self, batch: Any, rows: np.ndarray | None, run: Run) -> Tensor:
        if self.counts is None:
            return super()._losses(batch, rows, run)
        run.row_weights = torch.as_tensor(self.counts[:, rows][run.alive], dtype=torch.float32, device=self.device)
        batch = run.augment(batch)
        return (self.row_values(self.loss, batch, run) * run.row_weights).mean(1)
