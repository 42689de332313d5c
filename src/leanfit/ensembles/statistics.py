"""For columns of many categories: each category's mean target, as further columns of the compact table.

Every fold gets its own columns, made from its training rows alone, and a training row's value leaves out the
part of the rows that it is in. Otherwise the value would hand a network the row's own label.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leanfit.data.targets import Tasks

MANY_LEVELS = 24
_MOST_OUTPUTS, _INNER_PARTS = 6, 8


def summarised(n_levels: Sequence[int], n_outputs: int) -> list[tuple[int, int]]:
    """The pairs of a column and an output that get a statistic."""
    outputs = [1] if n_outputs == 2 else range(min(n_outputs, _MOST_OUTPUTS))
    return [(column, output) for column, n in enumerate(n_levels) if n > MANY_LEVELS for output in outputs]


@dataclass(frozen=True)
class Statistics:
    """`means[i]` is (folds, levels) for the compact column `sources[i]`. They fill the table's last columns."""

    sources: list[int]
    means: list[np.ndarray]

    @property
    def n_columns(self) -> int:
        return sum(len(means) for means in self.means)

    def columns_of(self, fold: int, first: int) -> list[int]:
        return [first + i * len(means) + fold for i, means in enumerate(self.means)]

    def appended(self, table: np.ndarray) -> np.ndarray:
        """A compact table that has no room for these columns yet, with them."""
        return self.fill(np.pad(table, [(0, 0), (0, self.n_columns)])) if self.means else table

    def fill(self, table: np.ndarray) -> np.ndarray:
        first = table.shape[1] - self.n_columns
        for source, means in zip(self.sources, self.means, strict=True):
            known = ~np.isnan(table[:, source])
            table[:, first : first + len(means)] = (
                means[:, np.where(known, table[:, source], 0).astype(np.intp)] * known
            ).T
            first += len(means)
        return table


def _prior_weight(sums: np.ndarray, counts: np.ndarray) -> float:
    """How many average rows to add to each level: the variance within levels over that between them."""
    seen = counts > 0
    between = (np.sum(sums[seen] ** 2 / counts[seen]) - seen.sum()) / max(counts.sum() - seen.sum(), 1.0)
    between = np.clip(between, 0.01, 0.9)
    return float((1 - between) / between)


def fit_statistics(
    table: np.ndarray, n_levels: Sequence[int], tasks: Tasks, labels: np.ndarray, training: np.ndarray,
    weights: np.ndarray, groups: np.ndarray, rng: np.random.Generator,
) -> Statistics:  # fmt: skip
    """Fill the table's spare columns. `training` is the plan's (folds, rows), and `weights` has one for each row."""
    pairs = summarised(n_levels, tasks.n_outputs)
    part = rng.integers(_INNER_PARTS, size=groups.max() + 1)[groups]
    means = [np.zeros((len(training), n_levels[source]), np.float32) for source, _ in pairs]
    for i, (source, output) in enumerate(pairs):
        wanted = tasks.dense_output(labels, output)
        known, labelled, size = ~np.isnan(table[:, source]), ~np.isnan(wanted), n_levels[source]
        level, target = np.where(known, table[:, source], 0).astype(np.intp), np.nan_to_num(wanted)
        for fold, own in enumerate(training * (weights * labelled)):
            if not own.any():
                continue
            own = own / own[own > 0].mean()
            centred = target - np.average(target, weights=own)
            standard = centred / (np.sqrt(np.average(centred**2, weights=own)) or 1.0)
            sums, counts = (
                np.bincount(part * size + level, values * known, _INNER_PARTS * size).reshape(_INNER_PARTS, size)
                for values in (own * standard, own)
            )
            prior = _prior_weight(sums.sum(0), counts.sum(0))
            means[i][fold] = sums.sum(0) / (counts.sum(0) + prior)
            others = (sums.sum(0) - sums) / (counts.sum(0) - counts + prior)
            column = len(n_levels) + i * len(training) + fold
            table[:, column] = np.where(own > 0, others[part, level], means[i][fold, level]) * known
    return Statistics([source for source, _ in pairs], means)
