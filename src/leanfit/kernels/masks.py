"""Dropout masks from a counter hash: any entry can be made, or made again, from its key and position."""

import numpy as np
from numba import float32, uint32

from leanfit.kernels.compile import helper, kernel


@helper
def cutoff(rate: float) -> int:
    return uint32(rate * 4294967296.0)


@helper
def is_kept(key: int, position: int, cut: int) -> bool:
    bits = uint32(uint32(position) * uint32(0x9E3779B1) + uint32(key))
    bits = uint32(uint32(bits ^ uint32(bits >> uint32(16))) * uint32(0x85EBCA6B))
    bits = uint32(uint32(bits ^ uint32(bits >> uint32(13))) * uint32(0xC2B2AE35))
    return bits >= uint32(cut)


@kernel
def fill_masks(masks: np.ndarray, keys: np.ndarray, rates: np.ndarray, inverted: bool) -> None:
    """Fill `masks` (members, entries) with zeros at each member's rate, and 1 or 1 / (1 − rate) elsewhere."""
    for member in range(masks.shape[0]):
        mask, key, cut = masks[member], keys[member], cutoff(rates[member])
        kept = float32(1 / (1 - rates[member]) if inverted else 1)
        for position in range(mask.size):
            mask[position] = kept if is_kept(key, position, cut) else float32(0)
