"""Mostly-zero arrays as their other values and the gaps between them: five bytes for each float32 that is kept."""

import math
from collections.abc import Sequence

import numpy as np

_LONG_GAP = 255


def is_worth_compacting(n_kept: int, size: int) -> bool:
    return size >= 256 and n_kept <= 0.7 * size


def gaps_of(kept: np.ndarray) -> np.ndarray:
    """For a flat boolean mask, how many are skipped before each one kept. A byte of 255 skips 255 and keeps none."""
    gaps = np.diff(np.flatnonzero(np.append(kept, True)), prepend=-1) - 1
    ends = (gaps // _LONG_GAP + 1).cumsum()
    coded = np.full(ends[-1], _LONG_GAP, np.uint8)
    coded[ends - 1] = gaps % _LONG_GAP
    return coded


def positions_of(gaps: np.ndarray, n_values: int, shape: Sequence[int]) -> np.ndarray:
    """The flat positions that `gaps_of` coded. The last gap runs to the end, so the gaps vouch for the size."""
    if gaps.dtype != np.uint8 or gaps.ndim != 1:
        raise ValueError("a sparse tensor's indices are of the wrong type")
    keeps = gaps != _LONG_GAP
    positions = (gaps.astype(np.int64) + keeps).cumsum()[keeps] - 1
    if len(positions) != n_values + 1 or positions[-1] != math.prod(shape) or min(shape, default=1) < 1:
        raise ValueError(f"a sparse tensor's indices are out of range for its shape {tuple(shape)}")
    return positions[:-1]
