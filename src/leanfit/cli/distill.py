"""`leanfit distill`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from leanfit.cli.inputs import (
    input_formats,
    is_for_pictures,
    naming_lines,
    pictures_for,
    read_test_file,
    read_test_pictures,
)
from leanfit.cli.printing import complain, say, say_json
from leanfit.data.files import ReadOptions, open_table
from leanfit.data.pictures.finding import teaching_part
from leanfit.errors import SettingError
from leanfit.estimators.loading import restore
from leanfit.estimators.pictures.gathering import unreadable
from leanfit.estimators.saving import Saved, read_model, write_model
from leanfit.report.progress import progress_bar
from leanfit.storage.folder import check_destination


def _on_table(saved: Saved, source: str, test_source: str | None, options: ReadOptions, sparsity: float) -> Any:
    table, test = open_table(source, options, formats=input_formats(saved)), None
    if test_source is not None:
        test_table, test = read_test_file(test_source, options, saved)
        with naming_lines(test_source, test_table):
            test.labels(saved.model.tasks)
            saved.model.encode(test.X)
    for note in table.notes:
        complain(note)
    with naming_lines(source, table), progress_bar() as progress:
        return restore(saved).distill_rows(
            table.frame.reindex(columns=saved.model.encoder.names), sparsity, test, progress
        )


def _on_pictures(saved: Saved, source: str, test_source: str | None, sparsity: float) -> Any:
    test, notes = (None, []) if test_source is None else read_test_pictures(test_source, saved)
    pictures = pictures_for(saved, teaching_part(source).items)
    for note in notes + unreadable(pictures):
        complain(note)
    with progress_bar() as progress:
        return restore(saved).distill_rows(pictures, sparsity, test, progress)


def distill_on_file(
    folder: Path, source: str, test_source: str | None, options: ReadOptions, sparsity: float, out: Path, as_json: bool
) -> None:
    saved = read_model(folder)
    if out.exists() and out.samefile(folder):
        raise SettingError("--out would replace the bag with its student. Choose another folder.")
    check_destination(out)
    if is_for_pictures(saved):
        student = _on_pictures(saved, source, test_source, sparsity)
    else:
        student = _on_table(saved, source, test_source, options, sparsity)
    write_model(out, replace(student.saved(), formats=saved.formats))
    if as_json:
        say_json({"model": str(out), **asdict(student.distillation_)})
    else:
        say(f"{student.distillation_!r}\n\nSaved the student in {out}.")
