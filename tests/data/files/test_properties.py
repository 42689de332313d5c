import contextlib
import csv
import io
import random
from datetime import datetime, timedelta

import pandas as pd
import pytest

from leanfit.errors import DataError

WORDS = ["red", "Zürich", "a, b", "x;y", 'say "hi"', "two\nlines", "NA", "it's"]


def random_table(rng):
    n_rows = rng.randint(3, 30)
    start = datetime(2020, 1, 25)  # the first date shows which part is the day
    columns = {
        "count": [rng.randint(-5000, 5000) for _ in range(n_rows)],
        "price": [rng.randint(-(10**7), 10**7) / 100 for _ in range(n_rows)],
        "the kind": ["red", *rng.choices(WORDS, k=n_rows - 1)],
        "day": [start, *(start + timedelta(rng.randint(0, 900)) for _ in range(n_rows - 1))],
    }
    return {name: columns[name] for name in rng.sample(list(columns), rng.randint(2, 4))}


def in_random_dialect(table, rng):
    marks = str.maketrans(".,", rng.choice([".,", ",."]))
    price = rng.choice(["{:.2f}", "{:,.2f}", "{:,.2f} €"])
    day = rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y"])
    spell = {float: lambda x: price.format(x).translate(marks), datetime: lambda x: x.strftime(day)}
    text = io.StringIO()
    writer = csv.writer(
        text,
        delimiter=rng.choice(",;\t|"),
        lineterminator=rng.choice(["\n", "\r\n"]),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    )
    writer.writerows(rng.choice([[], [["Yearly report"], []]]))
    writer.writerow(table)
    writer.writerows([spell.get(type(x), str)(x) for x in row] for row in zip(*table.values(), strict=True))
    writer.writerows(rng.choice([[], [[], ["Source: our shop"]]]))
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


@pytest.mark.parametrize("seed", range(150))
def test_random_tables_read_back_from_random_dialects(read, seed):
    rng = random.Random(seed)
    table = random_table(rng)
    first = read(in_random_dialect(table, rng))
    assert first.frame.to_dict("list") == table
    assert read(in_random_dialect(table, rng), formats=first.formats).frame.to_dict("list") == table


@pytest.mark.parametrize("seed", range(150))
def test_damaged_files_raise_only_our_errors(read, seed):
    rng = random.Random(seed)
    table = random_table(rng)
    frame = pd.DataFrame(table)
    json_lines = frame.to_json(orient="records", lines=True, date_format="iso").encode()
    data = bytearray(rng.choice([in_random_dialect(table, rng)] * 3 + [frame.to_parquet(), json_lines]))
    for _ in range(rng.randint(1, 6)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 40])] = rng.choice([b"", b'"', b"\n", b",", b"-", rng.randbytes(1)])
    with contextlib.suppress(DataError):
        read(bytes(data))
