"""Files to tables and back.

`source` gives bytes; `delimited`, `workbook` and `records` cut them into cells; `layout` finds the table
among the cells; `columns` turns its cells into numbers, dates and text.
"""

from leanfit.data.files.names import find_column, find_columns
from leanfit.data.files.options import ColumnFormat, ReadOptions
from leanfit.data.files.reading import Table, open_table, read_table
from leanfit.data.files.streaming import open_in_parts
from leanfit.data.files.writing import write_table

__all__ = [
    "ColumnFormat",
    "ReadOptions",
    "Table",
    "find_column",
    "find_columns",
    "open_in_parts",
    "open_table",
    "read_table",
    "write_table",
]
