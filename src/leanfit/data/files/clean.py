"""The quick way through a large, clean text file: Arrow parses its decimal columns straight into numbers."""

from collections.abc import Collection
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leanfit.data.files.cells import NO_TEXT, TEXT, Cells
from leanfit.data.files.delimited import Dialect, read_by_arrow, split_cells
from leanfit.data.files.layout import find_layout, find_rows
from leanfit.data.files.names import fold
from leanfit.data.files.numbers import COMMON_GAPS, read_plain_numbers
from leanfit.errors import DataError

FROM_BYTES, _END_BYTES = 2**22, 2**17


def _ends(data: bytes, dialect: Dialect, header: bool | None, notes: list[str]) -> tuple[Cells, int] | None:
    """The file's two ends, read in the usual way, and how many lines its header takes. None if any row is skipped."""
    head, tail = data[: data.find(b"\n", _END_BYTES) + 1], data[data.rfind(b"\n", 0, -_END_BYTES) + 1 :]
    try:
        grid = split_cells(head + tail.rstrip(b"\r\n"), dialect)
        layout, first = find_layout(grid, header, None, notes)
        cells = find_rows(grid, layout, first, dialect.delimiter, notes, one_answer_a_row=False)
    except DataError:  # The usual way names the right line.
        return None
    whole = cells.lines.shape == (len(grid.lines) - layout.named,) and len(cells.columns) == len(grid.columns)
    return (cells, int(layout.named)) if whole and head else None


def read_clean(
    data: bytes, dialect: Dialect, header: bool | None, as_text: Collection[str], notes: list[str]
) -> Cells | None:
    """What the usual way would give, or None wherever that is in doubt. The columns `as_text` stay text."""
    own_notes: list[str] = []
    if len(data) < FROM_BYTES or dialect.padded or (ends := _ends(data, dialect, header, own_notes)) is None:
        return None
    (sample, n_skipped), wanted = ends, {fold(part) for name in as_text for part in (name, *name.split(","))}
    plain = {name: fold(name) not in wanted and read_plain_numbers(own) for name, own in sample.columns.items()}
    types = {name: pa.float64() if found and found[1] else TEXT for name, found in plain.items()}
    if pa.float64() not in types.values():
        return None
    table = read_by_arrow(data, dialect, types, ["", *COMMON_GAPS.to_pylist()], n_skipped)
    if table is None:
        return None
    columns = {
        name: pc.if_else(pc.equal(own, ""), NO_TEXT, own) if own.type == TEXT else own
        for name, own in zip(types, table.columns, strict=True)
    }
    gappy = [own.is_null() for own in columns.values() if own.null_count]
    if len(gappy) == len(columns) and pc.any(reduce(pc.and_, gappy)).as_py():  # An empty row.
        return None
    notes += own_notes
    return Cells(columns, 1 + n_skipped + np.arange(len(table)), dialect.delimiter)
