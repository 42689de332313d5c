"""A sheet of an xlsx workbook to a grid of cells."""

import io
import re
import zipfile
from functools import reduce

from leanfit.data.files.cells import Grid
from leanfit.data.files.limits import check_shape
from leanfit.data.files.names import find_column
from leanfit.data.files.source import ARCHIVE_ERRORS
from leanfit.errors import DataError


def read_workbook(data: bytes, sheet: str | int | None, notes: list[str]) -> Grid:
    """The sheet of that name or number (from 1), or else the first visible one that holds a table."""
    import python_calamine as calamine

    try:
        _check_extent(data)
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = workbook.sheet_names
        if sheet is not None:
            numbered = {str(number): name for number, name in enumerate(names, 1)}
            wanted = str(sheet) if sheet in names else numbered.get(str(sheet), str(sheet))
            chosen = workbook.get_sheet_by_name(find_column(wanted, names, "sheet"), load_merged_cells=False)
        else:
            sheets = [
                workbook.get_sheet_by_name(about.name, load_merged_cells=False)
                for about in workbook.sheets_metadata
                if about.visible == calamine.SheetVisibleEnum.Visible and about.typ == calamine.SheetTypeEnum.WorkSheet
            ]
            if not sheets:
                raise DataError("The workbook has no visible sheet. Name one with --sheet.")
            # A cover sheet is a few lines in one column.
            chosen = next((each for each in sheets if each.height > 1 and each.width > 1), sheets[0])
            if len(names) > 1:
                notes.append(f"Read the sheet {chosen.name!r} of {names}; --sheet picks another.")
        rows = chosen.to_python(skip_empty_area=False)
    except DataError:
        raise
    except (calamine.CalamineError, ValueError, *ARCHIVE_ERRORS) as error:
        raise DataError(f"The workbook is damaged ({error}).") from error
    return Grid.from_rows((line, [_as_text(cell) for cell in row]) for line, row in enumerate(rows, 1))


def _as_text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _check_extent(data: bytes) -> None:
    """Calamine allocates the whole rectangle, so one cell in a far corner would abort the process."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    for name in archive.namelist():
        if name.startswith("xl/worksheets/"):
            n_rows, columns = 0, set()
            for cell in re.finditer(rb'c r="([A-Z]{1,9})(\d{1,12})"[^>/]*>', archive.read(name)):
                columns.add(cell[1])
                n_rows = max(n_rows, int(cell[2]))
            positions = (reduce(lambda total, code: 26 * total + code - 64, each, 0) for each in columns)
            check_shape(n_rows, max(positions, default=0))
