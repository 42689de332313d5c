"""Where the table lies in a grid: its header, and the titles, footers and empty rows around it."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from leanfit.data.files.cells import GAP_WORDS, Cells, Grid, as_mask, matches
from leanfit.data.files.dates import DATE
from leanfit.data.files.names import distinct_names, fold
from leanfit.data.files.numbers import NUMBER
from leanfit.errors import DataError

_HEAD_ROWS = 100
_FOOTER_ROWS = 20
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt):?")
_REMARK = re.compile(r"#|\*|©|\(?\d+ (rows|records)\b|(sources?|notes?|generated|exported|end of)\b|[^:]+: ")

Row = list[str]


@dataclass(frozen=True)
class Layout:
    """What the top of a file showed: the header, if it is `named`, on line `line`, and the first rows below it."""

    header: Row
    named: bool
    width: int
    line: int
    body: "_Body"
    has_totals: bool = False  # Earlier parts had "Total" or the like as a category.

    def after(self, part: Grid) -> "Layout":
        names = pc.unique(part.columns[0][self.line * (part.lines[0] <= self.line) :])
        return replace(self, has_totals=self.has_totals or bool(matches(names, f"(?i:{_TOTAL.pattern})").any()))


def count_filled(grid: Grid) -> np.ndarray:
    gappy = [column for column in grid.columns if column.null_count]
    return sum((as_mask(own.is_valid()) for own in gappy), np.full(len(grid.lines), len(grid.columns) - len(gappy)))


def find_layout(
    grid: Grid, header: bool | None, expected: Collection[str] | None, notes: list[str]
) -> tuple[Layout, int]:
    """The layout, and the row where the data begins. `expected` holds the names from training, in a later file."""
    occupied = np.flatnonzero(count_filled(grid))
    if not len(occupied):
        raise DataError("The file is empty.")
    head = grid.rows(occupied[:_HEAD_ROWS])
    known = {fold(name) for name in expected or () if not name.isdigit()}
    top, named = _find_top(head, grid.widths[occupied[:_HEAD_ROWS]], known if header is not False else set())
    # One copy of the first row is a repeated header; several are more likely data.
    copies_are_data = head.count(head[top]) > 2
    body = _Body([row for row in head[top + 1 :] if copies_are_data or row != head[top]])
    if header is None:
        header = named or body.is_header(head[top], grid.lines[occupied[top]])
        if not header:
            notes.append("There is no header, so columns go by number, from 0; --header overrides that.")
    if not header:
        top = next((row for row in range(top) if body.count_typed(head[row])[1]), top)
    layout = Layout(head[top], header, grid.widths[occupied[top]], grid.lines[occupied[top]], body)
    notes += [_describe_skipped(grid.lines[occupied[:top]], "a title")] if top else []
    if header and len(head) > top + 2:
        second = head[top + 1]
        if _Body(head[top + 2 :]).is_subheader(second) or (expected is None and set(second) <= {"", "-"}):
            top += 1
            notes.append(_describe_skipped(grid.lines[occupied[[top]]], "a second header row"))
    return layout, occupied[top] + header


def find_rows(
    grid: Grid, layout: Layout, first: int, delimiter: str | None, notes: list[str], *, one_answer_a_row: bool,
    at_end: bool = True,
) -> Cells:  # fmt: skip
    """The data rows from row `first` on, under their names. A grid that is not `at_end` has no footer."""
    filled, width, later = count_filled(grid), layout.width, np.arange(len(grid.lines)) >= first
    keep = (filled > 0) & later
    below = np.flatnonzero(keep)
    skipped = {"a footer": _find_footer(grid, below, layout) if at_end else below[:0]}
    if layout.named:
        skipped["a repeated header"] = _find_repeats(grid, below, filled, layout.header)
    remarks = below[(grid.widths[below] == 1) & (width > 1)]
    skipped["a comment"] = remarks[[row[0].startswith("#") for row in grid.rows(remarks)]]
    for rows in skipped.values():
        keep[rows] = False
    if not keep.any():
        return Cells({}, grid.lines[:0], delimiter)
    _check_widths(grid, keep, width, layout.line)
    empty = (filled == 0) & later & (grid.widths >= width - (width == 1))
    if one_answer_a_row:  # or the answers would slide out of line
        last = np.flatnonzero(keep)[-1] if at_end else len(keep)
        keep[:last] |= empty[:last]
    skipped["empty"] = np.flatnonzero(empty & ~keep & (grid.widths > 0))
    notes += [_describe_skipped(grid.lines[rows], what) for what, rows in skipped.items() if len(rows)]
    numbers = [str(position) * one_answer_a_row for position in range(width)]  # Training may have used an empty one.
    return _cut_out(grid, keep, layout.header[:width] if layout.named else numbers, layout.named, delimiter)


class _Body:
    """The first data rows, against which a doubtful row is compared."""

    def __init__(self, rows: list[Row]) -> None:
        self.columns = [
            Counter(cell for cell in map(str.casefold, column) if cell not in GAP_WORDS)
            for column in zip(*rows, strict=True)
        ]
        self.typed = {
            position
            for position, counts in enumerate(self.columns)
            if 2 * sum(count for cell, count in counts.items() if _is_value(cell)) > counts.total()
        }

    def count_typed(self, row: Row) -> tuple[int, int]:
        """How many words, and how many values, the row has in columns of numbers or dates."""
        cells = [row[position] for position in self.typed if row[position].casefold() not in GAP_WORDS]
        n_values = sum(map(_is_value, cells))
        return len(cells) - n_values, n_values

    def _familiar(self, row: Row) -> list[bool]:
        """For each column of a few categories, whether the row holds one of them."""
        return [
            row[position].casefold() in counts
            for position, counts in enumerate(self.columns)
            if row[position] and position not in self.typed and 0 < 2 * len(counts) <= counts.total()
        ]

    def is_header(self, row: Row, line: int) -> bool:
        if not self.columns:
            return not any(map(_is_value, row))
        n_words, n_values = self.count_typed(row)
        familiar = self._familiar(row)
        counted = [int(cell) for cell in row if cell.isdecimal() and len(cell) < 10]
        in_sequence = (  # years, or the 0, 1, 2 of a frame without names
            len(counted) >= max(n_values, 2)
            and all(after == before + 1 for before, after in pairwise(counted))
            and (len(counted) > 2 or counted[0] > 1800 or (counted[0] == 0 and not self._has_alike(row)))
        )
        if n_words and (n_words >= n_values or in_sequence):
            return True
        if n_values and not n_words and not in_sequence and (any(familiar) or not familiar):
            return False
        if not n_values and (not any(familiar) or all(familiar)):
            return not any(familiar)
        raise DataError(
            f"Line {line} ({', '.join(row[:5]):.80}) could be the header or a row of data. "
            "Give --header or --no-header."
        )

    def _has_alike(self, row: Row) -> bool:
        return all(cell in counts for cell, counts in zip(row, self.columns, strict=True))

    def is_subheader(self, row: Row) -> bool:
        """Units under the names, or a survey's row of "Response"."""
        n_words, n_values = self.count_typed(row)
        familiar = self._familiar(row)
        repetitive = len(familiar) > 2 and 2 * len(set(row)) < len(row)
        units = n_words >= max(2, len(self.typed) / 2)
        return bool(self.typed) and not n_values and not any(familiar) and (units or repetitive)


