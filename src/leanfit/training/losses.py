"""The default loss and metrics for a user's model: from the model and a batch to one number a row."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from leanfit.errors import DataError, SettingError

RowLoss = Callable[[nn.Module, Any], Tensor]


def target_of(batch: Any) -> Tensor | None:
    target = (
        batch.get("labels")
        if isinstance(batch, Mapping)
        else batch[-1]
        if isinstance(batch, tuple | list) and len(batch) > 1
        else None
    )
    return target if isinstance(target, Tensor) else None


def outputs_and_target(model: nn.Module, batch: Any) -> tuple[Tensor, Tensor]:
    """`model(x)` for `(x, y)`, and `model(**inputs)` for a dict with "labels"."""
    target = target_of(batch)
    if target is None:
        raise SettingError('The default loss needs batches (x, y), or dicts with "labels". Give loss= for others.')
    output = (
        model(**{k: v for k, v in batch.items() if k != "labels"}) if isinstance(batch, Mapping) else model(*batch[:-1])
    )
    output = getattr(output, "logits", output)
    if not isinstance(output, Tensor):
        raise SettingError(
            f"The default loss needs the model to return a tensor, not a {type(output).__name__}. Give loss=."
        )
    return (output.float() if output.element_size() < 4 else output), target


def _row_means(values: Tensor) -> Tensor:
    return values if values.ndim == 1 else values.flatten(1).mean(1)


def _aligned(output: Tensor, target: Tensor) -> Tensor:
    """The target in the output's shape. Broadcasting (n, 1) against (n,) would train on nonsense."""
    if (
        output.numel() != target.numel()
        or output.shape[0] != target.shape[0]
        or output.squeeze().shape != target.squeeze().shape
    ):
        raise DataError(
            f"The model's outputs have shape {tuple(output.shape)} and the targets {tuple(target.shape)}. "
            "Classes must be integers; floats are numbers to predict. Give loss= for anything else."
        )
    return target.reshape(output.shape).to(output.dtype)


def squared_error(model: nn.Module, batch: Any) -> Tensor:
    output, target = outputs_and_target(model, batch)
    return _row_means((output - _aligned(output, target)).square())


def absolute_error(model: nn.Module, batch: Any) -> Tensor:
    output, target = outputs_and_target(model, batch)
    return _row_means((output - _aligned(output, target)).abs())


def is_one_logit_a_label(output: Tensor, target: Tensor) -> bool:
    return output.ndim == 1 or output.shape[1] == 1 or (output.shape == target.shape and not target.is_floating_point())


def _nan_unless_below(target: Tensor, n_classes: int) -> Any:
    """On a GPU, raising would mean waiting for it at every step. A class out of range then stops training as NaN."""
    return (
        1.0
        if target.is_cpu
        else torch.ones_like(target, dtype=torch.float32).where((target >= 0) & (target < n_classes), torch.nan)
    )


def log_loss(model: nn.Module, batch: Any) -> Tensor:
    """Cross-entropy on class numbers, or on the soft labels that augmentation makes of them."""
    output, target = outputs_and_target(model, batch)
    if output.ndim > 2:
        raise SettingError(
            f"The default loss takes one row of logits for each example, not {tuple(output.shape)}. Give loss=."
        )
    if is_one_logit_a_label(output, target):
        if target.shape == (len(output), 2) and target.is_floating_point():
            target = target[:, 1]
        if target.is_cpu and not target.is_floating_point() and (target.min() < 0 or target.max() > 1):
            raise DataError(
                "With one output, classes must be 0 and 1. For a number to predict, give floats or loss='mse'."
            )
        wanted = _aligned(output, target)
        return _row_means((functional.softplus(output) - output * wanted) * _nan_unless_below(wanted, 2))
    logs = output.log_softmax(1)
    if target.is_floating_point():
        return -(logs * _aligned(logs, target)).sum(1)
    if not target.is_cpu:
        classes = target.long().view(-1, 1)
        return -(logs.gather(1, classes.clamp(0, logs.shape[1] - 1)) * _nan_unless_below(classes, logs.shape[1]))[:, 0]
    try:
        return -logs.gather(1, target.long().view(-1, 1)).squeeze(1)
    except (RuntimeError, IndexError) as error:
        raise DataError(
            f"The model has {output.shape[1]} outputs, so classes must be 0 to {output.shape[1] - 1}: {error}"
        ) from error


def error_rate(model: nn.Module, batch: Any) -> Tensor:
    output, target = outputs_and_target(model, batch)
    if is_one_logit_a_label(output, target):
        return _row_means(((output > 0) != _aligned(output, target)).float())
    return (output.argmax(1) != target.view(-1)).float()


METRICS: dict[str, RowLoss] = {"error": error_rate, "log_loss": log_loss, "mse": squared_error, "mae": absolute_error}
LOSS_NAMES: dict[RowLoss, str] = {
    error_rate: "error rate",
    log_loss: "log loss",
    squared_error: "squared error",
    absolute_error: "absolute error",
}


def has_classes(batch: Any) -> bool:
    target = target_of(batch)
    return target is not None and not target.is_floating_point()


def choose_loss(given: RowLoss | str | None, first_batch: Any) -> RowLoss:
    """By default log loss for integer targets, and squared error for floats."""
    if given is None:
        return log_loss if has_classes(first_batch) else squared_error
    if isinstance(given, nn.modules.loss._Loss):
        raise SettingError(
            f"A loss takes the model and a batch, which {type(given).__name__} does not. Write it as "
            '`lambda model, batch: F.cross_entropy(model(batch[0]), batch[1], reduction="none")`.'
        )
    if callable(given):
        return given
    if given not in METRICS:
        raise SettingError(f"A loss or metric is a function, or one of {', '.join(METRICS)}; got {given!r}.")
    return METRICS[given]


def batch_length(batch: Any) -> int:
    leaves = torch.utils._pytree.tree_leaves(dict(batch) if isinstance(batch, Mapping) else batch)
    return next((len(leaf) for leaf in leaves if isinstance(leaf, Tensor) and leaf.ndim), 1)
