"""A file of any length to predict on, a part at a time. Each part is read by the rules of `reading`."""

import codecs
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from leanfit.data.files.cells import TEXT, Cells, Grid
from leanfit.data.files.delimited import Dialect, find_dialect, split_cells
from leanfit.data.files.layout import count_filled, find_layout, find_rows
from leanfit.data.files.limits import check_bytes
from leanfit.data.files.names import fold
from leanfit.data.files.options import ColumnFormat, ReadOptions
from leanfit.data.files.reading import Table, is_parquet, naming, parse_table, read_cells
from leanfit.data.files.records import is_json_lines, parquet_parts, read_json_lines
from leanfit.data.files.source import ZIP_MAGIC, detect_encoding, note_encoding, opened, read_limited, to_utf8
from leanfit.errors import DataError

PART_BYTES = 2**23
_LONGEST_ROW = 2**22


def _texts(start: bytes, stream: Any, encoding: str | None, notes: list[str]) -> Iterator[tuple[bytes, bool]]:
    """Whole lines as UTF-8, and whether they are the last. The last come with a part's worth, so a footer is whole."""
    found, decoder, rest, block = encoding or detect_encoding(start), None, b"", start
    if found.lower().replace("_", "-").startswith(("utf-16", "utf16", "utf-32", "utf32")):
        # There a line break is not one byte, so the text is decoded before it is cut.
        decoder, encoding = codecs.getincrementaldecoder(found)(), "utf-8"
    while block:
        following = stream.read(PART_BYTES)
        if is_last := len(following) < PART_BYTES:
            block, following = block + following, b""
        try:
            data = rest + (block if decoder is None else decoder.decode(block, is_last).encode())
        except UnicodeError as error:
            raise DataError(f"The text is not {found} ({error}). Give the right --encoding.") from error
        check_bytes(len(data))
        if end := len(data) if is_last else 1 + max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)):
            if encoding is None and not data[:end].isascii():  # The first accents settle it for the whole file.
                encoding = detect_encoding(data[:end])
                note_encoding(encoding, notes)
            yield to_utf8(data[:end], encoding or "ascii", notes), is_last
        rest, block = data[end:], following


def _json_parts(texts: Iterator[tuple[bytes, bool]], expected: Collection[str]) -> Iterator[Cells]:
    line, seen = 1, dict[str, None]()
    for data, is_last in texts:
        cells = read_json_lines(data, line)
        seen |= dict.fromkeys(cells.columns)
        # A record may leave out what it lacks, so only the end shows that a column is missing.
        folded = set(map(fold, seen))
        awaited = [name for name in expected if not is_last and fold(name) not in folded]
        gaps = pa.chunked_array([pa.nulls(len(cells.lines), TEXT)])
        if len(cells.lines):
            yield replace(cells, columns={name: cells.columns.get(name, gaps) for name in (*seen, *awaited)})
        line += len(data.splitlines())


def _whole_rows(data: bytes, dialect: Dialect, line: int, width: int) -> tuple[Grid, int, bytes]:
    """The rows that later text cannot change, the next line's number, and the text from there on.

    What waits is a row whose quote is still open, and empty or one-cell rows, which may be the end or a title.
    """
    try:
        grid, lines = split_cells(data, dialect, line), None
    except DataError as error:
        lines = data.splitlines(keepends=True)
        if error.row is None or sum(map(len, lines[error.row - line :])) > _LONGEST_ROW:
            raise
        grid, following = split_cells(b"".join(lines[: error.row - line]), dialect, line), error.row
    else:
        following = line + data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)
    settled = np.flatnonzero((count_filled(grid) > 0) & (grid.widths >= min(width, 2)))
    if (n_rows := settled[-1] + 1 if len(settled) else 0) < len(grid.lines):
        grid, following = grid.first(n_rows), grid.lines[n_rows]
    elif lines is None:
        return grid, following, b""
    return grid, following, b"".join((lines or data.splitlines(keepends=True))[following - line :])


def _delimited_parts(
    texts: Iterator[tuple[bytes, bool]], options: ReadOptions, expected: Collection[str], notes: list[str]
) -> Iterator[Cells]:
    line, rest, dialect, layout, has_rows = 1, b"", None, None, False
    for text, is_last in texts:
        check_bytes(len(data := rest + text))
        if dialect is None:
            data, dialect = find_dialect(data, options.delimiter, notes)
        if is_last:
            grid = split_cells(data, dialect, line)
        else:
            grid, line, rest = _whole_rows(data, dialect, line, 1 if layout is None else layout.width)
        if not count_filled(grid).any() and (has_rows or not is_last):
            continue
        layout, first = find_layout(grid, options.header, expected, notes) if layout is None else (layout, 0)
        cells = find_rows(grid, layout, first, dialect.delimiter, notes, one_answer_a_row=True, at_end=is_last)
        if len(cells.lines):
            layout, has_rows = layout.after(grid), True
            yield cells


def _parts(source: str, options: ReadOptions, expected: Collection[str], notes: list[str]) -> Iterator[Cells]:
    with opened(source) as stream:
        start = stream.read(PART_BYTES)
        if len(start) < PART_BYTES and not is_parquet(start, source):
            yield read_cells(start, source, options, expected, notes)
        elif is_parquet(start, source) and getattr(stream, "raw", None) and Path(source).is_file():
            yield from parquet_parts(source, PART_BYTES)
        elif is_parquet(start, source) or start.startswith(ZIP_MAGIC):  # Their index is at their end.
            yield read_cells(read_limited(stream, start), source, options, expected, notes)
        else:
            texts = _texts(start, stream, options.encoding, notes)
            first = next(texts)
            texts = chain([first], texts)
            yield from (
                _json_parts(texts, expected)
                if is_json_lines(first[0])
                else _delimited_parts(texts, options, expected, notes)
            )


def _settled(name: str, earlier: ColumnFormat, now: ColumnFormat, line: int) -> ColumnFormat:
    """A column's conventions so far. Earlier parts have been answered, so a later one must not contradict them."""
    found: dict[str, Any] = {}
    for field in ("decimal", "day_first", "unit"):
        if len(shown := {getattr(earlier, field), getattr(now, field)} - {None}) > 1:
            raise DataError(
                f"From line {line} on, column {name!r} has another decimal mark, unit, or order of day and month. "
                "Mend it, or give --decimal, --day-first or --month-first."
            )
        found[field] = next(iter(shown), None)
    return replace(now, **found)


def open_in_parts(
    source: str, options: ReadOptions, formats: Mapping[str, ColumnFormat], verbatim: Collection[str] = ()
) -> Iterator[Table]:
    """As `open_table` with `formats`, in constant memory. The parts share one list of notes, which grows."""
    notes: list[str] = []
    shown: dict[str, ColumnFormat] | None = None
    with naming(source):
        for cells in _parts(source, options, formats, notes):
            table = parse_table(replace(cells, shown_earlier=shown or {}), options, notes, formats, verbatim=verbatim)
            earlier = shown or table.formats
            shown = {name: _settled(name, earlier[name], now, table.lines[0]) for name, now in table.formats.items()}
            yield table
        if shown is None:
            raise DataError("The file has no data rows.")
