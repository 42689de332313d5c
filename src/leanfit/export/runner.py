"""Predict with the ONNX file beside this script. It needs only `pip install onnxruntime`.

    python THIS_SCRIPT rows.csv > predictions.csv

It reads plain UTF-8 CSV (also gzipped) with a header, dots for decimals, and dates such as 2024-01-31.
"""

import csv
import gzip
import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

STEM = str(Path(__file__).resolve()).removesuffix("_run.py")


def category(cell: str, known: set[str]) -> str:
    return next((own for own in (cell, cell.casefold(), cell.removesuffix(".0")) if own in known), cell)


def seconds(cell: str) -> float:
    moment = datetime.fromisoformat(cell)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def as_input(cells: list[str], about: dict[str, Any]) -> np.ndarray:
    if about["kind"] == "category":
        known = {own for value in about["values"] for own in (value, value.casefold())}
        return np.array([category(cell, known) for cell in cells], object)
    parse = seconds if about["kind"] == "date" else float
    return np.array([parse(cell) if cell else np.nan for cell in cells], np.float64)


def as_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula stays text."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@")) else value


def main(path: str) -> None:
    schema = json.loads(Path(f"{STEM}.schema.json").read_text(encoding="utf-8"))
    with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig", newline="") as file:
        rows = [{name.strip(): cell.strip() for name, cell in row.items()} for row in csv.DictReader(file)]
    inputs = {own["name"]: as_input([row[own["column"]] for row in rows], own) for own in schema["inputs"]}
    outputs = onnxruntime.InferenceSession(f"{STEM}.onnx").run([own["name"] for own in schema["outputs"]], inputs)
    columns = [column for values in outputs for column in values.reshape(len(rows), -1).T.tolist()]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(as_cell(name) for own in schema["outputs"] for name in own["columns"])
    writer.writerows(map(as_cell, row) for row in zip(*columns, strict=True))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        main(sys.argv[1])
    except KeyError as missing:
        sys.exit(f"The file has no column {missing}.")
    except (OSError, ValueError, AttributeError) as error:
        sys.exit(f"The file is not plain CSV of the model's columns: {error}")
