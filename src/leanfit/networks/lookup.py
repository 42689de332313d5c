"""Trained table networks, predicting without expanding the table.

A column's bins fill up one after another, so all that they add to the first layer lies between two rows of a table
of running sums; and a category picks one row. That is two reads a column, in place of a product for every bin.
"""

from itertools import pairwise

import numpy as np
import torch

from leanfit.hardware import spread
from leanfit.kernels.features import LEVEL, RAMP
from leanfit.kernels.lookup import TERMS_AT_ONCE, find_terms, sum_terms
from leanfit.networks.features import Features
from leanfit.networks.perceptron import Perceptrons
from leanfit.networks.table import TableNetwork

_FEATURES_A_TERM = 2.5  # From here on, looking up is quicker than multiplying.
_WORTH_A_THREAD = 300_000  # Multiplications.


def _starts(features: Features, view: int) -> np.ndarray:
    """Where each run of one column's bins or levels starts, and the last one ends. Any other feature is a run."""
    source, shape = features.source[view], features.shape[view]
    goes_on = (source[1:] == source[:-1]) & (shape[1:] == shape[:-1]) & np.isin(shape[1:], (RAMP, LEVEL))
    return np.flatnonzero(np.r_[True, ~goes_on, True])


class Lookup:
    def __init__(self, features: Features, network: TableNetwork) -> None:
        self._features, self._views, self._sharpness = features, network.views.numpy(), network.sharpness.numpy()
        self._starts = [_starts(features, view) for view in range(features.n_views)]
        self._n_terms = -(-self.count_terms(features) // TERMS_AT_ONCE) * TERMS_AT_ONCE
        (size, width), first = (len(self._views), network.widths[1]), network.stack[0]
        self._biases = first.bias.detach().numpy()
        self._sums = np.zeros((size, features.width + max(map(len, self._starts)), width), np.float32)
        folded = network.scale.detach().numpy()[..., None] * first.weight.detach().numpy()
        for view in np.unique(self._views):
            members = np.flatnonzero(self._views == view)
            self._fill(view, members, folded[members])
        self._rest = Perceptrons(
            network.stack[1:], network.widths[1:], np.arange(size), self._sharpness, torch.ones(size, width)
        )

    @staticmethod
    def count_terms(features: Features) -> int:
        each = (features.shape[view, _starts(features, view)[:-1]] for view in range(features.n_views))
        return max(len(shapes) + int((shapes == RAMP).sum()) for shapes in each)

    @classmethod
    def pays(cls, features: Features, network: TableNetwork) -> bool:
        return len(network.stack) > 1 and features.width >= _FEATURES_A_TERM * cls.count_terms(features)

    def _fill(self, view: int, members: np.ndarray, weights: np.ndarray) -> None:
        """A run has one row more than it has features: for a value below all its bins, or a level that is rare."""
        starts, shapes, centres = self._starts[view], self._features.shape[view], self._features.centre[view]
        for run, (first, end) in enumerate(pairwise(starts.tolist())):
            own, rows = weights[:, first:end], np.zeros((len(members), end - first + 1, weights.shape[2]), np.float32)
            if shapes[first] == RAMP:
                np.cumsum(own, 1, out=rows[:, 1:])
            else:
                rows[:, :-1] = own
            if shapes[first] in (RAMP, LEVEL):
                rows -= (centres[first:end] @ own)[:, None]
            self._sums[members, first + run : end + run + 1] = rows

    def outputs(self, table: np.ndarray) -> np.ndarray:
        """(members, rows, outputs), for a compact table."""
        features, shape = self._features, (self._features.n_views, len(table), self._n_terms)
        features.check(table)
        places, factors = np.zeros(shape, np.uint32), np.zeros(shape, np.float32)
        for view, starts in enumerate(self._starts):
            find_terms(
                np.ascontiguousarray(table, np.float32), starts, *features.arrays(view), places[view], factors[view]
            )
        units = np.empty((len(self._views), len(table), self._sums.shape[2]), np.float32)
        arrays = self._sums, self._biases, self._sharpness, self._views, places, factors, units
        spread(sum_terms, *arrays, tasks=1 + units.size * self._n_terms // _WORTH_A_THREAD)
        return self._rest.outputs(units, None, False)
