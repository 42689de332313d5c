"""Pictures as the rows of a table: their pixels, or a backbone's features."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch

from leanfit.data.lazy import LazyTable, blocks
from leanfit.data.pictures import copies
from leanfit.data.pictures.framing import Framing
from leanfit.data.pictures.store import Pictures, Store
from leanfit.errors import ModelFileError
from leanfit.hardware import Machine
from leanfit.networks.backbone import Backbone
from leanfit.regularizers.geometry import views
from leanfit.regularizers.pixels import warp
from leanfit.report.progress import Progress, silent

_BACKBONE_BATCH = 8  # On a CPU, larger batches leave the cache and are slower.


@dataclass(frozen=True)
class PictureReader:
    """Without a backbone, a row is a thumbnail and then the pixels. Only a convolutional network reads the pixels.

    With one, it is the mean of the features over `n_views` views.
    """

    framing: Framing
    backbone: Backbone | None = None
    n_views: int = 1

    def _features(self, block: np.ndarray, machine: Machine) -> np.ndarray:
        assert self.backbone is not None
        pictures, found = torch.from_numpy(np.array(block)).permute(0, 3, 1, 2), []
        moves = views(self.n_views, (self.framing.width, self.framing.height), mirrored=False)
        for x in pictures.split(_BACKBONE_BATCH if machine.device.type == "cpu" else len(block)):
            seen = (warp(x, np.tile(move, (len(x), 1, 1))) for move in moves)
            found.append(np.mean([self.backbone.features(own, machine.device, machine.bf16) for own in seen], 0))
        return np.concatenate(found)

    def rows_of(self, block: np.ndarray, machine: Machine) -> np.ndarray:
        """For framed pictures, (pictures, height, width, channels)."""
        if self.backbone is not None:
            return self._features(block, machine)
        return np.hstack([copies.thumbnails(block), block.reshape(len(block), -1)])

    def read(self, items: Any, machine: Machine, progress: Progress = silent) -> tuple[Pictures, Callable[[], Any]]:
        """The pictures, and a function that gives codes which copies among them share."""
        stage = "Reading the pictures" if self.backbone is None else "Computing the backbone's features"
        store, problems, small, hashes = None, dict[int, str](), [], []
        progress(stage, 0)
        for block in self.framing.blocks(items, problems):
            rows = self.rows_of(block, machine)
            store = store or Store(rows.shape[1], rows.dtype)
            store.append(rows)
            small.append(copies.thumbnails(block) if self.backbone else rows[:, : -block[0].size].copy())
            hashes.append(copies.hashes(block))
            progress(stage, store.n_rows / len(items))
        assert store is not None
        pictures = Pictures(store, np.arange(len(items)), self, items, problems)
        return pictures, lambda: copies.copy_codes(np.concatenate(small), np.concatenate(hashes))


@dataclass(frozen=True)
class PictureEncoder:
    """Stands where a table's `Encoder` does. A backbone's features become (feature − `centre`) × `factor`."""

    reader: PictureReader
    centre: np.ndarray | None = None
    factor: float = 1.0

    names: ClassVar[list[str]] = ["picture"]

    def __post_init__(self) -> None:
        if (self.centre is None) != (self.reader.backbone is None) or getattr(self.centre, "ndim", 1) != 1:
            raise ValueError("its features do not fit its backbone")

    @classmethod
    def fit(cls, pictures: Pictures) -> Self:
        if pictures.reader.backbone is None:
            return cls(pictures.reader)
        sample = np.asarray(pictures[:: 1 + len(pictures) // 4000])
        # One factor for all, since the backbone has learned how much each feature should count.
        return cls(pictures.reader, sample.mean(0), 1 / (float(sample.var(0).mean()) ** 0.5 + 1e-12))

    @cached_property
    def n_levels(self) -> list[int]:
        return [0] * (copies.SIDE**2 * self.reader.framing.channels if self.centre is None else len(self.centre))

    def blank(self) -> np.ndarray:
        """One row of the table."""
        if self.centre is not None:
            return np.zeros((1, len(self.centre)), np.float32)
        return np.zeros((1, len(self.n_levels) + int(np.prod(self.reader.framing.shape))), np.uint8)

    def transform(self, X: LazyTable, spare_columns: int = 0) -> Any:
        if self.centre is None:
            return X
        if X.shape[1] != len(self.centre):
            raise ModelFileError("The model is damaged: its features do not fit its backbone.")
        table = np.empty((len(X), len(self.centre)), np.float32)
        for rows, block in blocks(X):
            table[rows] = (block - self.centre) * self.factor
        return table
