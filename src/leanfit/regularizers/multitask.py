"""`MultiTaskLoss`: one loss for tasks of mixed kinds with missing labels."""

import math
from collections.abc import Callable, Mapping
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from leanfit.errors import DataError, SettingError

Loss = Callable[[Tensor, Tensor], Tensor]
_LOG_VARIANCE_BOUND = 5.0


def _squared_error(output: Tensor, target: Tensor) -> Tensor:
    return (output.reshape(target.shape) - target).square()


def _binary(output: Tensor, target: Tensor) -> Tensor:
    logits = output.reshape(target.shape)
    return functional.binary_cross_entropy_with_logits(logits, target.to(logits.dtype), reduction="none")


def _classes(output: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy(output, target.long() if target.ndim < output.ndim else target, reduction="none")


_KINDS: dict[str, Loss] = {"regression": _squared_error, "binary": _binary, "classes": _classes}


def _labelled_mean(loss: Loss, output: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The mean loss over the labels that are there, 0 if none is, and whether any is."""
    missing = target.isnan() | ((target < 0) & (loss in (_binary, _classes)))
    # Filled before the loss: masking a NaN afterwards would still spoil the gradient.
    losses = loss(output, target.masked_fill(missing, 0))
    if losses.ndim == 0:
        raise SettingError("A task's loss must give one number per row. Use reduction='none'.")
    while missing.ndim > losses.ndim:
        missing = missing.any(1)
    missing = missing.view(*missing.shape, *[1] * (losses.ndim - missing.ndim)).expand_as(losses)
    count = (~missing).sum()
    return losses.masked_fill(missing, 0).sum() / count.clamp(min=1), count > 0


class MultiTaskLoss(nn.Module):
    """Σ weight·loss over tasks, each the mean over its labelled rows. NaN, or a negative class, is no label.

    Args:
        tasks: Each task's kind: "regression", "binary" or "classes" (the last two on logits), or a function
            from outputs and targets to a loss for each row.
        weights: A number for some tasks (the rest get 1), or "learned": then each task adds e^(−s)·loss + s,
            with its log-variance s a bounded parameter of this module, to give to the optimiser.
        scales: For regression tasks, the targets' standard deviation, which errors are divided by.
    """

    def __init__(
        self,
        tasks: Mapping[str, str | Loss],
        weights: Mapping[str, float] | Literal["learned"] | None = None,
        *,
        scales: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__()
        if not tasks or not all(callable(kind) or kind in _KINDS for kind in tasks.values()):
            raise SettingError(f"Each task must be a function or one of {list(_KINDS)}; got {dict(tasks)}.")
        if isinstance(weights, str) and weights != "learned":
            raise SettingError(f"weights must be a dict or 'learned', got {weights!r}.")
        self.losses = {name: _KINDS[kind] if isinstance(kind, str) else kind for name, kind in tasks.items()}
        self.fixed_weights = dict(weights) if isinstance(weights, Mapping) else {}
        self.scales = dict(scales or {})
        for name, weight in self.fixed_weights.items():
            if name not in tasks or not 0 <= weight < math.inf:
                raise SettingError(f"A weight is 0 or more, for one of {list(tasks)}; got {name!r}: {weight}.")
        for name, scale in self.scales.items():
            if tasks.get(name) != "regression" or not 0 < scale < math.inf:
                raise SettingError(f"A scale is above 0, for a regression task; got {name!r}: {scale}.")
        # One axis, so that no penalty takes it for a weight.
        self.log_variances = nn.Parameter(torch.zeros(len(tasks))) if weights == "learned" else None

    def _each(self, outputs: Mapping[str, Tensor], targets: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        losses, labelled = [], []
        for name, loss in self.losses.items():
            if name not in outputs or name not in targets:
                raise DataError(f"Task {name!r} is not in both outputs {list(outputs)} and targets {list(targets)}.")
            mean, has_labels = _labelled_mean(loss, outputs[name], targets[name])
            losses.append(mean / self.scales.get(name, 1.0) ** 2)
            labelled.append(has_labels)
        return torch.stack(losses), torch.stack(labelled)

    def _bounded_log_variances(self) -> Tensor | None:
        if self.log_variances is None:
            return None
        return _LOG_VARIANCE_BOUND * (self.log_variances / _LOG_VARIANCE_BOUND).tanh()

    def task_losses(self, outputs: Mapping[str, Tensor], targets: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Each task's unweighted loss: report and stop on these, since learned weights move the total."""
        return dict(zip(self.losses, self._each(outputs, targets)[0], strict=True))

    def task_weights(self) -> dict[str, float]:
        if (log_variances := self._bounded_log_variances()) is None:
            return {name: self.fixed_weights.get(name, 1.0) for name in self.losses}
        return dict(zip(self.losses, (-log_variances).exp().tolist(), strict=True))

    def forward(self, outputs: Mapping[str, Tensor], targets: Mapping[str, Tensor]) -> Tensor:
        losses, labelled = self._each(outputs, targets)
        if (log_variances := self._bounded_log_variances()) is None:
            return (losses * losses.new_tensor(list(self.task_weights().values()))).sum()
        return (((-log_variances).exp() * losses + log_variances) * labelled).sum()
