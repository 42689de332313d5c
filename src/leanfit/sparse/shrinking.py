"""`leanfit.shrink`: a smaller dense model, without the neurons and channels that do nothing."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from leanfit.errors import import_extra
from leanfit.sparse.examples import answers, call, difference, first_answers
from leanfit.sparse.rewriting import plain_copy

_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_SAME = 1e-5


def _mixes_channels(layer: Any) -> bool:
    return isinstance(layer, _LAYERS) and getattr(layer, "groups", 1) == 1


@dataclass(frozen=True)
class _Reader:
    """A layer that reads a group's channels. Its input `inputs[i]` belongs to the group's channel `channels[i]`."""

    layer: Any
    inputs: np.ndarray
    channels: np.ndarray
    values: Tensor  # Each of its inputs' value, or NaN where that varied.

    @property
    def is_padded(self) -> bool:
        return any(getattr(self.layer, "_reversed_padding_repeated_twice", ())) and self.layer.padding_mode == "zeros"

    def uses(self) -> np.ndarray:
        return self.layer.weight.detach().transpose(0, 1).flatten(1).any(1).numpy()[self.inputs]

    def constants(self) -> np.ndarray:
        return self.values.numpy()[self.inputs]


def _constant_inputs(model: nn.Module, examples: list[Any]) -> dict[nn.Module, Tensor]:
    bounds: dict[nn.Module, list[Tensor]] = {}

    def record(layer: Any, args: Any) -> None:
        rows = (
            args[0].movedim(-1 - len(getattr(layer, "kernel_size", ())), -1).flatten(0, -2)
            if args[0].ndim > 1
            else args[0][None]
        )
        bounds.setdefault(layer, []).extend(rows.aminmax(dim=0))

    hooks = [layer.register_forward_pre_hook(record) for layer in model.modules() if _mixes_channels(layer)]
    for example in examples:
        answers(model, example)
    for hook in hooks:
        hook.remove()
    ranges = {layer: torch.stack(seen).double().aminmax(dim=0) for layer, seen in bounds.items()}
    return {
        layer: torch.where(high - low <= 1e-6 * high.abs(), high, torch.nan) for layer, (low, high) in ranges.items()
    }


def _fold(reader: _Reader, removed: np.ndarray) -> None:
    """Give what the removed inputs contributed to the bias, or under padding to a constant input that stays."""
    layer, constants, gone = reader.layer, reader.constants(), removed[reader.channels] & reader.uses()
    weight = layer.weight.detach()
    lost = torch.einsum("oi...,i->o...", weight[:, reader.inputs[gone]].double(), torch.from_numpy(constants[gone]))
    if not lost.any():
        return
    if reader.is_padded:  # At the border a constant meets zeros, which a bias cannot mimic.
        carrier = np.argmax(np.nan_to_num(np.abs(constants)) * ~removed[reader.channels])
        weight[:, reader.inputs[carrier]] += (lost / constants[carrier]).to(weight)
    else:
        if layer.bias is None:
            layer.bias = nn.Parameter(weight.new_zeros(len(weight)))
        layer.bias.detach().add_(lost.reshape(len(weight), -1).sum(1).to(weight))


def _removable(n_channels: int, silent: np.ndarray, readers: list[_Reader]) -> np.ndarray:
    """A channel can go if each reader ignores it, or sees a constant because no weight feeds it."""
    removable = np.full(n_channels, bool(readers))
    for reader in readers:
        constant = silent[reader.channels] & ~np.isnan(reader.constants())
        np.logical_and.at(removable, reader.channels, ~reader.uses() | constant)
    for reader in readers:
        sizes = np.nan_to_num(np.abs(reader.constants())) * silent[reader.channels]
        if reader.is_padded and (sizes * reader.uses())[removable[reader.channels]].any():
            removable[reader.channels[sizes.argmax()]] = False
            reader.values[reader.inputs[~silent[reader.channels]]] = torch.nan
    removable[0] &= not removable.all()
    return removable


def _narrow(model: nn.Module, name: str, examples: list[Any]) -> bool:
    """Remove, in place, the dead outputs of one layer and of all that are summed with it."""
    pruning, root = import_extra("torch_pruning", "shrink"), model.get_submodule(name)
    with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        graph = pruning.DependencyGraph().build_dependency(
            model,
            examples[0],
            forward_fn=lambda own, example: [
                t for t in pytree.tree_leaves(call(own, example)) if isinstance(t, Tensor)
            ],
            verbose=False,
        )
    if root not in graph.module2node:
        return False
    n_channels = graph.get_out_channels(root)
    prune_outputs = graph.get_pruner_of_module(root).prune_out_channels
    values, silent, readers = _constant_inputs(model, examples), np.ones(n_channels, bool), []
    for item in graph.get_pruning_group(root, prune_outputs, list(range(n_channels))):
        layer, own, channels = item.dep.target.module, np.array(item.idxs), np.array(item.root_idxs)
        if _mixes_channels(layer) and graph.is_out_channel_pruning_fn(item.dep.handler):
            np.logical_and.at(silent, channels, ~layer.weight.detach().flatten(1).any(1).numpy()[own])
        elif _mixes_channels(layer):
            readers.append(_Reader(layer, own, channels, values[layer]))
        elif isinstance(
            layer, nn.LayerNorm | nn.GroupNorm | nn.RNNBase | nn.MultiheadAttention | nn.Embedding | nn.Parameter
        ):
            return False  # Even a constant channel counts in these.
    removed = _removable(n_channels, silent, readers)
    for reader in readers:
        _fold(reader, removed)
    if removed.any():
        graph.get_pruning_group(root, prune_outputs, np.flatnonzero(removed).tolist()).prune()
    return bool(removed.any())


def _suspects(model: nn.Module) -> list[str]:
    """Layers worth a look: all, if any ignores an input; else those with an output that nothing feeds."""
    layers = {name: layer.weight.detach() != 0 for name, layer in model.named_modules() if _mixes_channels(layer)}
    ignores = any(not kept.transpose(0, 1).flatten(1).any(1).all() for kept in layers.values())
    return [name for name, kept in layers.items() if ignores or not kept.flatten(1).any(1).all()]


def _others_like(example: Any, model: nn.Module) -> Iterator[Any]:
    """The example with noise, and twice as long on each axis where the model allows: a constant must hold for all."""
    generator = torch.Generator().manual_seed(0)

    def changed(axis: int | None, own: Tensor) -> Tensor:
        if axis is not None:
            return torch.cat([own, own], axis) if own.ndim > axis else own
        return own + torch.randn(own.shape, generator=generator).to(own) if own.is_floating_point() else own

    for axis in (None, 1, 2):
        other = pytree.tree_map_only(Tensor, partial(changed, axis), example)
        with suppress(RuntimeError, ValueError, IndexError, AssertionError):
            answers(model, other)
            yield other


def shrink(model: nn.Module, example: Any) -> nn.Module:
    """A smaller dense copy of `model` with the same outputs, in eval mode.

    A neuron or channel goes if all its incoming weights are zero, or all its outgoing ones. Layers that a residual
    connection sums lose the channels that are dead in all of them. Each removal is checked on the example, and a
    layer where it would change the outputs, such as one before a LayerNorm, stays as it is.

    Args:
        model: Any module on the CPU. It is left as it is.
        example: A typical input: a tensor, or a tuple or dict of arguments.
    """
    import_extra("torch_pruning", "shrink")
    best, example = plain_copy(model), dict(example) if isinstance(example, Mapping) else example
    frozen = [name for name, weight in best.named_parameters() if not weight.requires_grad]
    best.requires_grad_(True)  # The dependencies are read from the autograd graph.
    first_answers(best, example)
    examples = [example, *_others_like(example, best)]

    def all_answers(version: nn.Module) -> list[Tensor]:
        return [answer for own in examples for answer in answers(version, own)]

    expected, changed = all_answers(best), True
    while changed:  # Removing a neuron can leave another with no reader.
        changed = False
        for name in _suspects(best):
            trial = plain_copy(best)
            try:
                same = _narrow(trial, name, examples) and difference(all_answers(trial), expected) <= _SAME
            except (RuntimeError, ValueError, LookupError):  # The model's code has this layer's width written in.
                continue
            if same:
                best, changed = trial, True
    for name in frozen:
        best.get_parameter(name).requires_grad_(False)
    return best
