"""Trained members that read the same features, and their predictions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leanfit.data.lazy import is_sparse, matrix_of
from leanfit.data.targets import Tasks
from leanfit.kernels.sparse_layer import GATE
from leanfit.networks.features import Features
from leanfit.networks.lookup import Lookup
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
        size = max(_CHUNK_CELLS // (len(self.network.scale) * self.network.widths[-1]), 64)
        for rows in (slice(first, first + size) for first in range(0, len(table), size)):
            yield rows, tasks.activate(self._outputs(table[rows])[..., : tasks.n_outputs])

    def _outputs(self, table: Any) -> np.ndarray:
        if is_sparse(table) and len(self.network.stack) == 1 and self.features.are_the_columns:
            matrix, layers = matrix_of(table), (self.network.folded(i)[0] for i in range(len(self.network.scale)))
            return np.stack([matrix @ weight + bias for weight, bias in layers])
        if self._chains is not None and isinstance(table, np.ndarray):
            return np.stack([chain.table(table, features) for chain, features in self._chains])
        if self._lookup is not None and isinstance(table, np.ndarray):
            size = max(_CHUNK_CELLS // (len(self.network.scale) * self.network.widths[1]), 64)
            return np.concatenate(
                [self._lookup.outputs(table[i : i + size]) for i in range(0, len(table), size)], axis=1
            )
        numbers, chunks = np.arange(len(table)), _chunks(len(table), self.features, self.network, 768)
        return np.concatenate([self.network.outputs(self.features(table, numbers[rows])) for rows in chunks], axis=1)

    def mean_of_folds(self, table: Any, tasks: Tasks, judges: np.ndarray) -> np.ndarray:
        """As `held_out`, straight from a table's rows."""
        means = np.empty((len(self.network.scale) // len(judges), len(table), tasks.n_outputs), np.float32)
        for rows, each in self.each(table, tasks):
            shares = judges[:, rows] / judges[:, rows].sum(0, dtype=np.float32)
            means[:, rows] = np.einsum("sfro,fr->sro", each.reshape(len(means), *shares.shape, -1), shares)
        return means

    def __getstate__(self) -> dict[str, Any]:
        return {"features": self.features, "network": self.network}

    @cached_property
    def _lookup(self) -> Lookup | None:
        return Lookup(self.features, self.network) if Lookup.pays(self.features, self.network) else None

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
            chains.append((chain, [own[read] for own in self.features.arrays(view)]))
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
