"""A file that is read in parts gives what it gives when it is read whole."""

import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

from leanfit.data.files import ColumnFormat, ReadOptions, open_in_parts, open_table, streaming, write_table
from leanfit.errors import DataError

FORMATS = {"price": ColumnFormat("number"), "note": ColumnFormat("text"), "day": ColumnFormat("date")}
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "price": RNG.normal(size=900).round(2),
        "note": [*RNG.choice(["plain", 'two\nlines, "quoted"', "Total"], 899), "café"],
        "day": pd.date_range("2020-01-13", periods=900).strftime("%d/%m/%Y"),
    }
)
FRAME.loc[5::40] = None
TEXT = FRAME.to_csv(index=False)
FILES = {
    "plain": TEXT.encode(),
    "late-accent": TEXT.encode("cp1252"),
    "utf-16": TEXT.encode("utf-16"),
    "gzip": gzip.compress(TEXT.encode()),
    "windows": FRAME.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n").encode("utf-8-sig"),
    "titled": f"Prices\n\n{TEXT}{TEXT}\nSource: the shop\n".encode(),
    "json": FRAME.to_json(orient="records", lines=True).encode(),
    "parquet": FRAME.to_parquet(row_group_size=400),
}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(streaming, "PART_BYTES", 2048)


@pytest.mark.parametrize("name", FILES)
def test_the_parts_add_up_to_the_whole(name, tmp_path):
    (path := tmp_path / "file").write_bytes(FILES[name])
    whole, parts = open_table(path, formats=FORMATS), list(open_in_parts(str(path), ReadOptions(), FORMATS))
    assert len(parts) > 3
    pd.testing.assert_frame_equal(pd.concat([own.frame for own in parts], ignore_index=True), whole.frame)
    assert np.concatenate([own.lines for own in parts]).tolist() == whole.lines.tolist()


@pytest.mark.parametrize(
    ("tail", "message"), [("1,13/01/2020\nten,13/01/2020\n", "'ten' on line 2003"), ("1,01/13/2020\n" * 900, "line")]
)
def test_a_late_fault_is_named(tail, message, tmp_path):
    (path := tmp_path / "file").write_text("price,day\n" + "1,13/01/2020\n" * 2000 + tail)
    with pytest.raises(DataError, match=message):
        list(open_in_parts(str(path), ReadOptions(), {name: FORMATS[name] for name in ("price", "day")}))


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.parquet", "out.xlsx"])
def test_parts_are_written_as_one_table(name, tmp_path):
    frame = FRAME.dropna().drop(columns="day").reset_index(drop=True).assign(yes=True)
    write_table((frame[:100], frame[100:]), path := tmp_path / name)
    readers = {"parquet": pd.read_parquet, "xlsx": pd.read_excel, "csv": pd.read_csv, "gz": pd.read_table}
    pd.testing.assert_frame_equal(readers[name.split(".")[-1]](path), frame)


def test_a_workbook_holds_text_as_text_and_a_failure_leaves_the_old_file(tmp_path):
    write_table(pd.DataFrame({"=name": ["=1+1"], "n": [-2.5]}), path := tmp_path / "out.xlsx")

    def failing():
        yield FRAME
        raise DataError("late")

    with pytest.raises(DataError, match="late"):
        write_table(failing(), path)
    cells = [(cell.value, cell.data_type) for row in openpyxl.load_workbook(path).active for cell in row]
    assert cells == [("=name", "s"), ("n", "s"), ("=1+1", "s"), (-2.5, "n")]


@pytest.mark.parametrize(
    "text",
    [
        "a;b\n" + "1,5;1\n" * 900 + "1;1.250\n" * 900,
        'a,b\n1,5" pipe\n' + '1,"x\ny"\n' * 900,
        "a,b\r" + '1,"x\ny"\r' * 900,
        "a,b\n" + "1,2\n" * 100 + ",\n" * 3000 + "1,2\n" + ",\n" * 3000,
        "b,a\nTotal,5\n" + "x,1\n" * 2000 + "Total,7\n",
        '{"a":1}\n' * 900 + '{"a":1,"b":2}\n' * 900,
    ],
    ids=["mark shown early", "inch mark", "carriage returns", "empty rows", "a category Total", "late key"],
)
def test_what_one_part_shows_holds_for_the_others(text, tmp_path):
    (path := tmp_path / "file").write_bytes(text.encode())
    formats = {"a": ColumnFormat("number", "."), "b": ColumnFormat("number", ".") if ";" in text else FORMATS["note"]}
    whole, parts = open_table(path, formats=formats), list(open_in_parts(str(path), ReadOptions(), formats))
    pd.testing.assert_frame_equal(pd.concat([own.frame for own in parts], ignore_index=True), whole.frame)
    assert np.concatenate([own.lines for own in parts]).tolist() == whole.lines.tolist()
