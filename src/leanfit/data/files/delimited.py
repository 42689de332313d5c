"""Delimited text to a grid of cells."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.csv

from leanfit.data.files.cells import TEXT, Grid
from leanfit.data.files.limits import MAX_CELL_LENGTH, check_shape
from leanfit.errors import DataError

_DELIMITERS = ",;\t|"
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
_SAMPLE_BYTES = 32_768
_SAMPLE_LINES = 60


@dataclass(frozen=True)
class Dialect:
    """`padded` says that spaces after a delimiter do not count."""

    delimiter: str
    quote: str = '"'
    escape: str | None = None
    padded: bool = False


def find_dialect(data: bytes, delimiter: str | None, notes: list[str]) -> tuple[bytes, Dialect]:
    """UTF-8 text without any line that declares its delimiter, and how its cells are separated."""
    if declared := re.match(rb'"?sep=([ -~\t])"?(?=[\r\n])', data):  # Excel's own first line
        delimiter, data = delimiter or declared[1].decode(), data[declared.end() :]
    sample = data[:_SAMPLE_BYTES].decode(errors="ignore").removesuffix("\x1a")
    dialect = _detect_dialect(sample, delimiter and _check_delimiter(delimiter))
    if delimiter is None and dialect.delimiter != "," and dialect.delimiter in sample:
        notes.append(f"Columns are separated by {dialect.delimiter!r}; --delimiter overrides that.")
    dialect = replace(dialect, padded=dialect.delimiter == " " or f"{dialect.delimiter} {dialect.quote}" in sample)
    return data, dialect


def split_cells(data: bytes, dialect: Dialect, first_line: int = 1) -> Grid:
    data = data.removesuffix(b"\x1a")
    grid = None if dialect.padded else _read_rectangle(data, dialect, first_line)
    return grid or Grid.from_rows(_split_rows(data, dialect, first_line))


def _check_delimiter(delimiter: str) -> str:
    delimiter = _DELIMITER_NAMES.get(delimiter.lower(), delimiter)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        raise DataError(f"--delimiter is one ASCII character, 'tab' or 'space', not {delimiter!r}.")
    return delimiter


def _detect_dialect(sample: str, delimiter: str | None) -> Dialect:
    lines = [line.strip(" ") for line in re.split("[\r\n]+", sample) if line.strip()]
    lines = (lines[:-1] if len(lines) > 1 and len(sample) > _SAMPLE_BYTES / 2 else lines)[:_SAMPLE_LINES]
    sample = re.sub(" +", " ", "\n".join(lines))
    oddly_quoted = re.search(r"""(?m)(^|[,;\t| ])'[^'\n]*'($|[,;\t| ])|\\"[^,;\t|\n]""", sample)
    candidates = [delimiter] if delimiter else _find_candidates(sample)
    if not candidates:  # one column, so any delimiter will do that splits nothing
        return Dialect(next((mark for mark in _DELIMITERS if mark not in sample), ","))
    if len(candidates) == 1 and not oddly_quoted:
        return Dialect(candidates[0])

    import clevercsv

    try:
        found = clevercsv.Detector().detect(sample, delimiters=candidates)
    except clevercsv.Error:
        found = None
    if found and found.delimiter:
        return Dialect(
            found.delimiter,
            "'" if oddly_quoted and found.quotechar == "'" else '"',
            "\\" if oddly_quoted and found.escapechar == "\\" else None,
        )
    if len(candidates) > 1:
        raise DataError(f"Columns could be separated by {' or '.join(map(repr, candidates))}. Give --delimiter.")
    return Dialect(candidates[0])


def _find_candidates(sample: str) -> list[str]:
    """The marks that cut the longest run of lines evenly. Left to itself, CleverCSV splits prices."""
    if re.fullmatch(r"[^,\n]+(\n-?[0-9]+(,[0-9]+)?)+", sample):  # one column with decimal commas
        return []
    runs = {}
    for mark in _DELIMITERS + " ":
        widths = [len(row) for row in csv.reader(io.StringIO(sample), delimiter=mark)]
        runs[mark] = max((len(list(run)) for width, run in groupby(widths) if width > 1), default=0)
    # Spaces occur inside cells too, so among words alone they must cut every line evenly.
    if runs[" "] <= sample.count("\n") and not re.search(r"(?m)(^| )[-+]?[0-9][0-9.,]*($| )", sample):
        runs[" "] = 0
    if 2 * max(runs[mark] for mark in ";\t|") > runs[" "]:
        runs[" "] = 0
    longest = max(runs.values())
    return [mark for mark, run in runs.items() if run == longest > 0]


def read_by_arrow(
    data: bytes, dialect: Dialect, types: dict[str, pa.DataType], gaps: list[str], n_skipped: int = 0
) -> pa.Table | None:
    """None unless every line is one row that fits the `types`. In text, only an empty cell can be one of the `gaps`."""
    end = len(data)
    while end and data[end - 1] in b"\r\n":
        end -= 1
    check_shape(0, len(types))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=list(types), skip_rows=n_skipped, block_size=2**22 + 512 * len(types)),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter, quote_char=dialect.quote, escape_char=dialect.escape or False
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=types, null_values=gaps, strings_can_be_null=gaps == [""]
            ),
        )
    except pa.ArrowInvalid:
        return None
    check_shape(*table.shape)
    characters = np.frombuffer(data, np.uint8, end)  # NumPy counts several times sooner than `bytes.count`.
    n_lines = 1 + sum(np.count_nonzero(characters[i : i + 2**18] == ord("\n")) for i in range(0, end, 2**18))
    whole = len(table) == n_lines - n_skipped and "\n" not in str(table.columns[-1][-1].as_py())  # a quote left open
    return table if whole else None


def _read_rectangle(data: bytes, dialect: Dialect, first_line: int) -> Grid | None:
    """The fast path, for a file whose every line is one row of the same width."""
    _, first_row = next(_split_rows(data[: data.find(b"\n") + 1], dialect, first_line, check_quotes=False), (0, []))
    types = dict.fromkeys(map(str, range(len(first_row))), TEXT)
    if len(types) < 2 or (table := read_by_arrow(data, dialect, types, [""])) is None:
        return None
    return Grid(table.columns, first_line + np.arange(len(table)), np.full(len(table), len(types)))


def _split_rows(data: bytes, dialect: Dialect, line: int, check_quotes: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line that it starts on. A blank line has no cells."""
    row_lines: list[str] = []

    def remember_lines() -> Iterator[str]:
        for text in io.TextIOWrapper(io.BytesIO(data), "utf-8"):
            row_lines.append(text.strip(" \n") + "\n" if dialect.delimiter == " " else text)
            yield row_lines[-1]

    reader = csv.reader(
        remember_lines(),
        delimiter=dialect.delimiter,
        quotechar=dialect.quote,
        escapechar=dialect.escape,
        skipinitialspace=dialect.padded,
    )
    try:
        for cells in reader:
            if check_quotes and cells and (len(row_lines) > 1 or cells[-1].endswith("\n")):
                next(csv.reader(row_lines, reader.dialect, strict=True))  # or a stray quote swallows rows
            yield line, cells if len(cells) > 1 or row_lines[0].strip() else []
            line += len(row_lines)
            row_lines.clear()
    except csv.Error as error:
        raise DataError(
            f"On line {line}, a quote is not closed, or a cell is over {MAX_CELL_LENGTH:,} characters long.", row=line
        ) from error
