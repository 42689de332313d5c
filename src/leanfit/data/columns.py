"""One column of a frame as numbers. Its kind is settled in training and stored with the model."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from leanfit.errors import DataError

_SECONDS_A_DAY = 86_400
_SAMPLE = 50_000
LARGEST = 1e15  # Scaled numbers are held within this, so that their squares fit in float32.
_FREE_TEXT_WORDS = 3


def _bad_value(name: str, values: Any, row: int, expected: str) -> DataError:
    value = np.asarray(values, dtype=object)[row]
    return DataError(f"Column {name!r} should hold {expected}, but row {row} has {value!r}.", row=row)


def as_numbers(name: str, values: Any) -> np.ndarray:
    """Floats with NaN for gaps."""
    if values.dtype.kind in "mM":
        if values.dtype.kind == "M":
            raise _bad_value(name, values, 0, "numbers")
        values = pd.Series(values).dt.total_seconds()
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiub":
        numbers = np.asarray(values, np.float64)
    else:
        cells = pd.Series(values).astype(object)
        numbers = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        if (unread := np.isnan(numbers) & cells.notna().to_numpy()).any():
            raise _bad_value(name, values, int(unread.argmax()), "numbers")
    if (infinite := np.isinf(numbers)).any():
        raise _bad_value(name, values, int(infinite.argmax()), "finite numbers, not inf")
    return numbers


def _centre_and_spread(numbers: np.ndarray) -> tuple[float, float]:
    """The median and the interquartile range. A spread of 0 means that the column is constant."""
    known = numbers[~np.isnan(numbers)]
    if not len(known) or np.ptp(known) <= 1e-14 * np.abs(known).max():
        return float(known[0]) if len(known) else 0.0, 0.0
    low, centre, high = np.quantile(known[:: 1 + len(known) // _SAMPLE], [0.25, 0.5, 0.75])
    if high > low:
        return float(centre), float(high - low)
    reach = np.abs(known - centre).max()  # Divided out first, so that squares cannot overflow.
    return float(centre), float(reach * max(((known - centre) / reach).std(), 0.1))


def _scaled(numbers: Any, centre: float, spread: float) -> Any:
    return (numbers - centre) / spread if spread else numbers * 0


@dataclass(frozen=True)
class NumberColumn:
    kind: ClassVar[str] = "number"
    name: str
    centre: float
    spread: float

    @property
    def n_levels(self) -> list[int]:
        return [0]

    def encode(self, values: Any) -> list[np.ndarray]:
        return [_scaled(as_numbers(self.name, values), self.centre, self.spread)]

    def encode_cell(self, cell: Any) -> float | None:
        """`encode` for one ordinary value; None for any other."""
        if type(cell) not in (float, int) or abs(cell) > LARGEST:
            return None
        return min(max(_scaled(cell, self.centre, self.spread), -LARGEST), LARGEST)


def _date_parts(name: str, values: Any) -> list[np.ndarray]:
    """Seconds since 1970, and the day of the year, the day of the week and the hour."""
    cells = pd.Series(values)
    if cells.dtype.kind in "fiub" and cells.notna().any():
        raise _bad_value(name, values, int(cells.notna().argmax()), "dates")
    dates = pd.to_datetime(cells, errors="coerce", utc=True, format="ISO8601")
    if (unread := (dates.isna() & cells.notna()).to_numpy()).any():
        raise _bad_value(name, values, int(unread.argmax()), "dates, as date objects or like 2024-01-31")
    seconds = (dates - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    day_of_year = dates.dt.day_of_year.to_numpy(np.float64, na_value=np.nan)
    return [seconds, day_of_year, (seconds // _SECONDS_A_DAY + 3) % 7, seconds % _SECONDS_A_DAY / 3600]


@dataclass(frozen=True)
class DateColumn:
    kind: ClassVar[str] = "date"
    name: str
    centres: list[float]
    spreads: list[float]

    def __post_init__(self) -> None:
        if not len(self.centres) == len(self.spreads) == 4:
            raise ValueError("a date has four parts")

    @property
    def n_levels(self) -> list[int]:
        return [0] * 4

    def encode(self, values: Any) -> list[np.ndarray]:
        return [_scaled(*part) for part in zip(_date_parts(self.name, values), self.centres, self.spreads, strict=True)]


def spelling(value: Any) -> str:
    """A category as text, so that 1, 1.0 and "1" are one. A gap is the empty text."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def _spellings(name: str, values: Any) -> tuple[np.ndarray, list[str]]:
    """Each row's position in a list of the column's distinct spellings. A gap has −1, the last of them."""
    try:
        coded = isinstance(values.dtype, pd.CategoricalDtype)
        codes, distinct = (values.array.codes, values.array.categories) if coded else pd.factorize(values)
    except TypeError as error:
        raise DataError(f"Column {name!r} holds lists or other nested values. Flatten or drop it.") from error
    return codes, [*map(spelling, distinct.tolist()), ""]


