"""Trained members that read the same features, and their predictions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from leanfit.data.targets import Tasks
from leanfit.kernels.sparse_layer import GATE
from leanfit.networks.features import Features
from leanfit.networks.table import TableNetwork
from leanfit.sparse.chain import Chain
from leanfit.sparse.matrix import SparseMatrix

_CHUNK_CELLS = 2_000_000
_SPARSE_BELOW = 0.55


def _chunks(n_rows: int, features: Features, network: TableNetwork, rows_at_once: int) -> list[slice]:
    cells_a_row = features.n_views * features.width + len(network.scale) * network.widths[-1]
    size = max(min(rows_at_once, _CHUNK_CELLS // cells_a_row), 32)
    return [slice(first, first + size) for first in range(0, n_rows, size)]


@dataclass(frozen=True)
class Committee:
    """Networks, or linear models as networks with no hidden layer. Members come a setting's folds at a time."""

    features: Features
    network: TableNetwork

    def __post_init__(self) -> None:
        views = self.network.views
        if self.features.width != self.network.widths[0] or not 0 <= views.min() <= views.max() < self.features.n_views:
            raise ValueError("The networks do not fit their features.")

    def each(self, table: np.ndarray, tasks: Tasks) -> Iterator[tuple[slice, np.ndarray]]:
        """Every member's predictions, (members, rows, outputs), for one stretch of the rows after another."""
        if self._chains is not None:
            size = max(_CHUNK_CELLS // (len(self._chains) * self.network.widths[-1]), 64)
            for first in range(0, len(table), size):
                rows = slice(first, first + size)
                outputs = np.stack([chain.table(table[rows], features) for chain, features in self._chains])
                yield rows, tasks.activate(outputs[..., : tasks.n_outputs])
            return
        numbers = np.arange(len(table))
        for rows in _chunks(len(table), self.features, self.network, 768):
            outputs = self.network.outputs(self.features(table, numbers[rows]))
            yield rows, tasks.activate(outputs[..., : tasks.n_outputs])

    @cached_property
    def _chains(self) -> list[tuple[Chain, list[np.ndarray]]] | None:
        """For pruned networks, each member as a chain that skips its zeros, with the features that it still reads."""
        weights = [layer.weight.detach().numpy() for layer in self.network.stack]
        if len(weights) == 1 or sum(map(np.count_nonzero, weights)) > _SPARSE_BELOW * sum(own.size for own in weights):
            return None
        chains = []
        for member, view in enumerate(self.network.views.tolist()):
            (first, bias), *rest = self.network.folded(member)
            read = first.any(1) if first.any() else np.ones(len(first), bool)
            layers, sharpness = [(first[read], bias), *rest], self.network.sharpness[member].item()
            matrices = [SparseMatrix(weight.T, own, GATE, sharpness) for weight, own in layers[:-1]]
            chain = Chain([*matrices, SparseMatrix(layers[-1][0].T, layers[-1][1])])
            chains.append((chain, [getattr(self.features, spec.name)[view, read] for spec in fields(self.features)]))
        return chains

    def members(self, chosen: np.ndarray) -> "Committee":
        return Committee(self.features, self.network.members(chosen))

    def held_out(
        self,
        read: Callable[[np.ndarray], np.ndarray],
        rows: np.ndarray,
        tasks: Tasks,
        judges: np.ndarray,
        bf16: bool = False,
    ) -> np.ndarray:
        """(settings, rows, outputs): for each row, the mean of those folds that `judges` (folds, rows) marks."""
        n_settings = len(self.network.scale) // len(judges)
        means = np.empty((n_settings, len(rows), tasks.n_outputs), np.float32)
        for chunk in _chunks(len(rows), self.features, self.network, 1536):
            wanted = judges[:, chunk]
            outputs = self.network.outputs(read(rows[chunk]), np.tile(wanted, (n_settings, 1)), bf16)
            row, fold = np.nonzero(wanted.T)
            with np.errstate(all="ignore"):
                picked = tasks.activate(outputs.reshape(n_settings, *wanted.shape, -1)[:, fold, row, : tasks.n_outputs])
            if len(row) > wanted.shape[1]:
                counts = wanted.sum(0)
                picked = np.add.reduceat(picked, counts.cumsum() - counts, axis=1) / counts[:, None]
            means[:, chunk] = picked
        return means
