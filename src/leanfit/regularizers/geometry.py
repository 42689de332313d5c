"""Augmentations that move a picture. Those next to each other in a recipe read the pixels once between them."""

from dataclasses import KW_ONLY, dataclass
from itertools import takewhile
from typing import Any

import numpy as np
from torch import Tensor

from leanfit.errors import SettingError
from leanfit.regularizers.batch import BatchPart
from leanfit.regularizers.pixels import check_pictures, warp
from leanfit.regularizers.site import Site
from leanfit.regularizers.strengths import Strength, strength_field

MAX_VIEWS = 10


def _unmoved(n: int) -> np.ndarray:
    return np.tile(np.eye(3), (n, 1, 1))


def flips(n: int, probability: float, rng: np.random.Generator, vertical: bool = False) -> np.ndarray:
    """Matrices for `warp` that mirror each picture with this probability."""
    matrices, axis = _unmoved(n), int(vertical)
    matrices[:, axis, axis] = np.where(rng.random(n) < probability, -1, 1)
    return matrices


def shifts(n: int, most: float, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Matrices that shift by whole pixels, so that nothing is blurred. `size` is (width, height)."""
    matrices, reach = _unmoved(n), np.maximum(np.round(most * np.array(size)), 1).astype(int)
    matrices[:, :2, 2] = rng.integers(-reach, reach + 1, (n, 2))
    return matrices


def rotations(n: int, degrees: float, rng: np.random.Generator) -> np.ndarray:
    """Matrices that turn about the centre, by up to `degrees` either way."""
    matrices, angles = _unmoved(n), np.radians(rng.uniform(-degrees, degrees, n))
    matrices[:, 0, 0] = matrices[:, 1, 1] = np.cos(angles)
    matrices[:, 0, 1], matrices[:, 1, 0] = -np.sin(angles), np.sin(angles)
    return matrices


def crops(n: int, most: float, stretch: float, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Matrices that enlarge a box inside the picture, which lacks up to `most` of its area."""
    areas, ratios = rng.uniform(1 - most, 1, n), stretch ** rng.uniform(-1, 1, n)
    matrices, sides = _unmoved(n), np.minimum(np.sqrt(np.c_[areas * ratios, areas / ratios]), 1)
    matrices[:, [0, 1], [0, 1]] = sides
    matrices[:, :2, 2] = (1 - sides) * size * rng.uniform(-0.5, 0.5, (n, 2))
    return matrices


@dataclass(frozen=True, repr=False)
class _Move(BatchPart):
    """Targets with the picture's height and width, as in segmentation, move with it."""

    def matrices(self, strength: float, n: int, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError

    def _joins(self, other: Site) -> bool:
        part = other.part
        return isinstance(part, _Move) and (part.inputs, part.targets) == (self.inputs, self.targets)

    def augment(self, site: Site, batch: Any) -> Any:
        sites = site.run.sites
        position = sites.index(site)
        if position and self._joins(sites[position - 1]):  # The first of the row has made this move too.
            return batch
        x, total = self.read(batch, "inputs"), None
        check_pictures(x, site.name)
        for own in takewhile(self._joins, sites[position:]):
            part: Any = own.part
            if strength := own.value(getattr(part, next(iter(part.rules())))):
                matrices = part.matrices(strength, len(x), (x.shape[3], x.shape[2]), own.rng())
                total = matrices if total is None else total @ matrices
        if total is None:
            return batch
        moved = {"inputs": warp(x, total, fused=site.run.fused)}
        y = self.find(batch, "targets")
        if isinstance(y, Tensor) and y.ndim >= 3 and y.shape[-2:] == x.shape[2:]:
            planes = y.reshape(len(y), -1, *x.shape[2:])
            moved["targets"] = warp(planes if y.is_floating_point() else planes.long(), total).to(y).reshape(y.shape)
        return self.write(batch, **moved)


@dataclass(frozen=True, repr=False)
class Flip(_Move):
    """Mirror each picture with this `probability`: left to right, or with `vertical`, top to bottom."""

    probability: Strength = strength_field(0.5, at_most=1.0, per_member=False)
    _: KW_ONLY
    vertical: bool = False

    def matrices(self, strength: float, n: int, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        return flips(n, strength, rng, self.vertical)


@dataclass(frozen=True, repr=False)
class Shift(_Move):
    """Shift each picture by whole pixels, up to the fraction `most` of its side in each direction."""

    most: Strength = strength_field(0.1, below=1.0, per_member=False)

    def matrices(self, strength: float, n: int, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        return shifts(n, strength, size, rng)


@dataclass(frozen=True, repr=False)
class Rotate(_Move):
    """Turn each picture about its centre, by up to `degrees` either way."""

    degrees: Strength = strength_field(10.0, at_most=180.0, per_member=False)

    def matrices(self, strength: float, n: int, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        return rotations(n, strength, rng)


@dataclass(frozen=True, repr=False)
class ResizedCrop(_Move):
    """Cut a box out of each picture, and enlarge it to the picture's size.

    Args:
        most: The largest fraction of the area that is cut away.
        stretch: The most by which the box's shape differs from the picture's, as a ratio.
    """

    most: Strength = strength_field(0.4, below=1.0, per_member=False)
    _: KW_ONLY
    stretch: float = 1.25

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.stretch <= 10:
            raise SettingError(f"ResizedCrop's stretch must be from 1 to 10; got {self.stretch!r}.")

    def matrices(self, strength: float, n: int, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        return crops(n, strength, self.stretch, size, rng)


def views(n: int, size: tuple[int, int], mirrored: bool) -> np.ndarray:
    """Matrices for `n` fixed views to predict from: the picture, then small shifts, each also mirrored if asked."""
    step = np.maximum(np.round(np.array(size) / 28), 1)
    moves = [
        [[side, 0, step[0] * x], [0, 1, step[1] * y], [0, 0, 1]]
        for x, y in ((0, 0), (1, 1), (-1, -1), (1, -1), (-1, 1), (1, 0), (-1, 0), (0, 1), (0, -1), (2, 0))
        for side in (1, -1)[: 1 + mirrored]
    ]
    if not 1 <= n <= MAX_VIEWS:
        raise SettingError(f"views must be from 1 to {MAX_VIEWS}; got {n!r}.")
    return np.array(moves[:n], float)
