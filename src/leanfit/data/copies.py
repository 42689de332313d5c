"""Copies of a row, which must stay on one side of every split."""

import numpy as np
import pandas as pd

_BLOCK_CELLS, _SAMPLE_CELLS = 1 << 18, 1 << 21


def _row_codes(table: np.ndarray) -> np.ndarray:
    """One code for each distinct row, through a 64-bit hash."""
    factors = np.random.default_rng(0).integers(2**63, size=table.shape[1], dtype=np.uint64)
    hashes, height = np.empty(len(table), np.uint64), max(_BLOCK_CELLS // table.shape[1], 1)
    for first in range(0, len(table), height):
        bits = np.nan_to_num(table[first : first + height] + np.float32(0), nan=np.pi).view(np.uint32).astype(np.uint64)
        hashes[first : first + height] = (bits ^ bits >> np.uint64(15)) @ factors
    return pd.factorize(hashes)[0]


def _repeats(codes: np.ndarray) -> int:
    return len(codes) - 1 - int(codes.max())


def _are_copies(table: np.ndarray, same: np.ndarray) -> bool:
    """A table of a few coarse columns repeats rows by chance, and will repeat them in new data too.

    Shuffling each column tells the two apart: chance repeats survive it. Where there are many of those, copying
    still shows, in that next to no row is left without a twin.
    """
    sample = table[: max(_SAMPLE_CELLS // table.shape[1], 1000)]
    shuffled = _row_codes(np.random.default_rng(0).permuted(sample, axis=0))
    alone, alone_by_chance = ((np.bincount(codes) == 1).mean() for codes in (same, shuffled))
    return bool(same.max() >= 10 and (_repeats(shuffled) <= 0.2 * len(sample) or alone < alone_by_chance / 4 - 0.02))


def join_copies(table: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Group codes from 0, in which copies of a row share a group."""
    groups, same = pd.factorize(groups)[0], _row_codes(table)
    if not _repeats(same) or not _are_copies(table, same):
        return groups
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    n = len(groups)
    links = coo_array((np.ones(n, bool), (groups, n + same)), shape=(2 * n, 2 * n))
    joined = pd.factorize(connected_components(links, directed=False)[1][groups])[0]
    # A row that many of the user's groups have, such as a blank one, would chain them all into one.
    return groups if _repeats(groups) and joined.max() < groups.max() / 2 else joined
