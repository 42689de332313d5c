"""A file of any length to predict on, a part at a time. Each part is read by the rules of `reading`."""

import codecs
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from leanfit.data.files.cells import TEXT, Cells
from leanfit.data.files.delimited import read_delimited, split_cells
from leanfit.data.files.layout import find_layout, find_rows
from leanfit.data.files.limits import check_bytes
from leanfit.data.files.options import ColumnFormat, ReadOptions
from leanfit.data.files.reading import Table, is_parquet, naming, parse_table, read_cells
from leanfit.data.files.records import is_json_lines, parquet_parts, read_json_lines
from leanfit.data.files.source import ZIP_MAGIC, detect_encoding, opened, read_limited, to_utf8
from leanfit.errors import DataError

PART_BYTES = 2**24
_MOST_LINES_A_ROW = 1000


def _end_of_last_row(data: bytes) -> int:
    """Past the last line break that is outside quotes, or 0 if there is none."""
    mark = b"\n" if b"\n" in data else b"\r"
    last = end = data.rfind(mark)
    n_quotes = data.count(b'"', 0, end)
    for _ in range(_MOST_LINES_A_ROW):
        if n_quotes % 2 == 0 or (before := data.rfind(mark, 0, max(end, 0))) < 0:
            break
        n_quotes, end = n_quotes - data.count(b'"', before, end), before
    return (last if n_quotes % 2 else end) + 1  # A lone quote, as in 5", upsets the count.


def _texts(start: bytes, stream: Any, encoding: str | None, notes: list[str]) -> Iterator[tuple[bytes, bool]]:
    """Whole rows as UTF-8, and whether they are the last. The last come with a part's worth, so a footer is whole."""
    found, decoder, rest = encoding or detect_encoding(start), None, b""
    if found.lower().replace("_", "-").startswith(("utf-16", "utf16", "utf-32", "utf32")):
        # There a line break is not one byte, so the text is decoded before it is cut.
        decoder, encoding = codecs.getincrementaldecoder(found)(), "utf-8"
    block = start
    while block:
        following = stream.read(PART_BYTES)
        if is_last := len(following) < PART_BYTES:
            block, following = block + following, b""
        try:
            data = rest + (block if decoder is None else decoder.decode(block, is_last).encode())
        except UnicodeError as error:
            raise DataError(f"The text is not {found} ({error}). Give the right --encoding.") from error
        check_bytes(len(data))
        end = len(data) if is_last else _end_of_last_row(data)
        if end:
            yield to_utf8(data[:end], encoding, notes), is_last
        rest, block = data[end:], following


def _text_parts(
    start: bytes, stream: Any, options: ReadOptions, expected: Collection[str], notes: list[str]
) -> Iterator[Cells]:
    line, names, dialect = 1, {}, None  # type: ignore[var-annotated]
    for data, is_last in _texts(start, stream, options.encoding, notes):
        if names or (line == 1 and is_json_lines(data)):
            cells = read_json_lines(data, line)
            names |= dict.fromkeys(cells.columns)  # A record may leave out what it lacks.
            gaps = pa.chunked_array([pa.nulls(len(cells.lines), TEXT)])
            yield replace(cells, columns={name: cells.columns.get(name, gaps) for name in names})
        else:
            if dialect is None:
                grid, dialect = read_delimited(data, options.delimiter, notes)
                layout, first = find_layout(grid, options.header, expected, notes)
            else:
                grid, first = split_cells(data, dialect, line), 0
            yield find_rows(grid, layout, first, dialect.delimiter, notes, one_answer_a_row=True, at_end=is_last)
        line += data.count(b"\n") or data.count(b"\r")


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
            yield from _text_parts(start, stream, options, expected, notes)


def _settled(name: str, earlier: ColumnFormat, now: ColumnFormat, line: int) -> ColumnFormat:
    """A column's conventions so far. Earlier parts have been answered, so a later one must not contradict them."""
    for field, advice in (("decimal", "--decimal"), ("day_first", "--day-first or --month-first")):
        if len({getattr(earlier, field), getattr(now, field)} - {None}) > 1:
            raise DataError(
                f"From line {line} on, column {name!r} is written in another way. Mend it, or give {advice}."
            )
    day_first = earlier.day_first if now.day_first is None else now.day_first
    return replace(
        now, decimal=now.decimal or earlier.decimal, thousands=now.thousands or earlier.thousands, day_first=day_first
    )


def open_in_parts(
    source: str, options: ReadOptions, formats: Mapping[str, ColumnFormat], verbatim: Collection[str] = ()
) -> Iterator[Table]:
    """As `open_table` with `formats`, in constant memory. The parts share one list of notes, which grows."""
    notes: list[str] = []
    shown: dict[str, ColumnFormat] = {}
    stored = dict(formats)
    with naming(source):
        for cells in _parts(source, options, formats, notes):
            table = parse_table(cells, options, notes, stored, verbatim=verbatim)
            for name, now in table.formats.items():
                own = shown[name] = _settled(name, shown.get(name, now), now, table.lines[0])
                if own.decimal or own.day_first is not None:
                    stored[name] = replace(own, unit=formats[name].unit)
            yield table
        if formats and not shown:
            raise DataError("The file has no data rows.")
