"""Numbers as people write them: either decimal mark, thousands marks, currencies and percent signs."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leanfit.data.files.cells import NO_TEXT, TEXT, as_mask, matches

_SPACE = "[ \u00a0\u202f\u2009]"
_GAP = "[ \u00a0\u202f\u2009'’]"
_CURRENCY = r"(?:(?:US|[RAC])?\$|[€£¥₹₩₽]|USD|EUR|GBP|CHF|JPY|INR|CAD|AUD|kr|zł)"
_MINUS = "[-−–]"
_SCALES = {"k": 1e3, "m": 1e6, "b": 1e9, "bn": 1e9}
COMMON_GAPS = pa.array(["NA", "N/A", "n/a", "#N/A", "?", "-", "NULL", "null", "None", "\\N"], TEXT)

# With one mark and three digits after it, the mark could be either.
EITHER_MARK = r"[^0-9.,]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9.,]*"
# Zero-padded, or too long for a float to hold.
CODE = r"0[0-9]{2,}|[0-9]{19,}"


def _digits(decimal: str, thousands: str) -> str:
    grouped = "|".join(
        (
            f"[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})+",
            f"[1-9][0-9]{{0,2}}(?:{_GAP}[0-9]{{3}})+",
            f"[1-9][0-9]?(?:[{thousands}][0-9]{{2}})+,[0-9]{{3}}" if thousands == "," else "[0-9]+",  # lakhs
        )
    )
    return f"(?:(?:{grouped}|[0-9]+)(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


def _decorated(digits: str) -> str:
    sign = f"(?:[+]|{_MINUS})?"
    amount = f"{sign}{_CURRENCY}{_SPACE}*{sign}{digits}(?:[kKmMbB]|bn)?|{sign}{digits}(?:{_SPACE}*(?:%|{_CURRENCY}))?"
    return rf"(?:{amount}|\((?:{amount})\)|{_CURRENCY}{_SPACE}*\({digits}\)|{digits}-|{sign}(?i:inf|infinity))"


WITH_MARK = {".": _decorated(_digits(".", ",")), ",": _decorated(_digits(",", "."))}
NUMBER = "|".join(WITH_MARK.values())


def read_plain_numbers(cells: pa.ChunkedArray) -> tuple[np.ndarray, str | None] | None:
    """The fast path: the values and decimal mark of a column that is written as a program would."""
    head = cells.slice(0, 256)
    known = pc.if_else(pc.is_in(head, COMMON_GAPS), NO_TEXT, head)
    if known.null_count == len(known):
        return None
    for dtype in (pa.int64(), pa.float64()):
        if _try_cast(known, dtype) is None:
            continue
        values = _try_cast(cells, dtype) if known.null_count == head.null_count else None
        if values is None:
            values = _try_cast(pc.if_else(pc.is_in(cells, COMMON_GAPS), NO_TEXT, cells), dtype)
        if values is None:
            continue
        if dtype == pa.int64():
            # In alphabetical order, whatever follows a leading zero lies between "00" and "1".
            padded = pc.any(pc.and_(pc.greater_equal(cells, "00"), pc.less(cells, "1"))).as_py()
            return None if padded else (values.to_numpy(), None)
        shows_mark = as_mask(pc.match_substring(known, ".")) & ~matches(known, EITHER_MARK)
        return (values.to_numpy(), ".") if shows_mark.any() and not matches(known, CODE).any() else None
    return None


def find_units(values: pa.Array) -> pa.Array:
    """The currency or percent sign of each value, or null."""
    return pc.struct_field(pc.extract_regex(values, f"(?P<unit>%|{_CURRENCY})"), "unit")


def parse_numbers(values: pa.Array, decimal: str) -> np.ndarray:
    """The numbers for values that are null or match `WITH_MARK[decimal]`."""
    bare = pc.replace_substring_regex(values, f"{_CURRENCY}|{_GAP}|[%{',' if decimal == '.' else '.'}]", "")
    bare = pc.replace_substring(bare, ",", ".")
    negative = as_mask(pc.match_substring_regex(bare, rf"^[(+]*{_MINUS}|^\(|-$"))
    scale = np.ones(len(values))
    for suffix, factor in _SCALES.items():
        scale[as_mask(pc.ends_with(pc.utf8_rtrim(bare, ")"), suffix, ignore_case=True))] = factor
    digits = pc.replace_substring_regex(bare, rf"^(?:[(+]|{_MINUS})+|(?:[-)kKmMbB]|bn)+$", "")
    integers = _try_cast(digits, pa.int64()) if (scale == 1).all() else None
    numbers = np.asarray(integers) if integers is not None else np.asarray(digits.cast(pa.float64())) * scale
    return np.where(negative, -numbers, numbers)


def _try_cast(cells: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray | None:
    try:
        return cells.cast(dtype)
    except pa.ArrowInvalid:
        return None
