"""`leanfit train`."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from leanfit.cli import results
from leanfit.cli.inputs import (
    Roles,
    TrainingFile,
    is_classification,
    naming_lines,
    read_labelled_file,
    read_training_file,
)
from leanfit.cli.printing import columns, complain, paragraph, say, say_json
from leanfit.data.encoder import Encoder
from leanfit.data.files import ReadOptions
from leanfit.data.targets import Task
from leanfit.ensembles.ledger import Ledger, write_report
from leanfit.errors import SettingError
from leanfit.estimators.assessment import assess, n_fits
from leanfit.estimators.base import TableEstimator
from leanfit.estimators.classifier import LeanClassifier
from leanfit.estimators.hazards import hazards
from leanfit.estimators.regressor import LeanRegressor
from leanfit.estimators.saving import write_model
from leanfit.kernels.compile import is_compiled
from leanfit.report.content import ColumnInfo, Report
from leanfit.report.progress import progress_bar
from leanfit.report.verdict import verdict
from leanfit.storage.folder import REPORT, check_destination

_MOST_COLUMNS_SHOWN = 40


def _estimator(file: TrainingFile, task: str | None, parameters: dict[str, Any]) -> TableEstimator:
    parameters = parameters | {"categorical": file.roles.categorical}
    if is_classification(file.table.frame[file.roles.target], task):
        return LeanClassifier(**parameters)
    if "positive" in parameters or "threshold" in parameters:
        raise SettingError(
            f"--positive and --threshold need two classes, and {file.roles.target!r} is read as a number."
        )
    return LeanRegressor(**parameters)


def _describe_target(task: Task, is_text: bool) -> str:
    if task.classes is None:
        return "target: a number"
    shown = ", ".join(map(str, task.classes[:6].tolist())) + (", ..." if task.size > 6 else "")
    return f"target: {task.size:,} classes ({shown})" + (
        "" if is_text or task.size == 2 else "; if it is an amount, add --task regression"
    )


def _readings(file: TrainingFile, encoder: Encoder, task: Task) -> dict[str, str]:
    roles = file.roles
    readings = dict(zip(encoder.names, encoder.readings, strict=True))
    readings |= dict.fromkeys(roles.groups, "groups") | ({} if roles.weight is None else {roles.weight: "weights"})
    if roles.time is not None:
        readings[roles.time] += "; orders the splits"
    return readings | {roles.target: _describe_target(task, file.table.formats[roles.target].kind == "text")}


def _say_readings(readings: dict[str, str]) -> None:
    ordinary = [name for name, reading in readings.items() if reading.startswith(("number", "category", "date"))]
    hidden = set(ordinary[_MOST_COLUMNS_SHOWN:])
    say(columns([pair for pair in readings.items() if pair[0] not in hidden], "<<"))
    say(f"  ... and {len(hidden):,} more, listed in the report.\n" if hidden else "")


def train_on_file(
    source: str, test_source: str | None, options: ReadOptions, roles: Roles, task: str | None,
    parameters: dict[str, Any], out: Path, ablate: bool, as_json: bool,
) -> None:  # fmt: skip
    check_destination(out)
    file = read_training_file(source, options, roles)
    estimator, rows, scored_file, test = _estimator(file, task, parameters), file.rows, file.table, None
    with naming_lines(source, file.table):
        tasks = estimator.check(rows)
        encoder = Encoder.fit(rows.X, file.roles.categorical)
    if test_source is not None:
        unused = {name for name, column in zip(encoder.names, encoder.columns, strict=True) if column is None}
        formats = {name: own for name, own in file.table.formats.items() if name not in unused}
        scored_file, test = read_labelled_file(test_source, options, formats, encoder.names, file.roles)
        with naming_lines(test_source, scored_file):
            test.labels(tasks)
            encoder.transform(test.X)

    n_unlabelled = int(file.table.frame[file.roles.target].isna().sum())
    notes = file.table.notes + [f"{n_unlabelled:,} rows have no target, and were left out."] * bool(n_unlabelled)
    readings, alarms = _readings(file, encoder, tasks.tasks[0]), hazards(rows, encoder, tasks, test)
    if not as_json:
        say("\n".join([f"Read {len(rows):,} rows from {source}.", *notes]))
        _say_readings(readings)
    for alarm in alarms:
        complain(f"Warning: {alarm}")
    if not is_compiled():
        complain("Compiling the kernels for this CPU, which takes about ten seconds, this once.")

    if estimator.time_limit is not None:
        estimator.time_limit /= n_fits(rows, test, ablate) + (test is None)
    with progress_bar() as progress, warnings.catch_warnings(record=True) as caught:
        assessment = assess(estimator, rows, tasks, test, progress=progress, ledger=ablate)
        if test is None:
            estimator.fit_rows(rows, tasks, None, progress, "Training on all rows")
        else:
            estimator = assessment.last
    for message in dict.fromkeys(str(warning.message) for warning in caught if warning.category is UserWarning):
        complain(f"Warning: {message}")
        alarms.append(message)
    model = estimator.model_
    write_model(out, replace(estimator.saved(), formats=file.table.formats))

    scores = assessment.answers.scores(model, 0, assessment.method)
    rises = dict(zip(encoder.names, np.asarray(assessment.importances).tolist(), strict=True))
    report = Report(
        f"Predicting {file.roles.target} from {Path(source).name if source != '-' else 'standard input'}",
        scores,
        assessment.ledger,
        results.predictions_to_plot(model, assessment.answers, scored_file.lines),
        [
            ColumnInfo(name, reading, rises[name] if np.isfinite(rises.get(name, np.nan)) else None)
            for name, reading in readings.items()
        ],
        results.bag_parts(estimator.search_),
        alarms,
        notes,
    )
    write_report(report, out / REPORT)

    if as_json:
        about = {
            "model": str(out),
            "report": str(out / REPORT),
            "rows": len(rows) - n_unlabelled,
            "rows_without_target": n_unlabelled,
        }
        ledger = report.ledger and results.ledger_json(report.ledger)
        say_json(
            about
            | results.score_json(scores, model)
            | {"ledger": ledger, "columns": readings, "warnings": alarms, "notes": notes}
        )
        return
    if report.ledger is not None:
        say(f"\nWhat each regularizer bought, in {report.ledger.loss_name}:")
        say("\n".join(f"  {line}" for line in Ledger(report.ledger).table().splitlines()))
    say("\n" + paragraph(" ".join(verdict(report))))
    say(f"\n{scores.method}\n{results.score_table(scores, model)}")
    say(f"\nSaved the model in {out}, and its report as {out / REPORT}.")
