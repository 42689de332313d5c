"""Cells on their way from a file to a table. An empty cell is null."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leanfit.data.files.limits import check_shape
from leanfit.data.files.options import ColumnFormat

TEXT = pa.large_string()
NO_TEXT = pa.scalar(None, TEXT)

# These mean "missing" among numbers and dates only: in a text column they are categories.
GAP_WORDS = frozenset(
    {"", "?", "-", "--", "–", "—", ".", "..", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "nil", "\\n"}
    | {"<na>", "(null)", "#n/a", "#na", "#null!", "#div/0!", "#value!", "#ref!", "#num!", "#name?"}
)


@dataclass(frozen=True)
class Grid:
    """Every row of a text file or sheet, titles and all, padded to one width."""

    columns: list[pa.ChunkedArray]
    lines: np.ndarray
    widths: np.ndarray  # cells in each row before padding

    @classmethod
    def from_rows(cls, rows: Iterable[tuple[int, Sequence[str]]]) -> "Grid":
        """From (line, cells) pairs, in batches so that few cells are Python objects at once."""
        rows, lines, batches = iter(rows), [], []
        while batch := list(islice(rows, 4096)):
            lines += [line for line, _ in batch]
            batches.append(pa.array([cells for _, cells in batch], pa.large_list(TEXT)))
        lists = pa.chunked_array(batches, pa.large_list(TEXT))
        widths = pc.list_value_length(lists).to_numpy()
        check_shape(len(widths), int(widths.max(initial=0)))
        cells = pc.list_flatten(lists).combine_chunks()
        cells = pc.if_else(pc.equal(pc.utf8_trim_whitespace(cells), ""), NO_TEXT, cells)
        starts = np.cumsum(widths) - widths
        columns = [
            pa.chunked_array([cells.take(pa.array(starts + position, mask=widths <= position))])
            for position in range(widths.max(initial=0))
        ]
        return cls(columns, np.array(lines, dtype=np.int64), widths)

    def first(self, n_rows: int) -> "Grid":
        return Grid([column[:n_rows] for column in self.columns], self.lines[:n_rows], self.widths[:n_rows])

    def rows(self, indices: Sequence[int] | np.ndarray) -> list[list[str]]:
        """A few rows as Python strings without surrounding spaces."""
        if not len(indices):
            return []
        first, span = min(indices), max(indices) - min(indices) + 1
        within = pa.array(np.asarray(indices) - first)
        columns = [column.slice(first, span).take(within).to_pylist() for column in self.columns]
        return [[(cell or "").strip() for cell in row] for row in zip(*columns, strict=True)]


@dataclass(frozen=True)
class Cells:
    """The data rows under their column names, not yet interpreted."""

    columns: dict[str, pa.ChunkedArray]
    lines: np.ndarray
    delimiter: str | None = None  # None for a format that has numbers of its own
    shown_earlier: Mapping[str, ColumnFormat] = field(default_factory=dict)  # in earlier parts of the same file

    def place(self, row: int) -> str:
        return f"{'line' if self.delimiter else 'row'} {self.lines[row]}"


def as_mask(flags: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.asarray(flags.fill_null(False))


def matches(values: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    return as_mask(pc.match_substring_regex(values, f"^(?:{pattern})$"))
