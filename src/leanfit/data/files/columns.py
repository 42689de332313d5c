"""Which kind each column is, and which decimal mark and order of day and month it uses."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leanfit.data.files import dates, numbers
from leanfit.data.files.cells import GAP_WORDS, NO_TEXT, TEXT, Cells, as_mask, matches
from leanfit.data.files.limits import MAX_CELL_LENGTH
from leanfit.data.files.options import ColumnFormat, ReadOptions
from leanfit.errors import DataError

_GAPS = pa.array(sorted(GAP_WORDS), TEXT)
_WORTH_THREADS = 20_000  # rows
_STRAY_SHARE = 0.1  # with more words than this, a column is categories such as 1, 2, 3, "more"

Parsed = tuple[np.ndarray | pa.Array, ColumnFormat]


class _UndecidedError(DataError):
    """The column does not show its own convention. Its neighbours may."""


def parse_columns(
    cells: Cells,
    options: ReadOptions,
    stored: Mapping[str, ColumnFormat],
    categorical: Collection[str],
    notes: list[str],
) -> dict[str, Parsed]:
    """The values and format of every column. `stored` forces kinds, and settles what is left open."""

    def first_try(name: str) -> tuple["_Column", Parsed | None]:
        forced = stored.get(name) or (ColumnFormat("text") if name in categorical else None)
        column = _Column(name, cells, options, forced, [])
        try:
            return column, column.parse()
        except _UndecidedError:
            return column, None

    parsed, waiting = {}, []
    with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Arrow lets go of the GIL, which pays on long columns.
        for column, found in (pool.map if len(cells.lines) > _WORTH_THREADS else map)(first_try, cells.columns):
            notes += column.notes
            column.notes = notes
            if found is None:
                waiting.append(column)
            else:
                parsed[column.name] = found
    shown = [(found, stored.get(name)) for name, (_, found) in parsed.items()]
    shown += [(found, stored.get(name)) for name, found in cells.shown_earlier.items()]
    for column in waiting:
        column.neighbours = shown
        try:
            parsed[column.name] = column.parse()
        except _UndecidedError as error:
            raise DataError(*error.args) from None
    return {name: parsed[name] for name in cells.columns}


def as_text(name: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        text = cells.cast(TEXT)
    except pa.ArrowException as error:
        raise DataError(f"Column {name!r} holds {cells.type}, not numbers, dates or text. Drop it.") from error
    return pc.utf8_capitalize(text) if pa.types.is_boolean(cells.type) else text


class _Column:
    """One column, read through its distinct values, each of which is looked at once."""

    def __init__(
        self, name: str, table: Cells, options: ReadOptions, stored: ColumnFormat | None, notes: list[str]
    ) -> None:
        self.name = name
        self.table = table
        self.options = options
        self.stored = stored
        self.notes = notes
        # What the other columns showed, each beside its format from training. None until they are read.
        self.neighbours: list[tuple[ColumnFormat, ColumnFormat | None]] | None = None

    def parse(self) -> Parsed:
        cells = self.table.columns[self.name]
        kind: str | None = self.stored.kind if self.stored else None
        if (typed := _read_typed(cells)) and kind in (None, typed[1].kind):
            return typed
        cells = as_text(self.name, cells)
        if kind in (None, "number") and (plain := numbers.read_plain_numbers(cells)):
            return plain[0], ColumnFormat("number", plain[1])

        encoded = cells.combine_chunks().dictionary_encode(null_encoding="encode")
        self.codes = np.asarray(encoded.indices)
        self.counts = np.bincount(self.codes)
        self.values = pc.utf8_trim_whitespace(encoded.dictionary).fill_null("")
        if (too_long := as_mask(pc.greater(pc.utf8_length(self.values), MAX_CELL_LENGTH))).any():
            raise self._fault(too_long, f"is over the limit of {MAX_CELL_LENGTH:,} characters.")
        self.present = ~as_mask(pc.is_in(pc.utf8_lower(self.values), _GAPS))
        kind = kind or self._infer_kind()
        values, found = {"number": self._numbers, "date": self._dates, "text": self._text}[kind]()
        return values.take(self.codes), found

    def _infer_kind(self) -> str:
        if not self.present.any():
            return "number" if matches(self.values, "").all() else "text"
        n_present = self.counts[self.present].sum()
        for kind, pattern in (("number", numbers.NUMBER), ("date", dates.DATE)):
            fits = matches(self.values, pattern)
            n_fitting = self.counts[fits].sum()
            if 2 * n_fitting <= n_present:
                continue
            if kind == "number" and self._holds_codes(fits):
                return "text"
            if kind == "date" and 2 * self.counts[self._are_real_dates(fits)].sum() <= n_present:
                return "text"
            if n_present - n_fitting <= max(1, _STRAY_SHARE * n_present):
                return kind
            where, value = self._first(self.present & ~fits)
            self.notes.append(f"Column {self.name!r} mixes {kind}s with words ({value} on {where}): read as text.")
        return "text"

    def _holds_codes(self, fits: np.ndarray) -> bool:
        return bool(matches(self.values, numbers.CODE).any() and matches(self.values, "[0-9]+")[fits].all())

    def _are_real_dates(self, fits: np.ndarray) -> np.ndarray:
        values = self._only(fits)
        return ~np.isnat(dates.parse_dates(values, True)) | ~np.isnat(dates.parse_dates(values, False))

    def _text(self) -> Parsed:
        spellings = np.asarray(self.values.dictionary_encode().indices)  # stripping made some equal
        by_count = np.argsort(-np.bincount(spellings, self.counts)[spellings], kind="stable")
        groups = np.asarray(pc.utf8_lower(self.values).dictionary_encode().indices)
        _, commonest = np.unique(groups[by_count], return_index=True)
        unified = self.values.take(by_count[commonest][groups])
        if (changed := as_mask(pc.not_equal(unified, self.values))).any():
            where, value = self._first(changed)
            self.notes.append(f"Column {self.name!r}: letter case is ignored, as in {value} on {where}.")
        return pc.if_else(pc.equal(unified, ""), NO_TEXT, unified), ColumnFormat("text")

    def _numbers(self) -> Parsed:
        point, comma = (matches(self.values, numbers.WITH_MARK[mark]) for mark in ".,")
        self._require(point | comma, "is not a number")
        decimal = None
        if (point != comma).any():
            decimal = "." if self.counts[point].sum() >= self.counts[comma].sum() else ","
            self._require(point if decimal == "." else comma, f"does not have the decimal mark {decimal!r}")
        elif (doubtful := self.present & matches(self.values, numbers.EITHER_MARK)).any():
            decimal = self._settle_decimal(doubtful)
        values = self._only(self.present)
        thousands = pc.any(pc.match_substring(values, "." if decimal == "," else ",")).as_py()
        found = ColumnFormat("number", decimal, bool(thousands), self._find_unit(values))
        return numbers.parse_numbers(values, decimal or "."), found

    def _settle_decimal(self, doubtful: np.ndarray) -> str:
        mark = "." if "." in self.values[np.argmax(doubtful)].as_py() else ","
        delimiter = self.table.delimiter
        if mark == "." and delimiter is None:
            return "."
        if self.options.decimal:
            return self.options.decimal
        if self.neighbours is not None:
            shown, changed = self._shown_by_neighbours("decimal") if delimiter else (set(), False)
            stored = self.stored
            if stored and stored.decimal and not changed and (stored.decimal == mark or stored.thousands):
                return stored.decimal
            if shown == {mark} or (mark == "." and not shown and delimiter != ";"):
                return mark
            # A point among decimal commas may be either, unless the file is European throughout.
            if len(shown) == 1 and (mark == ",") != (delimiter == ";"):
                self.notes.append(f"Column {self.name!r}: {mark!r} marks thousands; --decimal overrides that.")
                return shown.pop()
        raise self._fault(
            doubtful,
            "has a decimal or a thousands mark. Name the decimal mark: --decimal . or --decimal ,",
            _UndecidedError,
        )

    def _find_unit(self, values: pa.Array) -> str | None:
        units = numbers.find_units(values)
        unit = next(iter(units.drop_null()[:1].to_pylist()), None)
        if unit is None:
            return None
        same = as_mask(pc.equal(units, unit))
        # Beside 12%, a bare 0.5 could be half or half a percent.
        bare = matches(values, "[0.,]+") if unit == "%" else as_mask(units.is_null())
        self._require(same | bare, f"is not in {unit}, as other values are")
        if self.stored and self.stored.unit != unit and (self.stored.unit or unit == "%"):
            raise self._fault(same, f"is in {unit}, but training had {self.stored.unit or 'plain numbers'}.")
        return unit

    def _dates(self) -> Parsed:
        self._require(matches(self.values, dates.DATE), "is not a date")
        values, day_first = self._only(self.present), None
        moments = dates.parse_dates(values, day_first=True)
        if matches(values, dates.NEEDS_ORDER).any():
            swapped = dates.parse_dates(values, day_first=False)
            real, real_swapped = ~np.isnat(moments), ~np.isnat(swapped)
            if (real != real_swapped).any():
                day_first = bool(real.sum() >= real_swapped.sum())
                day_first = day_first if self.options.day_first is None else self.options.day_first
            elif (doubtful := real & (moments != swapped)).any():
                day_first = self._settle_order(doubtful)
            moments = swapped if day_first is False else moments
        order = {None: "", True: " with the day first", False: " with the month first"}[day_first]
        self._require(~np.isnat(moments), f"is not a date{order}")
        return moments, ColumnFormat("date", day_first=day_first)

    def _settle_order(self, doubtful: np.ndarray) -> bool:
        if self.options.day_first is not None:
            return self.options.day_first
        shown, changed = self._shown_by_neighbours("day_first")
        if self.neighbours is not None and self.stored and self.stored.day_first is not None and not changed:
            return self.stored.day_first
        if len(shown) == 1:
            return shown.pop()
        raise self._fault(
            doubtful, "could start with the day or the month. Give --day-first or --month-first.", _UndecidedError
        )

    def _shown_by_neighbours(self, field: str) -> tuple[set[Any], bool]:
        """The conventions of the other columns, and whether any differs from what it was in training."""
        pairs = [(getattr(now, field), getattr(then, field, None)) for now, then in self.neighbours or ()]
        pairs = [(now, then) for now, then in pairs if now is not None]
        return {now for now, _ in pairs}, any(then not in (None, now) for now, then in pairs)

    def _only(self, wanted: np.ndarray) -> pa.Array:
        return pc.if_else(wanted, self.values, NO_TEXT)

    def _first(self, chosen: np.ndarray) -> tuple[str, str]:
        """Where the first of the chosen values is, and the value in quotes."""
        row = int(np.argmax(chosen[self.codes]))
        return self.table.place(row), repr(self.values[self.codes[row]].as_py()[:60])

    def _require(self, fits: np.ndarray, fault: str) -> None:
        if (strays := self.present & ~fits).any():
            n_more = self.counts[strays].sum() - 1
            advice = "" if self.stored else ", or give --categorical to read the column as categories"
            more = f" ({n_more:,} more like it)" if n_more else ""
            raise self._fault(strays, f"{fault}{more}. Mend or empty the cell{advice}.")

    def _fault(self, chosen: np.ndarray, fault: str, error: type[DataError] = DataError) -> DataError:
        where, value = self._first(chosen)
        return error(f"In column {self.name!r}, {value} on {where} {fault}")


def _read_typed(cells: pa.ChunkedArray) -> Parsed | None:
    """Numbers and dates that the file itself holds as such."""
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return cells.cast(pa.timestamp("us"), safe=False).to_numpy(), ColumnFormat("date")
    if pa.types.is_integer(cells.type) and cells.type != pa.uint64():
        return cells.cast(pa.int64()).to_numpy(), ColumnFormat("number")
    if pa.types.is_floating(cells.type):
        return cells.cast(pa.float64()).to_numpy(), ColumnFormat("number", ".")
    return None
