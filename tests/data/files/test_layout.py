import pytest

from leanfit.errors import DataError

ROWS = "Ann,31,1.5\nBob,45,2.25\nCy,28,3\n"
CLEAN = "name,age,score\n" + ROWS
EXPECTED = {"name": ["Ann", "Bob", "Cy"], "age": [31, 45, 28], "score": [1.5, 2.25, 3]}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=|\n" + CLEAN.replace(",", "|"),
        "Staff, by age\n\n" + CLEAN,
        "Staff,,\nExported:,2024-01-05,\n,,\n" + CLEAN,
        "# made by a script\n" + CLEAN + "# the end\n",
        "name,age,score\n" + ROWS.replace("\n", ",\n"),
        "name,age,score\n,years,points\n" + ROWS,
        "name,age,score\n,-,-\n" + ROWS,
        CLEAN + "\nSource: payroll, 2024\n",
        CLEAN + "Total,104,6.75\n,,\n",
        CLEAN.replace("Bob", "\nPart two\nname,age,score\nBob"),
        CLEAN.replace("Bob", ",,\nBob"),
    ],
)
def test_clutter_gives_the_clean_table(read, content):
    assert read(content).frame.to_dict("list") == EXPECTED


def test_lines_count_titles_blanks_and_line_breaks_in_cells(read):
    table = read('Title\n\na,b\n1,"x\ny"\n\n2,z\n')
    assert table.lines.tolist() == [4, 7]
    assert table.frame["b"].tolist() == ["x\ny", "z"]
    assert table.notes == ["Skipped line 1 as a title."]


def test_a_file_without_header_keeps_its_first_row(read):
    assert read(ROWS).frame.to_dict("list") == dict(zip("012", EXPECTED.values(), strict=True))
    assert len(read("yes,red\nno,blue\n" * 4).frame) == 8
    assert len(read("7,,,\n" + "5,2,9,4\n" * 4).frame) == 5


@pytest.mark.parametrize("first", ["0,1,2", "2019,2020,2021", "oops,5,9"])
def test_a_doubtful_header_is_asked_about(read, first):
    content = first + "\n3,8,1\n4,2,7\n"
    with pytest.raises(DataError, match="--header or --no-header"):
        read(content)
    assert list(read(content, header=True).frame) == first.split(",")
    assert len(read(content, header=False, categorical=["0"]).frame) == 3


def test_names_are_made_distinct(read):
    assert list(read(",a,a,a.1,A\n1,2,3,4,5\n").frame) == ["Unnamed: 0", "a", "a.2", "a.1", "A"]


def test_rows_that_only_resemble_a_footer_stay(read):
    assert len(read("kind,n\nTotal,1\npart,2\nTotal,3\n").frame) == 3
    assert len(read(CLEAN + "Dee Smith,,\n").frame) == 4


def test_spaces_in_cells_do_not_outvote_the_delimiter(read):
    table = read("Yearly report\nthe kind;price\nred;1,5 €\nblue;2,5 €\n")
    assert table.frame.to_dict("list") == {"the kind": ["red", "blue"], "price": [1.5, 2.5]}


def test_one_column(read):
    assert read("x\n1,5\n2,25\n").frame["x"].tolist() == [1.5, 2.25]
    assert read("city\nNew York\nParis\nSan Jose\n").frame["city"].tolist() == ["New York", "Paris", "San Jose"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "Dee,4\n", "Line 5 has 2 cells"),
        (CLEAN + "Dee,4,5,6\n", "Line 5 has 4 cells"),
        ("age,score\n" + ROWS, "Line 2 has 3 cells"),
        ('a,b\n1,"x\n2,y\n3,z\n', "line 2, a quote is not closed"),
        ('a,b\n1,x\n2,"y\n', "line 3, a quote is not closed"),
        ("a,b\n", "no data rows"),
        ("\n \n", "empty"),
    ],
)
def test_broken_tables_are_refused(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)
