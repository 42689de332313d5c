"""A compact table's columns as a network's inputs. The table stays compact; a batch is expanded at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from leanfit.data.lazy import blocks, narrowed
from leanfit.hardware import spread
from leanfit.kernels.features import LEVEL, MISSING, RAMP, RAW, SHAPES, SOFT, expand

MAX_LEVELS = 72  # Rarer categories get no input of their own.
_SAMPLE_ROWS, _SAMPLE_CELLS = 8192, 10_000_000
_WORTH_A_THREAD = 60_000  # Features.
_MOST_KEPT_CELLS, _MOST_KEPT_ON_A_GPU = 12_000_000, 50_000_000


class Feature(NamedTuple):
    """(column − origin) × slope, put through one of the shapes of `kernels.features`."""

    source: int
    shape: int
    origin: float = 0.0
    slope: float = 1.0


_PADDING = Feature(0, RAW, 0.0, 0.0)


def sample_rows(rows: np.ndarray, most: int = _SAMPLE_ROWS) -> np.ndarray:
    """At most `most` of the rows, the same ones at each call."""
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def column_features(sample: np.ndarray, source: int, n_levels: int, bins: int | None) -> list[Feature]:
    """The inputs that one column gives. With `bins=None`, those of a linear model: numbers stay unclipped."""
    if n_levels:
        # Two levels need both inputs, so that an unseen one can fall between them.
        return [Feature(source, LEVEL, level) for level in range(min(n_levels, MAX_LEVELS))]
    known = sample[~np.isnan(sample)].astype(np.float64)
    features = [Feature(source, MISSING)] if len(known) < len(sample) else []
    if bins is None:
        return [*features, Feature(source, RAW, 0.0, 1 / size if len(known) and (size := known.std()) > 1e-12 else 0.0)]
    features.append(Feature(source, SOFT))
    if bins and len(known):
        known.sort()
        edges = np.unique(known[np.linspace(0, len(known) - 1, bins + 1).astype(int)].astype(np.float32))
        if len(edges) < bins // 2:  # A few values fill most quantiles, so bin the others' range too.
            distinct = np.unique(known)
            edges = np.union1d(
                edges, distinct[np.linspace(0, len(distinct) - 1, bins // 2).astype(int)].astype(np.float32)
            )
        if len(edges) > 2:
            features += [
                Feature(source, RAMP, low, 1 / max(gap, 1e-30)) for low, gap in zip(edges, np.diff(edges), strict=False)
            ]
    return features


@dataclass(frozen=True)
class Features:
    """One list of features for each view, padded to one length. Every array is (views, features)."""

    source: np.ndarray
    shape: np.ndarray
    origin: np.ndarray
    slope: np.ndarray
    centre: np.ndarray

    def __post_init__(self) -> None:
        arrays = (self.source, self.shape, self.origin, self.slope, self.centre)
        kinds = [(array.dtype.name, array.shape) for array in arrays]
        wanted = [(kind, self.source.shape[:2]) for kind in ("int32", "int32", "float32", "float32", "float32")]
        if kinds != wanted or self.source.ndim != 2 or self.source.min() < 0 or not np.isin(self.shape, SHAPES).all():
            raise ValueError("The features' arrays do not fit each other.")

    @cached_property
    def _last_source(self) -> int:
        return int(self.source.max())

    @classmethod
    def fit(
        cls,
        table: np.ndarray,
        rows: np.ndarray,
        n_levels: Sequence[int],
        columns: Sequence[Sequence[int]],
        bins: int | None,
    ) -> Self:
        """Features of `columns[view]` for each view, centred on `rows`. `n_levels` is 0 for a column of numbers."""
        used = np.array(sorted(set().union(*columns)))
        rows = sample_rows(rows, max(min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(used)), 256))
        sample = np.asfortranarray(narrowed(table[rows], used))
        own = {
            c: column_features(values, c, n_levels[c], bins) for c, values in zip(used.tolist(), sample.T, strict=True)
        }
        views = [[feature for column in chosen for feature in own[column]] for chosen in columns]
        width = max(1, *map(len, views))
        source, shape, origin, slope = np.array([view + [_PADDING] * (width - len(view)) for view in views]).transpose(
            2, 0, 1
        )
        whole = [np.ascontiguousarray(array, np.int32) for array in (source, shape)]
        features = cls(*whole, *(np.ascontiguousarray(array, np.float32) for array in (origin, slope, 0 * slope)))
        sums = sum(
            features(table, part).sum(1, dtype=np.float64) for part in np.array_split(rows, 1 + len(rows) // 512)
        )
        known = (~np.isnan(sample)).sum(0)[np.searchsorted(used, features.source)]
        features.centre[:] = sums / np.maximum(np.where(features.shape == MISSING, len(rows), known), 1)
        return features

    @property
    def n_views(self) -> int:
        return len(self.source)

    @property
    def width(self) -> int:
        return int(self.source.shape[1])

    def check(self, table: Any) -> None:
        if table.shape[1] <= self._last_source:
            raise ValueError(f"Expected {self._last_source + 1} columns or more, got shape {table.shape}.")

    def arrays(self, view: int) -> list[np.ndarray]:
        return [own[view] for own in (self.source, self.shape, self.origin, self.slope, self.centre)]

    def view(self, table: np.ndarray, rows: np.ndarray, view: int, out: np.ndarray | None = None) -> np.ndarray:
        self.check(table)
        out = np.empty((len(rows), self.width), np.float32) if out is None else out
        self._expand(table, rows, [view], out[None])
        return out

    def _expand(self, table: Any, rows: np.ndarray, views: Sequence[int], out: np.ndarray) -> None:
        if isinstance(table, np.ndarray) and table.dtype == np.float32:
            for view, own in zip(views, out, strict=True):
                spread(expand, table, rows, *self.arrays(view), own, tasks=1 + own.size // _WORTH_A_THREAD)
            return
        used, renumbered = self._on_used_columns
        for stretch, block in blocks(narrowed(table[rows], used)):
            renumbered._expand(np.ascontiguousarray(block, np.float32), np.arange(len(block)), views, out[:, stretch])

    @cached_property
    def _on_used_columns(self) -> tuple[np.ndarray, "Features"]:
        used, source = np.unique(self.source, return_inverse=True)
        return used, replace(self, source=source.reshape(self.source.shape).astype(np.int32))

    def __call__(self, table: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """(views, rows, features) for these rows of the table."""
        self.check(table)
        out = np.empty((self.n_views, len(rows), self.width), np.float32)
        self._expand(table, rows, range(self.n_views), out)
        return out

    @classmethod
    def as_they_are(cls, width: int) -> Self:
        """Every column, unchanged: a linear model can then multiply a sparse table without expanding it."""
        zeros = np.zeros((1, width), np.float32)
        return cls(np.arange(width, dtype=np.int32)[None], np.full((1, width), RAW, np.int32), zeros, zeros + 1, zeros)

    @cached_property
    def are_the_columns(self) -> bool:
        plain = self.as_they_are(self.width)
        return all(np.array_equal(getattr(self, spec.name), getattr(plain, spec.name)) for spec in fields(self))

    def reader(self, table: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """From rows to their features, for a table that is read again and again. A small one is expanded once."""
        if len(table) * self.source.size > _MOST_KEPT_CELLS:
            return partial(self, table)
        return partial(self(table, np.arange(len(table))).take, axis=1)

    def device_reader(self, table: np.ndarray, device: torch.device) -> Callable[[Tensor], Tensor]:
        """`reader` in plain PyTorch, with the compact table kept on the device."""
        compact = torch.as_tensor(table, device=device)
        source = torch.as_tensor(self.source, dtype=torch.int64, device=device)
        shape, origin, slope, centre = (
            torch.as_tensor(own[:, None], device=device) for own in (self.shape, self.origin, self.slope, self.centre)
        )

        def read(rows: Tensor) -> Tensor:
            t = (compact[rows][:, source].transpose(0, 1) - origin) * slope
            value = torch.where(shape == SOFT, t * (1 + t * t / 9).rsqrt(), t)
            value = torch.where(shape == RAMP, t.clamp(0, 1), value)
            value = torch.where(shape == LEVEL, (t == 0) + 0 * t, value)
            return (torch.where(shape == MISSING, t.isnan().float(), value) - centre).nan_to_num(0.0)

        if len(table) * self.source.size > _MOST_KEPT_ON_A_GPU:
            return read
        return partial(torch.index_select, read(torch.arange(len(table), device=device)), 1)
