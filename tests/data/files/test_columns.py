import numpy as np
import pandas as pd
import pytest

from leanfit.data.files import ColumnFormat, find_column
from leanfit.errors import DataError


def column(*cells):
    return "x\tother\n" + "".join(f"{cell}\t7\n" for cell in cells)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "12", "1,23,456"], [1234.5, 12, 123456]),
        (["1.234,5", "-0,25"], [1234.5, -0.25]),
        (["1\u00a0234,5", "2'000"], [1234.5, 2000]),
        (["$5", "-$1.50", "($2)", "$-3", "$56.7M", "$537K"], [5, -1.5, -2, -3, 56.7e6, 537e3]),
        (["12%", "0.5 %", "0"], [12, 0.5, 0]),
        (["−4", "+2", "1e-3", "5-"], [-4, 2, 0.001, -5]),
        (["1", "?", "n/a", "#N/A", "-", ""], [1, *[np.nan] * 5]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1"] * 3000 + ["1.5"], [1] * 3000 + [1.5]),
    ],
)
def test_numbers(read, cells, expected):
    np.testing.assert_allclose(read(column(*cells)).frame["x"], expected)


@pytest.mark.parametrize(
    "cells",
    [["01029", "10001"], ["NA", "None", "EU"], ["1", "2", "more", "more"], ["1.2.10", "1.3.11"], ["9" * 25, "1"]],
)
def test_text_stays_as_written(read, cells):
    assert read(column(*cells)).frame["x"].tolist() == cells


def test_the_commonest_spelling_wins(read):
    assert read(column("yes", " Yes", "Yes ", "no")).frame["x"].tolist() == ["Yes", "Yes", "Yes", "no"]


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-25", "2024/3/25", "25.03.2024", "3/25/24", "25-Mar-24", "March 25th, 2024"),
        *("Mon, 25 Mar 2024", "3/25/2024 12:00 AM", "2024-03-25T02:00:00+02:00"),
    ],
)
def test_dates(read, cell):
    assert read(column(cell, "n/a")).frame["x"].tolist() == [pd.Timestamp("2024-03-25"), pd.NaT]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "oops", "4"], "'oops' on line 4 is not a number.*--categorical"),
        (["1.5", "2.5", "3,5"], "'3,5' on line 4"),
        (["$1", "€2"], "'€2' on line 3"),
        (["5%", "0.5"], "'0.5' on line 3"),
        (["1,234", "12"], "'1,234' on line 2.*--decimal"),
        (["01/02/2024"], "line 2.*--day-first or --month-first"),
        (["2024-01-05", "2024-01-06", "2024-02-30"], "line 4 is not a date"),
        (["25/01/2024", "26/01/2024", "01/27/2024"], "line 4 is not a date with the day first"),
    ],
)
def test_doubts_name_the_line(read, cells, message):
    with pytest.raises(DataError, match=message):
        read(column(*cells))
    assert read(column(*cells), categorical=["X"]).frame["x"].tolist() == cells
    assert list(read(column(*cells), drop=["x"]).frame) == ["other"]


def test_options_and_neighbours_settle_doubts(read):
    assert read(column("1,234"), decimal=",").frame["x"][0] == 1.234
    assert read(column("1,234"), decimal=".").frame["x"][0] == 1234
    assert read(column("01/02/2024"), day_first=False).frame["x"][0].month == 1
    assert read("a;b\n1.234;2,5\n").frame["a"][0] == 1234
    assert read('a,b\n"1,234",2.5\n').frame["a"][0] == 1234
    assert read("a,b\n01/02/2024,25/02/2024\n").frame["a"][0].month == 2


@pytest.fixture
def formats(read):
    table = read("Size;Rate;Day;Zip\n1.234,5;0,5;25/01/2024;01029\n2;1,5;26/01/2024;10001\n")
    return {name: ColumnFormat.from_json(found.to_json()) for name, found in table.formats.items()}


def test_a_later_file_is_read_as_in_training(read, formats):
    table = read("id;zip;DAY; size ;rate\n007;10001;01/02/2024;1.234;1,250\n", formats=formats, verbatim=["id"])
    assert list(table.frame) == ["Size", "Rate", "Day", "Zip"]
    assert table.frame.iloc[0].tolist() == [1234, 1.25, pd.Timestamp("2024-02-01"), "10001"]
    assert table.verbatim["id"].tolist() == ["007"]


def test_a_later_file_may_show_another_decimal_mark(read, formats):
    assert read("Size,Rate,Day,Zip\n1.234,0.5,,\n", formats=formats).frame["Size"][0] == 1.234


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Size,Rate,Day,Zip\nbig,1,,\n", "'big' on line 2 is not a number"),
        ("Size,Rate,Day,Zip\n1,1,45000,\n", "line 2 is not a date"),
        ("Size,Rate,Day,Zip\n1,5%,,\n", "training had plain numbers"),
        ("Size;Rate;Day;Zip\n1;1.250;;\n", "--decimal"),
        ("Sizes,Rate,Zip\n1,1,1\n", "'Size', 'Day'. Did you mean 'Sizes'"),
    ],
)
def test_a_later_file_that_does_not_fit(read, formats, content, message):
    with pytest.raises(DataError, match=message):
        read(content, formats=formats)


def test_empty_rows_keep_answers_in_line(read):
    formats = {"a": ColumnFormat("number")}
    table = read("a,b\n,\n1,2\n\n,\n3,4\n,\n", formats=formats)
    assert table.lines.tolist() == [2, 3, 5, 6]
    assert table.notes == ["Skipped line 7 as empty."]
    assert read("a\n1\n\n3\n", formats=formats).lines.tolist() == [2, 3, 4]


@pytest.mark.parametrize("data", [None, {}, {"kind": "x"}, {"kind": "date", "day_first": 1}, {"kind": "text", "z": 1}])
def test_an_edited_format_is_refused(data):
    with pytest.raises(DataError):
        ColumnFormat.from_json(data)


def test_find_column():
    assert find_column("Age", ["age", "Age"]) == "Age"
    assert find_column(" AGE", ["age", "b"]) == "age"
    with pytest.raises(DataError, match="could be 'age' or 'Age'"):
        find_column("AGE", ["age", "Age"])
    with pytest.raises(DataError, match=r"no target named 'agee'. Did you mean 'age'"):
        find_column("agee", ["age"], "target")
