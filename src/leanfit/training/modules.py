"""Populations of a user's model: one by itself, or several copies stacked under `torch.vmap`."""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leanfit.hardware import cores
from leanfit.regularizers.run import Run
from leanfit.training.losses import RowLoss, batch_length
from leanfit.training.population import Population
from leanfit.training.sequential import FusedSequential
from leanfit.training.sources import Source, to_device

_VALIDATION_BATCHES_AT_ONCE, _ONE_CORE_IS_ENOUGH = 4, 300_000


class ModulePopulation(Population):
    """One model, trained in place."""

    def __init__(
        self, model: nn.Module, optimizer: Any, loss: RowLoss, bf16: bool, seeds: Sequence[int] | None = None
    ) -> None:
        super().__init__(model, optimizer, seeds)
        self.loss, self.bf16 = loss, bf16
        # The kernel gives a member one core. In bf16, PyTorch's products are as fast, and take all the cores.
        size = sum(weight.numel() for weight in model.parameters())
        self.may_fuse = seeds is not None or (not bf16 and (size < _ONE_CORE_IS_ENOUGH or cores() <= 2))
        self._fused_for: Run | None = None
        self._sequential: FusedSequential | None = None

    def row_values(self, function: RowLoss, batch: Any, run: Run | None) -> Tensor:
        """(members, rows), or (members, 1) for a function that gives only the mean."""
        values = function(self.model, batch)
        return values.reshape(1, -1) if values.ndim < 2 else values.flatten(1).mean(1)[None]

    def _row_weights(self, rows: np.ndarray | None, run: Run) -> Tensor | None:
        return None

    def _fused(self, run: Run) -> FusedSequential | None:
        if self._fused_for is not run:
            self._fused_for, self._sequential = run, FusedSequential.of(run) if self.may_fuse else None
        return self._sequential

    def prepare(self, batch: tuple[Any, np.ndarray | None], run: Run) -> tuple[Any, Tensor | None]:
        run.row_weights = self._row_weights(batch[1], run)
        return run.augment(to_device(batch[0], self.device)), run.row_weights

    def gradients(self, inputs: tuple[Any, Tensor | None], run: Run) -> Tensor:
        (augmented, run.row_weights), fused = inputs, self._fused(run)
        if fused is not None and (found := fused.backward(self.loss, augmented, run, self.bf16)) is not None:
            if "penalty" in run.needs:
                run.penalty().backward()
            return torch.from_numpy(found)
        self.optimizer.zero_grad()
        with torch.autocast(self.device.type, torch.bfloat16) if self.bf16 else nullcontext():
            values = self.row_values(self.loss, augmented, run)
        losses = (values if run.row_weights is None else values * run.row_weights).mean(1)
        (losses.sum() + run.penalty() if "penalty" in run.needs else losses.sum()).backward()
        return losses.detach()

    def validation(self, metric: RowLoss, source: Source) -> Callable[[Run], Tensor]:
        def validate(run: Run) -> Tensor:
            total, count, fused = torch.zeros(len(run.alive), dtype=torch.float64), 0, self._fused(run)
            for batch in source.in_order(_VALIDATION_BATCHES_AT_ONCE):
                means = None if fused is None else fused.mean_loss(metric, batch, len(run.alive))
                if means is None:
                    means = self.row_values(metric, to_device(batch, self.device), run).cpu().double().mean(1)
                total += batch_length(batch) * means.double()
                count += batch_length(batch)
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

    def _row_weights(self, rows: np.ndarray | None, run: Run) -> Tensor | None:
        if self.counts is None:
            return None
        return torch.as_tensor(self.counts[:, rows][run.alive], dtype=torch.float32, device=self.device)
