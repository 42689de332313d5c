"""Calling a user's model on an example, and comparing what two versions of it answer."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from leanfit.errors import DataError, SettingError


def call(model: nn.Module, example: Any) -> Any:
    """An example is a tensor, a tuple of arguments, or a dict of keyword arguments."""
    example = pytree.tree_map_only(Tensor, torch.clone, dict(example) if isinstance(example, Mapping) else example)
    if isinstance(example, Mapping):
        return model(**example)
    return model(*example) if isinstance(example, tuple) else model(example)


def answers(model: nn.Module, example: Any) -> list[Tensor]:
    with torch.no_grad():
        return [leaf for leaf in pytree.tree_leaves(call(model, example)) if isinstance(leaf, Tensor)]


def first_answers(model: nn.Module, example: Any) -> list[Tensor]:
    """`answers`, with a clear error for a model or an example that cannot be used."""
    if not all(tensor.is_cpu for tensor in (*model.parameters(), *model.buffers())):
        raise SettingError("This works on the CPU. Pass model.cpu() and an example on the CPU.")
    try:
        found = answers(model, example)
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise DataError(
            f"The model fails on the example, which is a tensor, or a tuple or dict of arguments: {error}"
        ) from error
    if not found or not all(own.isfinite().any() for own in found if own.numel()):
        raise DataError("The model gives no tensor of finite numbers for the example, so nothing can be checked.")
    return found


def typical_difference(found: list[Tensor], expected: list[Tensor]) -> float:
    """The root mean square of an output's changes over that of its values, for the output where that is worst."""
    pairs = [
        (ours.double().nan_to_num(0, 0, 0), theirs.double().nan_to_num(0, 0, 0))
        for ours, theirs in zip(found, expected, strict=True)
    ]
    return max(((ours - theirs).norm() / theirs.norm().clamp_min(1e-30)).item() for ours, theirs in pairs)


def difference(found: list[Tensor], expected: list[Tensor]) -> float:
    """The largest change in an output, over the largest size of that output."""
    if [own.shape for own in found] != [own.shape for own in expected]:
        return float("inf")
    worst = 0.0
    for ours, theirs in zip(found, expected, strict=True):
        if theirs.numel():
            ours, theirs = ours.double(), theirs.double()
            change = torch.where((ours == theirs) | (ours.isnan() & theirs.isnan()), 0, ours - theirs).abs()
            worst = max(
                worst,
                (change.nan_to_num(torch.inf).max() / theirs.nan_to_num(0, 0, 0).abs().max().clamp_min(1e-30)).item(),
            )
    return worst
