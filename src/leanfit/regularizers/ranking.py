"""Which weights pruning keeps: one budget, shared between layers whatever their scales."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

BLOCK = 4  # Consecutive outputs in a block.


class _Groups(NamedTuple):
    """The groups of one layer that are still there. `costs` is None where each costs one."""

    energies: np.ndarray
    costs: np.ndarray | None
    alive: np.ndarray
    total_cost: int


def _groups(weight: np.ndarray, mask: np.ndarray, pattern: str) -> _Groups:
    with np.errstate(over="ignore"):  # A member that has diverged must not stop the others.
        squares = np.square(weight)
        if pattern == "weight":
            energies, alive = squares, mask > 0
        elif pattern == "neuron":
            energies, alive = squares.mean(1), mask[:, 0] > 0
        else:
            starts = np.arange(0, len(weight), BLOCK)
            sizes = np.minimum(len(weight) - starts, BLOCK)[:, None]
            energies = np.add.reduceat(squares, starts) / sizes.astype(np.float32)
            alive = mask[::BLOCK] > 0
    costs = np.broadcast_to(sizes, alive.shape)[alive] if pattern == "block" else None
    total = len(weight) if pattern == "neuron" else weight.size
    return _Groups(np.nan_to_num(energies[alive], copy=False), costs, alive, total)


def _share_out(ranked: Sequence[np.ndarray], budget: int) -> list[int]:
    """How much of the budget each layer gets, given its energies from the largest down.

    A weight's score is its share of the energy of the weights that are at least as large, in its own layer
    (layer-adaptive magnitude pruning). So scale does not matter, and every layer's largest scores 1.
    """
    scores = np.concatenate([own / (np.cumsum(own, dtype=np.float64) + 1e-300) for own in ranked])
    starts = np.cumsum([0, *map(len, ranked[:-1])])
    scores[starts] = np.inf
    budget = min(max(budget, len(ranked)), len(scores))
    chosen = np.zeros(len(scores), bool)
    chosen[np.argpartition(scores, -budget)[-budget:]] = True
    return [int(own.sum()) for own in np.split(chosen, starts[1:])]


def next_masks(
    weights: Sequence[np.ndarray], masks: Sequence[np.ndarray], sparsity: float, pattern: str
) -> list[np.ndarray]:
    """Narrow the masks of (outputs, inputs) matrices to `sparsity` overall. What is masked stays masked."""
    layers = [_groups(weight, mask, pattern) for weight, mask in zip(weights, masks, strict=True)]
    ranked = [np.sort(e if costs is None else e.repeat(costs))[::-1] for e, costs, _, _ in layers]
    total = sum(layer.total_cost for layer in layers)
    counts = _share_out(ranked, total - round(sparsity * total))
    narrowed, unspent = [], 0
    for weight, (energies, costs, alive, _), own, count in zip(weights, layers, ranked, counts, strict=True):
        least = own[count - 1]
        kept, tied = energies > least, np.flatnonzero(energies == least)
        # Whole blocks may not fill a layer's share. The next layer gets what is left.
        unspent += count - int(kept.sum() if costs is None else costs[kept].sum())
        spent = np.cumsum(np.ones(len(tied), int) if costs is None else costs[tied])
        taken = max(int(np.searchsorted(spent, unspent, "right")), int(not kept.any()))
        kept[tied[:taken]] = True
        unspent -= spent[taken - 1] if taken else 0
        alive[alive] = kept
        if pattern == "block":
            alive = alive.repeat(BLOCK, 0)[: len(weight)]
        narrowed.append(np.broadcast_to(alive.reshape(len(weight), -1), weight.shape))
    return narrowed