def _is_value(cell: str) -> bool:
    if re.fullmatch(r"-?[0-9]{1,20}([.][0-9]{1,20})?", cell):  # The full patterns take long even to compile.
        return True
    plausible = len(cell) < 50 and re.search(r"(?i)[0-9]|inf", cell)
    return bool(plausible) and bool(re.fullmatch(NUMBER, cell, re.IGNORECASE) or re.fullmatch(DATE, cell))


def _find_top(head: list[Row], widths: np.ndarray, known: set[str]) -> tuple[int, bool]:
    """The first row that is not a title, and whether it holds names that are `known`."""
    if known:
        hits = [len(known.intersection(map(fold, row))) for row in head]
        if max(hits):
            return hits.index(max(hits)), True
    filled = [sum(map(bool, row)) for row in head]
    usual = np.median(filled)
    # A header may lack the last, empty cell of the rows below it.
    extent = np.median([max((at + 1 for at, cell in enumerate(row) if cell), default=0) for row in head])
    top = next(
        (
            at
            for at, row in enumerate(head)
            if (2 * filled[at] > usual or (usual == 2 and not row[0]))
            and (widths[at] >= extent or (filled[at] > 1 and _is_only_header(head, at)))
            and not (row[0].startswith("#") and filled[at] == 1 < max(filled))
        ),
        0,
    )
    while top + 2 < len(head) and filled[top + 1] > filled[top] and _is_all_words(head, top + 1):
        top += 1  # a row of group titles above the names
    return top, False


