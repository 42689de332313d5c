"""Dates as people write them. A time with a zone becomes UTC."""

import re
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:3]: number for number, name in enumerate(_MONTH_NAMES.split(), 1)}
_MONTH = f"(?:{'|'.join([*_MONTH_NAMES.split(), 'sept', *_MONTHS])})[.]?"
_DAY = "[0-9]{1,2}(?:st|nd|rd|th|[.])?"
_YEAR = "(?:[0-9]{4}|[0-9]{2})"
_WEEKDAY = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_TIME = (
    "(?:(?:t|,? +| at )([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})([.,][0-9]+)?)?[ \u202f]?([ap]m)?"
    " ?(?:z|utc|gmt)?([-+][0-9]{2}(?::?[0-9]{2})?)?)?"
)
_YEAR_FIRST = "[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}"
# With dots and a short year, only 01.02.24 counts: 1.2.24 is more often a version.
_YEAR_LAST = (
    f"[0-9]{{1,2}}[-/][0-9]{{1,2}}[-/]{_YEAR}|[0-9]{{1,2}}[.] ?[0-9]{{1,2}}[.] ?[0-9]{{4}}"
    "|[0-9]{2}[.][0-9]{2}[.][0-9]{2}"
)
_NAMED = f"{_DAY}[-/ ]?{_MONTH}(?:[-/ ]|, )?{_YEAR}|{_MONTH}[-/ ]{_DAY}(?:[-/ ]|, ){_YEAR}"

DATE = f"(?i:{_WEEKDAY}(?:({_YEAR_FIRST})|({_YEAR_LAST})|({_NAMED})){_TIME})"
NEEDS_ORDER = f"(?i:{_WEEKDAY}(?:{_YEAR_LAST}){_TIME})"


def parse_dates(values: pa.Array, day_first: bool) -> np.ndarray:
    """The moments for values that are null or match `DATE`; NaT where there is no such day."""
    try:
        return np.asarray(values.cast(pa.timestamp("us")))  # the fast path, for ISO 8601
    except pa.ArrowInvalid:
        moments = [value and _parse_date(value.lower(), day_first) for value in values.to_pylist()]
        return np.asarray(pa.array(moments, pa.timestamp("us")))


def _parse_date(text: str, day_first: bool) -> datetime | None:
    if not (match := re.fullmatch(DATE, text)):
        return None
    year_first, year_last, named, hour, minute, second, fraction, half, zone = match.groups("")
    parts = re.findall("[0-9]+", year_first or year_last or named)
    if year_first:
        year, month, day = parts
    elif year_last:
        day, month, year = parts if day_first else (parts[1], parts[0], parts[2])
    else:
        (day, year) = parts
        month = next(str(number) for name, number in _MONTHS.items() if name in named)
    if len(year) == 2:
        year = ("20" if year < "69" else "19") + year  # as POSIX has it
    hours = int(hour or 0) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    clock = f"{hours:02}:{minute or '00'}:{second or '00'}{fraction}{zone or 'Z'}"
    try:
        moment = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{clock}")
        return moment.astimezone(UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        return None
