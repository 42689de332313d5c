"""Trained members that read the same features, and their predictions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from leanfit.data.targets import Tasks
from leanfit.networks.features import Features
from leanfit.networks.table import TableNetwork

_CHUNK_CELLS = 2_000_000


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
        rows = np.arange(len(table))
        for chunk in _chunks(len(table), self.features, self.network, 768):
            yield (
                chunk,
                tasks.activate(self.network.outputs(self.features(table, rows[chunk]))[..., : tasks.n_outputs]),
            )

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
