"""The quick way through a large file gives what the usual way does."""

import numpy as np
import pandas as pd
import pytest

from leanfit.data.files import clean, open_table, reading
from leanfit.errors import DataError

RNG = np.random.default_rng(0)
LINES = [
    f"{x:.2f},{word},{n}"
    for x, word, n in zip(RNG.normal(size=900), RNG.choice(["NA", "b", ""], 900), range(900), strict=True)
]


@pytest.mark.parametrize(
    ("line", "place", "is_quick"),
    [
        *[(line, 450, True) for line in ("1.5,b,1", "?,b,n/a", '"2.5","a,b",1.5', "1.5,b,007")],
        *[(line, 450, False) for line in ("x,word,n", ",,", "", "ten,b,1", "1.5,b", '1.5,"two\nlines",1')],
        ("A title", 0, False),
        ("Total,,5", 901, False),
    ],
)
def test_one_odd_line(line, place, is_quick, tmp_path, monkeypatch):
    lines, results, quick = ["x,word,n", *LINES], [], []
    (path := tmp_path / "file.csv").write_text("\n".join([*lines[:place], line, *lines[place:]]) + "\n")
    monkeypatch.setattr(clean, "_END_BYTES", 2000)
    monkeypatch.setattr(reading, "read_clean", lambda *args: quick.append(clean.read_clean(*args)) or quick[-1])
    for limit in (10**9, 0):
        monkeypatch.setattr(clean, "FROM_BYTES", limit)
        try:
            table = open_table(path)
            results.append((table.frame, (table.lines.tolist(), table.formats, table.notes)))
        except DataError as error:
            results.append((pd.DataFrame(), str(error)))
    pd.testing.assert_frame_equal(results[0][0], results[1][0])
    assert results[0][1] == results[1][1] and (quick[1] is not None) == is_quick
