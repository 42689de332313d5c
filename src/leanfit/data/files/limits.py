"""Sizes beyond which a file is refused before it can exhaust memory."""

from leanfit.errors import DataError

MAX_BYTES = 2 * 2**30
MAX_COLUMNS = 50_000
MAX_CELLS = 500_000_000
MAX_CELL_LENGTH = 131_072  # the csv module's limit, which is global and so not ours to change
MAX_JSON_DEPTH = 32


def check_bytes(n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise DataError(f"The file holds more than the limit of {MAX_BYTES:,} bytes, unpacked.")


def check_shape(n_rows: int, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise DataError(f"The table has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}.")
    if n_rows * n_columns > MAX_CELLS:
        raise DataError(f"The table has {n_rows:,} × {n_columns:,} cells; the limit is {MAX_CELLS:,}.")
