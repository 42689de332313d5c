"""Pictures that occur twice, even at another size or quality. They are found through thumbnails."""

import zlib

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import adaptive_avg_pool2d

from leanfit.data.copies import linked
from leanfit.data.lazy import blocks

SIDE = 8
# Two thumbnails are one picture if they differ by less than both: grey levels, and a share of their contrast.
_LEVELS, _OF_CONTRAST = 3.0, 0.07
_BRIGHTNESS = np.array([0.299, 0.587, 0.114], np.float32)
_NEIGHBOURS, _MOST_VERSIONS, _DIRECTIONS = 3, 12, 12


def thumbnails(pictures: np.ndarray) -> np.ndarray:
    """(pictures, height, width, channels) as rows of 8 × 8 × channels bytes."""
    small = adaptive_avg_pool2d(torch.from_numpy(pictures.astype(np.float32)).permute(0, 3, 1, 2), SIDE)
    return small.round().byte().flatten(1).numpy()


def hashes(pictures: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(own) << 32 | zlib.adler32(own) for own in np.ascontiguousarray(pictures)], np.uint64)


def _looks(small: np.ndarray) -> np.ndarray:
    """A thumbnail's brightness, and its mean colour: JPEG keeps the rest of the colour only roughly."""
    planes = small.reshape(len(small), small.shape[1] // SIDE**2, SIDE**2).astype(np.float32)
    return np.c_[_BRIGHTNESS @ planes if planes.shape[1] == 3 else planes[:, 0], 2 * planes.mean(2)]


def _near_pairs(small: np.ndarray) -> np.ndarray:
    from scipy.spatial import KDTree

    sample = _looks(small[:: 1 + len(small) // 2000])
    axes = np.linalg.svd(sample - sample.mean(0), full_matrices=False)[2][:_DIRECTIONS].T
    # Distances only shrink along a few axes, so the tree misses no pair, and each is then checked in full.
    points = np.concatenate([_looks(block) @ axes for _, block in blocks(small)])
    tree, pairs = KDTree(points), []
    for rows, block in blocks(small):
        _, nearest = tree.query(points[rows], 1 + _NEIGHBOURS, distance_upper_bound=_LEVELS * len(axes) ** 0.5)
        own, rank = np.nonzero((nearest < len(small)) & (nearest != np.arange(len(block))[:, None] + rows.start))
        ours, other = _looks(block[own]), nearest[own, rank]
        apart, contrast = np.sqrt(np.square(ours - _looks(small[other])).mean(1)), ours[:, : SIDE**2].std(1)
        pairs.append(np.c_[own + rows.start, other][apart <= np.minimum(_LEVELS, _OF_CONTRAST * contrast)])
    return np.concatenate(pairs)


def copy_codes(small: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Codes from 0 that copies share, from the `thumbnails` and the `hashes`."""
    _, firsts, same = np.unique(exact, return_index=True, return_inverse=True)
    pairs = _near_pairs(small[firsts])
    codes = linked(pairs[:, 0], pairs[:, 1], len(firsts))
    # A fixed camera's pictures all look alike, and are not copies for that.
    alike = np.bincount(codes)[codes] > _MOST_VERSIONS
    return pd.factorize(np.where(alike, -1 - np.arange(len(codes)), codes)[same])[0]
