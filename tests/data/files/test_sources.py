import bz2
import gzip
import io
import lzma
import sys
import zipfile
from datetime import datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from leanfit.data.files import limits, read_table, write_table
from leanfit.errors import DataError

TEXT = "city,n\nZürich,1\nSão Paulo,2\n"
EXPECTED = {"city": ["Zürich", "São Paulo"], "n": [1, 2]}


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("table.csv", data)
    return buffer.getvalue()


def saved(workbook):
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_encodings(read, encoding):
    assert read(TEXT.encode(encoding)).frame.to_dict("list") == EXPECTED


def test_a_named_encoding(read):
    assert read("a,b\nМосква,1\n".encode("cp1251"), encoding="cp1251").frame["a"][0] == "Москва"
    with pytest.raises(DataError, match="--encoding"):
        read(TEXT.encode("cp1252"), encoding="utf-8")


@pytest.mark.parametrize(
    "pack", [gzip.compress, bz2.compress, lzma.compress, zipped, lambda data: pa.compress(data, "zstd", asbytes=True)]
)
def test_compressed_files(read, pack):
    packed = pack(TEXT.encode())
    assert read(packed).frame.to_dict("list") == EXPECTED
    with pytest.raises(DataError, match="damaged"):
        read(packed[:-9])


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    frame = read_table("-")
    frame.loc[0, "n"] = 5
    assert frame["n"].tolist() == [5, 2]


def test_a_missing_file_and_a_folder(tmp_path):
    (tmp_path / "churn.csv").touch()
    with pytest.raises(DataError, match=r"Did you mean 'churn.csv'"):
        read_table(tmp_path / "chrun.csv")
    with pytest.raises(DataError, match="folder"):
        read_table(tmp_path)


def test_workbook(read):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    sheet = workbook.create_sheet("Data")
    for row in [["Title"], [], ["x", "day", "zip"], [1.234, datetime(2024, 1, 2), "01029"], [2, None, 10001]]:
        sheet.append(row)
    table = read(saved(workbook))
    assert table.frame.to_dict("list") == {
        "x": [1.234, 2],
        "day": [pd.Timestamp("2024-01-02"), pd.NaT],
        "zip": ["01029", "10001"],
    }
    assert table.lines.tolist() == [4, 5]
    assert read(saved(workbook), sheet="2").frame.equals(table.frame)
    with pytest.raises(DataError, match="Did you mean 'Data'"):
        read(saved(workbook), sheet="Dat")
    sheet["XFD1048576"] = 1
    with pytest.raises(DataError, match="the limit is"):
        read(saved(workbook))


def test_json_lines(read):
    table = read('{"a": 1.234, "b": {"c": true}}\n\n{"d": "x", "a": null}\n')
    assert table.frame.astype(object).fillna("gap").to_dict("list") == {
        "a": [1.234, "gap"],
        "b.c": ["True", "gap"],
        "d": ["gap", "x"],
    }
    assert table.lines.tolist() == [1, 3]
    with pytest.raises(DataError, match="Line 2"):
        read('{"a": 1}\n{"a": \n')


def test_limits(read, monkeypatch):
    for content in ('{"a":' * 5000, "a,b\n1," + "x" * 200_000, "a," * 60_000 + "\n"):
        with pytest.raises(DataError, match=r"limit|recursion|characters long"):
            read(content)
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    with pytest.raises(DataError, match="limit"):
        read(gzip.compress(b"1,2\n" * 10_000))


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.parquet"])
def test_what_is_written_reads_back(tmp_path, name):
    days = pd.to_datetime(["2024-01-02", None]).as_unit("us")
    frame = pd.DataFrame({"n": [-1, 2], "x": [0.1, None], "day": days, "text": ['a,"b"\nc', None]})
    write_table(frame, tmp_path / name)
    pd.testing.assert_frame_equal(read_table(tmp_path / name), frame)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_damaged_parquet(read):
    with pytest.raises(DataError, match="damaged"):
        read(pd.DataFrame(EXPECTED).to_parquet()[:-20])


def test_formulas_stay_text_and_negative_numbers_stay_numbers(capsys):
    write_table(pd.DataFrame({"=a": ["=1+1", "@x", "-2+3", "-5", "-"], "n": [-1.5] * 5}), "-")
    assert capsys.readouterr().out == "'=a,n\n'=1+1,-1.5\n'@x,-1.5\n'-2+3,-1.5\n-5,-1.5\n-,-1.5\n"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def fill_the_disk():
        yield pd.DataFrame(EXPECTED)
        raise OSError(28, "No space left on device")

    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(DataError, match="No space left"):
        write_table(fill_the_disk(), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
