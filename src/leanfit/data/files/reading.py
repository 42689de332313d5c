"""The one reader: any supported file to a table."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from leanfit.data.files.cells import Cells
from leanfit.data.files.columns import as_text, parse_columns
from leanfit.data.files.delimited import read_delimited
from leanfit.data.files.layout import find_table
from leanfit.data.files.names import find_columns, match_columns
from leanfit.data.files.options import ColumnFormat, ReadOptions
from leanfit.data.files.records import read_json_lines, read_parquet
from leanfit.data.files.source import ZIP_MAGIC, load_bytes, to_utf8
from leanfit.data.files.workbook import read_workbook
from leanfit.errors import DataError

_NO_OPTIONS = ReadOptions()


@dataclass(frozen=True, eq=False)
class Table:
    """A file's rows, with how they were read."""

    frame: pd.DataFrame
    lines: np.ndarray  # each row's line in the file, from 1
    formats: dict[str, ColumnFormat]
    notes: list[str]  # choices that the user should hear about
    verbatim: pd.DataFrame


def open_table(
    source: str | Path,
    options: ReadOptions = _NO_OPTIONS,
    *,
    formats: Mapping[str, ColumnFormat] | None = None,
    categorical: Collection[str] = (),
    drop: Collection[str] = (),
    verbatim: Collection[str] = (),
) -> Table:
    """Read a file, or standard input for "-".

    With `formats` from training, the table holds just those columns, under those names and of those kinds.
    Otherwise it holds all but `drop`, with `categorical` as text. `verbatim` columns are also kept as
    written.
    """
    notes: list[str] = []
    try:
        cells = _read_cells(source, options, formats, notes)
        if not len(cells.lines) or not cells.columns:
            raise DataError("The file has no data rows.")
        columns = cells.columns
        copied = {name: as_text(name, columns[name]) for name in find_columns(verbatim, columns)}
        if formats is None:
            dropped = set(find_columns(drop, columns))
            categorical = set(find_columns(categorical, columns))
            chosen = {name: column for name, column in columns.items() if name not in dropped}
        else:
            chosen = {name: columns[found] for name, found in match_columns(formats, columns).items()}
        parsed = parse_columns(replace(cells, columns=chosen), options, formats or {}, categorical, notes)
    except DataError as error:
        raise DataError(f"{'Standard input' if str(source) == '-' else source}: {error}") from error
    return Table(
        frame=_as_frame({name: values for name, (values, _) in parsed.items()}, len(cells.lines)),
        lines=cells.lines,
        formats={name: found for name, (_, found) in parsed.items()},
        notes=notes,
        verbatim=_as_frame(copied, len(cells.lines)),
    )


def read_table(
    source: str | Path,
    *,
    sheet: str | int | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    categorical: Collection[str] = (),
) -> pd.DataFrame:
    """Read delimited text, Parquet, xlsx or JSON Lines, as the command line does.

    Each option is worked out from the file unless given. Where the file could be read in two ways,
    a `DataError` names the line, the value and the option that settles it.
    """
    options = ReadOptions(sheet, encoding, delimiter, header, decimal, day_first)
    names = [categorical] if isinstance(categorical, str) else categorical
    return open_table(source, options, categorical=names).frame


def _read_cells(source: str | Path, options: ReadOptions, expected: Collection[str] | None, notes: list[str]) -> Cells:
    data = load_bytes(source)
    if not data:
        raise DataError("The file is empty.")
    if data.startswith(b"PAR1\x15") or Path(source).suffix.lower() == ".parquet":
        return read_parquet(data)
    if data.startswith(ZIP_MAGIC):
        return find_table(read_workbook(data, options.sheet, notes), None, options.header, expected, notes)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError("This is an xls or password-protected workbook. Save it as a plain xlsx or CSV.")
    data = to_utf8(data, options.encoding, notes)
    if re.match(rb'\s*(\[\s*)?\{\s*["}]', data):
        return read_json_lines(data)
    grid, delimiter = read_delimited(data, options.delimiter, notes)
    return find_table(grid, delimiter, options.header, expected, notes)


def _as_frame(columns: Mapping[str, np.ndarray | pa.Array], n_rows: int) -> pd.DataFrame:
    # Arrow's own memory is read-only, and users edit their frames.
    series = {
        name: np.require(values, requirements="W") if isinstance(values, np.ndarray) else values.to_pandas()
        for name, values in columns.items()
    }
    return pd.DataFrame(series, index=pd.RangeIndex(n_rows), copy=False)
