"""A table to CSV or Parquet, all of it or not at all."""

import re
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pyarrow as pa

from leanfit.errors import DataError

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
_UNWRITABLE = {".xlsx", ".xls", ".json", ".jsonl", ".zip", ".zst"}
_FORMULA = re.compile(r"\s*[-+=@]\s*\S")
_SIGNED_NUMBER = re.compile(r"\s*[-+][0-9.,]+([eE][-+]?[0-9]+)?%?\s*")


def write_table(frame: pd.DataFrame, path: str | Path) -> None:
    """Write CSV, TSV or Parquet, by suffix; "-" is CSV on standard output."""
    if str(path) == "-":
        _without_formulas(frame).to_csv(sys.stdout, index=False, lineterminator="\n")
        return
    path = Path(path)
    compression = _COMPRESSIONS.get(path.suffix.lower())
    suffix = Path(path.stem if compression else path.name).suffix.lower()
    if suffix in _UNWRITABLE or (suffix == ".parquet" and compression):
        raise DataError(f"{path}: Tables are written as .csv, .tsv, .csv.gz or .parquet.")

    def write(destination: Path) -> None:
        if suffix == ".parquet":
            frame.to_parquet(destination, index=False)
        else:
            _without_formulas(frame).to_csv(
                destination,
                sep="\t" if suffix == ".tsv" else ",",
                index=False,
                lineterminator="\n",
                compression=compression,
            )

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


def _without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    safe = frame.rename(columns=_as_spreadsheet_text)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OSU":
            safe.isetitem(position, frame.iloc[:, position].astype(object).map(_as_spreadsheet_text))
    return safe


def _as_spreadsheet_text(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    # The csv module leaves a lone carriage return unquoted, where it would start a new row.
    cell = re.sub("\r(?!\n)", "\n", cell)
    return f"'{cell}" if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell
