"""A table to CSV, Parquet or a workbook, a part at a time, and all of it or not at all."""

import bz2
import gzip
import lzma
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leanfit.data.files.cells import TEXT, as_mask
from leanfit.errors import DataError

_COMPRESSIONS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_UNWRITABLE = {".xls", ".json", ".jsonl", ".zip", ".zst"}
_FORMULA = re.compile(r"\s*[-+=@]\s*\S")
_SIGNED_NUMBER = re.compile(r"\s*[-+][0-9.,]+([eE][-+]?[0-9]+)?%?\s*")
_SHEET_ROWS, _SHEET_COLUMNS = 2**20, 2**14


def _as_cell(text: str, delimiter: str) -> str:
    """Quoted where it must be, and never a formula to a spreadsheet."""
    text = re.sub("\r(?!\n)", "\n", text)  # Many readers would start a new row at a lone carriage return.
    text = f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text
    return '"{}"'.format(text.replace('"', '""')) if re.search(f'["\n{delimiter}]', text) else text


def _cells(values: pd.Series, delimiter: str) -> pa.Array:
    if values.dtype.kind in "fiu":
        return pa.array(values).cast(TEXT).fill_null("")
    texts = pa.array(values.astype("string").mask(values.isna(), ""), TEXT)
    texts = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
    doubtful = as_mask(pc.match_substring_regex(texts, r"^[^\pL\pN]|[,\t\r\n\"]"))
    distinct = texts.filter(doubtful).dictionary_encode()
    safe = pa.array([_as_cell(text, delimiter) for text in distinct.dictionary.to_pylist()], TEXT)
    return pc.replace_with_mask(texts, pa.array(doubtful), safe.take(distinct.indices))


def _text(frames: Iterable[pd.DataFrame], delimiter: str) -> Iterator[bytes]:
    for number, frame in enumerate(frames):
        if not number:
            yield delimiter.join(_as_cell(str(name), delimiter) for name in frame.columns).encode() + b"\n"
        columns = [_cells(values, delimiter) for _, values in frame.items()]
        lines = pc.binary_join_element_wise(*columns, pa.scalar(delimiter, TEXT))
        lines = pc.if_else(pc.equal(lines, ""), pa.scalar('""', TEXT), lines)  # Or the row would be a blank line.
        whole = pc.binary_join(pa.LargeListArray.from_arrays([0, len(lines)], lines), pa.scalar("\n", TEXT))[0]
        yield whole.as_buffer().to_pybytes() + b"\n" * bool(len(lines))


def _write_parquet(frames: Iterable[pd.DataFrame], path: Path) -> None:
    import pyarrow.parquet

    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _write_workbook(frames: Iterable[pd.DataFrame], path: Path) -> None:
    import xlsxwriter

    # Text is written with `write_string`, so it stays text whatever it looks like.
    with (
        path.open("wb") as file,
        xlsxwriter.Workbook(file, {"constant_memory": True, "nan_inf_to_errors": True}) as book,
    ):
        sheet, row = book.add_worksheet(), 0
        for frame in frames:
            if row + (not row) + len(frame) > _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS:
                raise DataError(f"A sheet holds {_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} cells. Write .csv instead.")
            for cells in chain([map(str, frame.columns)] * (not row), frame.itertuples(index=False)):
                for column, cell in enumerate(cells):
                    if not pd.isna(cell):
                        write = sheet.write_string if isinstance(cell, str) else sheet.write
                        write(row, column, cell.item() if isinstance(cell, np.generic) else cell)
                row += 1


def write_table(frames: pd.DataFrame | Iterable[pd.DataFrame], path: str | Path) -> None:
    """Write one frame, or several as one table, in the format that the suffix names. "-" is CSV on standard output."""
    frames = [frames] if isinstance(frames, pd.DataFrame) else frames
    if str(path) == "-":
        sys.stdout.flush()
        sys.stdout.buffer.writelines(_text(frames, ","))
        sys.stdout.buffer.flush()
        return
    path = Path(path)
    compressor = _COMPRESSIONS.get(path.suffix.lower())
    suffix = Path(path.stem if compressor else path.name).suffix.lower()
    writers = {".parquet": _write_parquet, ".xlsx": _write_workbook}
    if suffix in _UNWRITABLE or (suffix in writers and compressor):
        raise DataError(f"{path}: Tables are written as .csv, .tsv, .csv.gz, .parquet or .xlsx.")

    def write(destination: Path) -> None:
        if suffix in writers:
            writers[suffix](frames, destination)
        else:
            with (compressor or open)(destination, "wb") as file:
                file.writelines(_text(frames, "\t" if suffix == ".tsv" else ","))

    try:
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            write(path)
            return
        target = path.resolve()
        # In a folder of its own the draft keeps its name, which gzip records.
        with TemporaryDirectory(prefix=".leanfit-", dir=target.parent) as folder:
            draft = Path(folder, target.name)
            write(draft)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{path}: Cannot be written: {getattr(error, 'strerror', None) or error}.") from error
