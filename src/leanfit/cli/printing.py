"""Text for the terminal. Users' text is printed as it is, never as markup or control codes."""

import json
import math
import re
import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import Any

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WIDEST_CELL = 48


def _harmless(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(_harmless(text).encode(encoding, "replace").decode(encoding), flush=True)


def complain(text: str) -> None:
    print(_harmless(text), file=sys.stderr, flush=True)


def paragraph(text: str) -> str:
    return textwrap.fill(text, min(shutil.get_terminal_size().columns, 100), break_long_words=False)


def columns(rows: Sequence[Sequence[str]], sides: str) -> str:
    """Aligned text. `sides` has "<" or ">" for each column."""
    cells = [[" ".join(cell.split()) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST_CELL) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True))
        for row in cells
    ]
    return "\n".join(f"  {line}".rstrip() for line in lines)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def say_json(result: dict[str, Any]) -> None:
    print(json.dumps(_finite(result), indent=2))
