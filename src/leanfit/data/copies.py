"""Copies of a row, which must stay on one side of every split."""

from typing import Any

import numpy as np
import pandas as pd

from leanfit.data.lazy import blocks, is_sparse, matrix_of

_SAMPLE_CELLS = 1 << 21


def _row_codes(table: Any) -> np.ndarray:
    """One code for each distinct row, through a 64-bit hash."""
    factors = np.random.default_rng(0).integers(2**63, size=table.shape[1], dtype=np.uint64)
    if is_sparse(table):
        return pd.factorize(matrix_of(table) @ factors.astype(np.float64))[0]
    hashes = np.empty(len(table), np.uint64)
    for rows, block in blocks(table):
        bits = np.nan_to_num(block + np.float32(0), nan=np.pi, copy=False).view(np.uint32)
        hashes[rows] = (bits ^ bits >> np.uint32(15)) @ factors
    return pd.factorize(hashes)[0]


def _repeats(codes: np.ndarray) -> int:
    return len(codes) - 1 - int(codes.max())


def _are_copies(table: Any, same: np.ndarray) -> bool:
    """A table of a few coarse columns repeats rows by chance, and will repeat them in new data too.

    Shuffling each column tells the two apart: chance repeats survive it. Where there are many of those, copying
    still shows, in that next to no row is left without a twin.
    """
    sample = np.asarray(table[: max(_SAMPLE_CELLS // table.shape[1], min(1000, 8 * _SAMPLE_CELLS // table.shape[1]))])
    shuffled = _row_codes(np.random.default_rng(0).permuted(sample, axis=0))
    alone, alone_by_chance = ((np.bincount(codes) == 1).mean() for codes in (same, shuffled))
    return bool(same.max() >= 10 and (_repeats(shuffled) <= 0.2 * len(sample) or alone < alone_by_chance / 4 - 0.02))


def linked(first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray:
    """For the numbers below `size`, codes that are equal where a chain of pairs `first[i]`, `second[i]` joins them."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(size, size))
    return np.asarray(connected_components(links, directed=False)[1])


def join_groups(groups: np.ndarray, same: np.ndarray) -> np.ndarray:
    """Group codes from 0, in which rows that are the `same` share a group. Both are codes from 0."""
    joined = pd.factorize(linked(groups, len(groups) + same, 2 * len(groups))[groups])[0]
    # A row that many of the user's groups have, such as a blank one, would chain them all into one.
    return groups if _repeats(groups) and joined.max() < groups.max() / 2 else joined


def join_copies(table: Any, groups: np.ndarray) -> np.ndarray:
    """Group codes from 0, in which copies of a row share a group."""
    groups, same = pd.factorize(groups)[0], _row_codes(table)
    return join_groups(groups, same) if _repeats(same) and _are_copies(table, same) else groups
