"""The one reader: any supported file to a table."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from leanfit.data.files.cells import Cells
from leanfit.data.files.clean import read_clean
from leanfit.data.files.columns import as_text, parse_columns
from leanfit.data.files.delimited import find_dialect, split_cells
from leanfit.data.files.layout import find_layout, find_rows
from leanfit.data.files.names import find_columns, match_columns
from leanfit.data.files.options import ColumnFormat, ReadOptions
from leanfit.data.files.records import is_json_lines, read_json_lines, read_parquet
from leanfit.data.files.source import ZIP_MAGIC, opened, read_limited, to_utf8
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
    with naming(source):
        with opened(source) as stream:
            data = read_limited(stream)
        cells = read_cells(data, source, options, formats, notes, [*categorical, *verbatim])
        del data
        return parse_table(cells, options, notes, formats, categorical, drop, verbatim)


@contextmanager
def naming(source: str | Path) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{'Standard input' if str(source) == '-' else source}: {error}") from error


def parse_table(
    cells: Cells, options: ReadOptions, notes: list[str], formats: Mapping[str, ColumnFormat] | None,
    categorical: Collection[str] = (), drop: Collection[str] = (), verbatim: Collection[str] = (),
) -> Table:  # fmt: skip
    if not len(cells.lines) or not cells.columns:
        raise DataError("The file has no data rows. If its first row is data, give --no-header.")
    columns = cells.columns
    copied = {name: as_text(name, columns[name]) for name in find_columns(verbatim, columns)}
    if formats is None:
        dropped, categorical = (set(find_columns(own, columns)) for own in (drop, categorical))
        chosen = {name: column for name, column in columns.items() if name not in dropped}
    else:
        chosen = {name: columns[found] for name, found in match_columns(formats, columns).items()}
    parsed = parse_columns(replace(cells, columns=chosen), options, formats or {}, categorical, notes)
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


def is_parquet(start: bytes, source: str | Path) -> bool:
    return start.startswith(b"PAR1\x15") or Path(source).suffix.lower() == ".parquet"


def read_cells(
    data: bytes,
    source: str | Path,
    options: ReadOptions,
    expected: Collection[str] | None,
    notes: list[str],
    as_written: Collection[str] = (),
) -> Cells:
    if not data:
        raise DataError("The file is empty.")
    if is_parquet(data, source):
        return read_parquet(data)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError("This is an xls or password-protected workbook. Save it as a plain xlsx or CSV.")
    if data.startswith(ZIP_MAGIC):
        grid, delimiter = read_workbook(data, options.sheet, notes), None
    elif is_json_lines(data := to_utf8(data, options.encoding, notes)):
        return read_json_lines(data)
    else:
        data, dialect = find_dialect(data, options.delimiter, notes)
        if expected is None and (clean := read_clean(data, dialect, options.header, as_written, notes)):
            return clean
        grid, delimiter = split_cells(data, dialect), dialect.delimiter
    layout, first = find_layout(grid, options.header, expected, notes)
    return find_rows(grid, layout, first, delimiter, notes, one_answer_a_row=expected is not None)


def _as_frame(columns: Mapping[str, np.ndarray | pa.Array], n_rows: int) -> pd.DataFrame:
    # Arrow's own memory is read-only, and users edit their frames.
    series = {
        name: np.require(values, requirements="W") if isinstance(values, np.ndarray) else values.to_pandas()
        for name, values in columns.items()
    }
    return pd.DataFrame(series, index=pd.RangeIndex(n_rows), copy=False)