@dataclass(frozen=True)
class CategoryColumn:
    """`levels` come commonest first. A value that is not among them is unknown, which a network reads as average."""

    kind: ClassVar[str] = "category"
    name: str
    levels: list[str]

    @property
    def n_levels(self) -> list[int]:
        return [len(self.levels)]

    @cached_property
    def _codes(self) -> tuple[dict[str, int], dict[str, int]]:
        rarest_first = list(enumerate(self.levels))[::-1]
        return {level: code for code, level in rarest_first}, {level.casefold(): code for code, level in rarest_first}

    def code(self, text: str) -> float:
        exact, any_case = self._codes
        return (
            exact[text] if text in exact else any_case.get(text.casefold(), exact.get(text.removesuffix(".0"), np.nan))
        )

    def encode(self, values: Any) -> list[np.ndarray]:
        codes, distinct = _spellings(self.name, values)
        return [np.array([self.code(text) for text in distinct], np.float32)[codes]]

    def encode_cell(self, cell: Any) -> float | None:
        if type(cell) not in (str, float, int, bool):
            return None
        return self.code(spelling(cell) if cell == cell else "")


Column = NumberColumn | DateColumn | CategoryColumn


def _kind_of(values: Any) -> str:
    if values.dtype.kind == "c":
        raise DataError("Complex data not supported.")
    if isinstance(values.dtype, pd.CategoricalDtype) or values.dtype.kind == "b":
        return "category"
    if values.dtype.kind in "fiumM":
        return "date" if values.dtype.kind == "M" else "number"
    inferred = pd.api.types.infer_dtype(values, skipna=True)
    if inferred in ("date", "datetime", "datetime64"):
        return "date"
    numeric = inferred in ("integer", "floating", "mixed-integer-float", "decimal", "empty")
    return "number" if numeric else "category"


def fit_column(name: str, values: Any, categorical: bool) -> tuple[Column | None, str]:
    """The column's encoding, or None if it is of no use, and how it was read, in words."""
    kind, n_missing = "category" if categorical else _kind_of(values), int(pd.isna(values).sum())
    gaps = f", {n_missing:,} missing" if n_missing else ""
    if n_missing == len(values):
        return None, "left out: empty"
    if kind == "number":
        centre, spread = _centre_and_spread(as_numbers(name, values))
        return (
            (NumberColumn(name, centre, spread), f"number{gaps}")
            if spread or n_missing
            else (None, "left out: constant")
        )
    if kind == "date":
        centres, spreads = map(list, zip(*map(_centre_and_spread, _date_parts(name, values)), strict=True))
        return (
            (DateColumn(name, centres, spreads), f"date{gaps}")
            if spreads[0] or n_missing
            else (None, "left out: constant")
        )

    codes, distinct = _spellings(name, values)
    counts: Counter[str] = Counter()
    for text, count in zip(
        distinct, np.bincount(codes.astype(np.intp) % len(distinct), minlength=len(distinct)).tolist(), strict=True
    ):
        counts[text] += count
    counts = +counts
    if values.dtype == object and not categorical:
        _refuse_stray_words(name, values)
    if len(counts) == 1:
        return None, "left out: constant"
    # A level with a single row can only be learned by heart.
    levels = sorted((text for text, count in counts.items() if count > 1), key=lambda text: (-counts[text], text))
    mostly_single = len(counts) - len(levels) > 0.9 * (len(values) - n_missing)
    if not levels or (mostly_single and not categorical):
        wordy = np.mean([len(text.split()) for text in list(counts)[:200]]) >= _FREE_TEXT_WORDS
        return None, "left out: free text" if wordy else "left out: an ID, nearly every value is different"
    return CategoryColumn(name, levels), f"category, {len(counts) - ('' in counts):,} values{gaps}"


def _refuse_stray_words(name: str, values: Any) -> None:
    """A few words among many different numbers are a slip, not a column of categories."""
    cells = np.asarray(values)
    words = np.fromiter((isinstance(cell, str) for cell in cells), bool, len(cells))
    if 0 < words.mean() < 0.05 and len({cell for cell in cells[~words] if isinstance(cell, Real)}) > 20:
        raise _bad_value(name, values, int(words.argmax()), "numbers")
