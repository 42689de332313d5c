"""`leanfit predict`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from leanfit.cli.inputs import input_formats, is_for_pictures, naming_lines, pictures_for
from leanfit.cli.printing import complain
from leanfit.data.files import ReadOptions, open_in_parts, write_table
from leanfit.data.pictures.decoding import SUFFIXES
from leanfit.data.pictures.finding import list_pictures
from leanfit.ensembles.decisions import Decision
from leanfit.errors import DataError, SettingError
from leanfit.estimators.model import TableModel
from leanfit.estimators.pictures.predicting import predictions_of
from leanfit.estimators.saving import Saved, read_model

_MOST_CELLS, _MOST_NOTES = 1_000_000, 50


def with_threshold(model: TableModel, threshold: float | None) -> TableModel:
    if threshold is None:
        return model
    if not any(isinstance(rule, Decision) for rule in model.rules):
        raise SettingError("--threshold needs a model of two classes.")
    return replace(
        model,
        rules=[replace(rule, threshold=threshold) if isinstance(rule, Decision) else rule for rule in model.rules],
    )


def _check_output(out: str, source: str, folder: Path) -> None:
    if Path(out).suffix.lower() in SUFFIXES:
        raise SettingError(f"--out names a picture, {out}. Predictions are a table, such as predictions.csv.")
    if out == "-" or not Path(out).exists():
        return
    if source != "-" and Path(source).exists() and Path(out).samefile(source):
        raise SettingError(f"--out would replace the input file {source}. Choose another name.")
    if Path(out).resolve().parent == folder.resolve() and Path(out).suffix in (".json", ".safetensors", ".html"):
        raise SettingError(f"--out would replace {out}, which is part of the model. Choose another name.")


def _predict_pictures(saved: Saved, model: TableModel, source: str, out: str) -> None:
    frame = predictions_of(model, pictures_for(saved, list_pictures(source).items))
    write_table(frame, out)
    for name, why in frame.dropna(subset="problem")[["file", "problem"]].itertuples(index=False):
        complain(f"Warning: {name} has no prediction: {why}.")
    if frame.problem.notna().all():
        raise DataError("No picture can be read. This model was trained on pictures.")
    if out != "-":
        complain(f"Wrote {len(frame):,} predictions to {out}.")


def predict_file(
    folder: Path,
    source: str,
    options: ReadOptions,
    out: str,
    keep: list[str],
    coverage: float | None,
    threshold: float | None,
) -> None:
    _check_output(out, source, folder)
    saved = read_model(folder)
    model = with_threshold(saved.model, threshold)
    if coverage is not None and all(task.classes is not None for task in model.tasks.main):
        raise SettingError("--interval needs a model that predicts a number.")
    if is_for_pictures(saved, keep=keep):
        _predict_pictures(saved, model, source, out)
        return
    n_rows, notes = 0, list[str]()

    def frames() -> Iterator[pd.DataFrame]:
        nonlocal n_rows, notes
        for table in open_in_parts(source, options, input_formats(saved), keep):
            written = model.columns(model.constant[None], coverage) if keep else {}
            if clash := [name for name in table.verbatim.columns if name in written]:
                raise SettingError(f"--keep {clash[0]!r} has the name of a column that predict writes. Rename it.")
            frame, size = table.frame.reindex(columns=model.encoder.names), _MOST_CELLS // model.tasks.n_outputs + 1
            with naming_lines(source, table):
                encoded = model.encode(frame)
            for first in range(0, len(frame), size):  # With many classes, the answers are far larger than the rows.
                answers = model.columns(model.blend.predict(encoded[first : first + size], model.tasks), coverage)
                kept = table.verbatim[first : first + size].reset_index(drop=True)
                yield pd.concat([kept, pd.DataFrame(answers)], axis=1)
            n_rows, notes = n_rows + len(frame), table.notes

    write_table(frames(), out)
    for note in list(dict.fromkeys(notes))[:_MOST_NOTES]:
        complain(note)
    if out != "-":
        complain(f"Wrote {n_rows:,} predictions to {out}.")
