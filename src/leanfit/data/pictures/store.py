"""Decoded pictures, or their features: in memory while they are few, and in a temporary file beyond that."""

import threading
import weakref
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile, gettempdir
from typing import Any

import numpy as np

from leanfit.data.lazy import LazyTable
from leanfit.errors import DataError

IN_MEMORY_BYTES = 32 * 2**20


class Store:
    """Rows of one length and type. It reads the file and does not map it, so memory stays flat."""

    def __init__(self, width: int, dtype: Any) -> None:
        self.width, self.dtype, self.n_rows = width, np.dtype(dtype), 0
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES, buffering=0, prefix="leanfit-")  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.width, self.dtype), self.load(np.arange(self.n_rows))

    def __setstate__(self, rows: np.ndarray) -> None:
        self.append(rows)

    def append(self, rows: np.ndarray) -> None:
        data = np.ascontiguousarray(rows, self.dtype).ravel().data.cast("B")
        try:
            self._file.seek(0, 2)
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise DataError(
                f"Cannot keep the pictures in {gettempdir()}: {error.strerror}. Set TMPDIR to a folder with room."
            ) from error
        self.n_rows += len(rows)

    def load(self, rows: np.ndarray) -> np.ndarray:
        loaded = np.empty((len(rows), self.width), self.dtype)
        with self._lock:
            for offset, row in zip((rows * (self.width * self.dtype.itemsize)).tolist(), loaded, strict=True):
                self._file.seek(offset)
                self._file.readinto(row)
        return loaded


@dataclass(frozen=True, eq=False)
class Pictures(LazyTable):
    """Pictures that have been read. `items` and `problems` go by the store's rows, whichever `rows` chooses.

    Attributes:
        reader: What read them, and must read the pictures to predict.
        items: The pictures as they were given.
        problems: Why each unreadable picture is so.
    """

    reader: Any
    items: Any
    problems: dict[int, str]

    def readable(self) -> np.ndarray:
        return ~np.isin(self.rows, list(self.problems))
