"""Parquet and JSON Lines, which name their own columns, to cells."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from leanfit.data.files.cells import TEXT, Cells
from leanfit.data.files.limits import MAX_JSON_DEPTH, check_bytes, check_shape
from leanfit.data.files.names import distinct_names
from leanfit.errors import DataError


def is_json_lines(data: bytes) -> bool:
    return re.match(rb'\s*(\[\s*)?\{\s*["}]', data) is not None


@contextmanager
def _parquet(source: Any) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        yield pyarrow.parquet.ParquetFile(source, buffer_size=2**16, pre_buffer=False)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"The Parquet file is damaged or cut short ({error}).") from error


def _parquet_cells(table: pa.Table, first_row: int) -> Cells:
    table = table.flatten()
    table.validate(full=True)
    # pandas saves the row numbers of a filtered frame under such a name.
    table = table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
    columns = dict(zip(distinct_names(table.column_names), table.columns, strict=True))
    return Cells(columns, first_row + np.arange(len(table)))


def read_parquet(data: bytes) -> Cells:
    with _parquet(pa.BufferReader(data)) as file:
        about = file.metadata
        check_shape(about.num_rows, about.num_columns)
        check_bytes(sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups)))
        return _parquet_cells(file.read(), 1)


def parquet_parts(path: str, n_bytes: int) -> Iterator[Cells]:
    """About `n_bytes` of numbers at a time."""
    with _parquet(path) as file:
        about, first_row = file.metadata, 1
        check_shape(0, about.num_columns)
        for group in range(about.num_row_groups):
            for batch in file.iter_batches(max(n_bytes // 8 // max(about.num_columns, 1), 256), [group]):
                yield _parquet_cells(pa.table(batch), first_row)
                first_row += len(batch)


def read_json_lines(data: bytes, first_line: int = 1) -> Cells:
    lines: list[int] = []
    values: dict[str, list[str | None]] = defaultdict(list)
    for line, text in enumerate(data.splitlines(), first_line):
        if not text.strip():
            continue
        try:
            # Numbers stay as written, and are read by the same rules as any other file's.
            record = json.loads(text, parse_float=str, parse_int=str, parse_constant=str)
            if not isinstance(record, dict):
                raise ValueError("it is another kind of value")
            cells = dict(_flatten(record))
            "".join([*cells, *cells.values()]).encode()  # JSON can spell half a character
        except (ValueError, RecursionError) as error:
            reason = error.msg if isinstance(error, json.JSONDecodeError) else error
            raise DataError(f"Line {line} is not one JSON object, as JSON Lines requires: {reason}.") from error
        check_shape(len(lines) + 1, max(len(values), len(cells)))
        for name, cell in cells.items():
            values[name] += [None] * (len(lines) - len(values[name])) + [cell or None]
        lines.append(line)
    check_shape(len(lines), len(values))
    columns = [pa.chunked_array([each + [None] * (len(lines) - len(each))], TEXT) for each in values.values()]
    return Cells(dict(zip(distinct_names(values), columns, strict=True)), np.array(lines))


def _flatten(record: dict[str, Any], *parents: str) -> Iterator[tuple[str, str]]:
    if len(parents) >= MAX_JSON_DEPTH:
        raise ValueError(f"objects are nested more than {MAX_JSON_DEPTH} deep")
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, *parents, key)
        else:
            yield ".".join((*parents, key)), "" if value is None else str(value)
