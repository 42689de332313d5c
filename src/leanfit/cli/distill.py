"""`leanfit distill`."""

from dataclasses import asdict, replace
from pathlib import Path

from leanfit.cli.inputs import input_formats, naming_lines, read_test_file
from leanfit.cli.printing import complain, say, say_json
from leanfit.data.files import ReadOptions, open_table
from leanfit.errors import SettingError
from leanfit.estimators.loading import restore
from leanfit.estimators.saving import read_model, write_model
from leanfit.report.progress import progress_bar
from leanfit.storage.folder import check_destination


def distill_on_file(
    folder: Path, source: str, test_source: str | None, options: ReadOptions, sparsity: float, out: Path, as_json: bool
) -> None:
    saved, test = read_model(folder), None
    if out.exists() and out.samefile(folder):
        raise SettingError("--out would replace the bag with its student. Choose another folder.")
    check_destination(out)
    table = open_table(source, options, formats=input_formats(saved))
    if test_source is not None:
        test_table, test = read_test_file(test_source, options, saved)
        with naming_lines(test_source, test_table):
            test.labels(saved.model.tasks)
            saved.model.encode(test.X)
    for note in table.notes:
        complain(note)
    with naming_lines(source, table), progress_bar() as progress:
        student = restore(saved).distill_rows(
            table.frame.reindex(columns=saved.model.encoder.names), sparsity, test, progress
        )
    write_model(out, replace(student.saved(), formats=saved.formats))
    if as_json:
        say_json({"model": str(out), **asdict(student.distillation_)})
    else:
        say(f"{student.distillation_!r}\n\nSaved the student in {out}.")