def _is_all_words(head: list[Row], at: int) -> bool:
    n_words, n_values = _Body(head[at + 1 :]).count_typed(head[at])
    return n_words > 0 and not n_values


def _is_only_header(head: list[Row], at: int) -> bool:
    """A header with too few names is a fault to report, not a title to skip."""
    return at + 1 < len(head) and bool(_Body(head[at + 2 :]).count_typed(head[at + 1])[1])


def _find_footer(grid: Grid, rows: np.ndarray, layout: Layout) -> np.ndarray:
    width, body = layout.width, layout.body
    tail = rows[1:][-_FOOTER_ROWS:]
    start = len(tail)
    for at, row in reversed(list(enumerate(grid.rows(tail)))):
        cells = [cell for cell in row if cell]
        if width == 1 or not cells:
            break
        first, position = cells[0].casefold(), row.index(cells[0])
        short = grid.widths[tail[at]] < width
        set_apart = rows[len(rows) - len(tail) + at - 1] < tail[at] - 1
        if _TOTAL.fullmatch(first) and len(cells) > 1 and all(map(_is_value, cells[1:])):
            if layout.has_totals or pc.sum(pc.equal(grid.columns[position], cells[0])).as_py() != 1:
                break  # a category like any other
            start = at
        elif _is_value(first) or first in GAP_WORDS or not (short or (len(cells) == 1 and position == 0)):
            break
        elif set_apart or _REMARK.match(first) or (" " in first and (0 in body.typed or (short and not row[1]))):
            start = at
    return tail[start:]


def _find_repeats(grid: Grid, rows: np.ndarray, filled: np.ndarray, header: Row) -> np.ndarray:
    """Copies of the header, as left by joining files, and the title above each."""
    if sum(map(bool, header)) < 2:
        return rows[:0]
    for column, name in zip(grid.columns, header, strict=False):
        if name and len(rows):
            cells = column if len(rows) > len(column) / 2 else column.take(rows)
            same = as_mask(pc.equal(pc.utf8_trim(cells, " \t\ufeff"), name))
            rows = rows[same[rows] if cells is column else same]
    above = rows - 1
    titles = above[(filled[above] == 1) & (sum(map(bool, header)) > 2)]
    titles = titles[[bool(row[0]) and not _is_value(row[0]) for row in grid.rows(titles)]]
    return np.union1d(rows, titles)


def _check_widths(grid: Grid, keep: np.ndarray, width: int, first_line: int) -> None:
    """A row with a cell too few or too many would put values under the wrong names."""
    wrong = np.zeros(len(keep), bool)
    for position, column in enumerate(grid.columns):
        if position >= width:
            wrong |= as_mask(column.is_valid())
        elif column.null_count < len(column):
            wrong |= grid.widths <= position
    if (wrong & keep).any():
        row = np.argmax(wrong & keep)
        raise DataError(
            f"Line {grid.lines[row]} has {grid.widths[row]} cells, but line {first_line} has {width}. "
            "Mend the line, or give --delimiter if the columns were split at the wrong character."
        )


def _cut_out(grid: Grid, keep: np.ndarray, header: Row, named: bool, delimiter: str | None) -> Cells:
    rows = np.flatnonzero(keep)
    unbroken = rows[-1] - rows[0] + 1 == len(rows)
    if len(grid.columns) < len(header):
        raise DataError(f"Line {grid.lines[rows[0]]} has {len(grid.columns)} cells, and the header {len(header)}.")
    columns = [
        column.slice(rows[0], len(rows)) if unbroken else column.filter(keep) for column in grid.columns[: len(header)]
    ]
    names = distinct_names(header) if named else map(str, range(len(header)))
    # Margins and trailing delimiters leave columns with neither a name nor a value.
    used = [bool(name) or each.null_count < len(each) for name, each in zip(header, columns, strict=True)]
    if not named:
        used[:-1] = [True] * (len(used) - 1)
    kept = {name: column for name, column, is_used in zip(names, columns, used, strict=True) if is_used}
    return Cells(kept, grid.lines[rows], delimiter)


def _describe_skipped(lines: np.ndarray, what: str) -> str:
    more = f" and {len(lines) - 5:,} more" if len(lines) > 5 else ""
    return f"Skipped line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:5]))}{more} as {what}."
