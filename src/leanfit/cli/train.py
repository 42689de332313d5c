"""`leanfit train`."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from leanfit.cli import results
from leanfit.cli.choosing import Wishes, choose_estimator, on_cluster
from leanfit.cli.inputs import Roles, TrainingFile, naming_lines, read_labelled_file, read_training_file
from leanfit.cli.printing import columns, complain, paragraph, say, say_json
from leanfit.data.encoder import Encoder
from leanfit.data.files import ColumnFormat, ReadOptions, Table, open_table
from leanfit.data.targets import Task, Tasks
from leanfit.ensembles.ledger import Ledger, write_report
from leanfit.estimators.assessment import Assessment, assess, n_fits
from leanfit.estimators.base import TableEstimator
from leanfit.estimators.hazards import hazards
from leanfit.estimators.rows import Rows
from leanfit.estimators.saving import write_model
from leanfit.kernels.compile import is_compiled
from leanfit.report.content import ColumnInfo, Report
from leanfit.report.progress import progress_bar
from leanfit.report.verdict import verdict
from leanfit.storage.folder import REPORT, check_destination

_MOST_COLUMNS_SHOWN = 40


@dataclass(frozen=True)
class Sources:
    training: str
    test: str | None = None
    unlabelled: str | None = None


def _describe_target(task: Task, is_text: bool) -> str:
    if task.classes is None:
        return "target: a number"
    shown = ", ".join(map(str, task.classes[:6].tolist())) + (", ..." if task.size > 6 else "")
    return f"target: {task.size:,} classes ({shown})" + (
        "" if is_text or task.size == 2 else "; if it is an amount, add --task regression"
    )


def _readings(file: TrainingFile, encoder: Encoder, tasks: Tasks) -> dict[str, str]:
    roles = file.roles
    readings = dict(zip(encoder.names, encoder.readings, strict=True))
    readings |= dict.fromkeys(roles.groups, "groups") | ({} if roles.weight is None else {roles.weight: "weights"})
    if roles.time is not None:
        readings[roles.time] = "; ".join(filter(None, [readings.get(roles.time), "orders the splits"]))
    readings |= {task.name: _describe_target(task, file.table.formats[task.name].kind == "text") for task in tasks.main}
    return readings | dict.fromkeys(roles.auxiliary, "auxiliary target: learned, and never needed to predict")


def _say_readings(readings: dict[str, str]) -> None:
    ordinary = [name for name, reading in readings.items() if reading.startswith(("number", "category", "date"))]
    hidden = set(ordinary[_MOST_COLUMNS_SHOWN:])
    say(columns([pair for pair in readings.items() if pair[0] not in hidden], "<<"))
    say(f"  ... and {len(hidden):,} more, listed in the report.\n" if hidden else "")


def _input_formats(file: TrainingFile, encoder: Encoder) -> dict[str, ColumnFormat]:
    return {column.name: file.table.formats[column.name] for column in filter(None, encoder.columns)}


def _read_test(
    source: str, options: ReadOptions, file: TrainingFile, encoder: Encoder, tasks: Tasks
) -> tuple[Table, Rows]:
    roles = replace(file.roles, auxiliary=[])
    others = filter(None, (*roles.targets, *roles.groups, roles.time, roles.weight))
    formats = _input_formats(file, encoder) | {name: file.table.formats[name] for name in others}
    table, test = read_labelled_file(source, options, formats, encoder.names, roles)
    with naming_lines(source, table):
        test.labels(tasks)
        encoder.transform(test.X)
    return table, test


def _read_unlabelled(source: str, options: ReadOptions, file: TrainingFile, encoder: Encoder) -> pd.DataFrame:
    table = open_table(source, options, formats=_input_formats(file, encoder))
    frame = table.frame.reindex(columns=encoder.names)
    with naming_lines(source, table):
        encoder.transform(frame)
    return frame


def _train(
    estimator: TableEstimator, rows: Rows, tasks: Tasks, test: Rows | None, wishes: Wishes
) -> tuple[TableEstimator, Assessment, list[str]]:
    """The model to save, its assessment, and what training warned of."""
    if not is_compiled():
        complain("Compiling the kernels for this CPU, which takes about ten seconds, this once.")
    if estimator.time_limit is not None:
        estimator.time_limit /= n_fits(rows, test, wishes.ablate) + (test is None)
    with on_cluster(wishes.cluster), progress_bar() as progress, warnings.catch_warnings(record=True) as caught:
        assessment = assess(estimator, rows, tasks, test, progress=progress, ledger=wishes.ablate)
        if test is None:
            estimator.fit_rows(rows, tasks, None, progress, "Training on all rows")
    messages = dict.fromkeys(str(warning.message) for warning in caught if warning.category is UserWarning)
    return estimator if test is None else assessment.last, assessment, list(messages)


def train_on_file(
    sources: Sources, options: ReadOptions, roles: Roles, wishes: Wishes, out: Path, as_json: bool
) -> None:
    check_destination(out)
    file = read_training_file(sources.training, options, roles)
    rows, scored_file, test = file.rows, file.table, None
    with naming_lines(sources.training, file.table):
        estimator, encoder = choose_estimator(file, wishes), Encoder.fit(rows.X, file.roles.categorical)
        if sources.unlabelled is not None:
            rows = replace(rows, unlabelled=_read_unlabelled(sources.unlabelled, options, file, encoder))
        tasks = estimator.check(rows)
    if sources.test is not None:
        scored_file, test = _read_test(sources.test, options, file, encoder, tasks)

    n_left_out = int(file.table.frame[list(rows.targets)].isna().all(axis=1).sum())
    notes = file.table.notes + [f"{n_left_out:,} rows have no target, and were left out."] * bool(n_left_out)
    readings, alarms = _readings(file, encoder, tasks), hazards(rows, encoder, tasks, test)
    if test is not None and (groups := file.roles.groups):
        seen, tested = (pd.MultiIndex.from_frame(own.frame[groups]).unique() for own in (file.table, scored_file))
        if n_shared := int(tested.isin(seen).sum()):
            alarms.append(
                f"{n_shared:,} of the test file's {len(tested):,} groups are in training too, which flatters the score."
            )
    if not as_json:
        say("\n".join([f"Read {len(rows):,} rows from {sources.training}.", *notes]))
        _say_readings(readings)
    for alarm in alarms:
        complain(f"Warning: {alarm}")
    estimator, assessment, warned = _train(estimator, rows, tasks, test, wishes)
    for alarm in warned:
        complain(f"Warning: {alarm}")
    model = estimator.model_
    write_model(out, replace(estimator.saved(), formats=file.table.formats))

    answers = assessment.answers
    rises = dict(zip(encoder.names, np.asarray(assessment.importances).tolist(), strict=True))
    scores = [answers.scores(model, position, assessment.method) for position in range(len(tasks.main))]
    targets = [
        Report(task.name, own, predictions=results.predictions_to_plot(model, answers, scored_file.lines, position))
        for position, (task, own) in enumerate(zip(tasks.main, scores, strict=True))
    ]
    name = "standard input" if sources.training == "-" else Path(sources.training).name
    report = replace(
        targets[0] if len(targets) == 1 else Report("", targets=targets),
        title=f"Predicting {file.roles.targets[0] if len(targets) == 1 else f'{len(targets)} targets'} from {name}",
        ledger=assessment.ledger,
        columns=[
            ColumnInfo(own, how, rises[own] if np.isfinite(rises.get(own, np.nan)) else None)
            for own, how in readings.items()
        ],
        bag=results.bag_parts(estimator.describe_bag()),
        warnings=alarms + warned,
        notes=notes,
    )
    write_report(report, out / REPORT)

    if as_json:
        about = {
            "model": str(out),
            "report": str(out / REPORT),
            "rows": len(rows) - n_left_out,
            "rows_without_target": n_left_out,
        }
        found = {"ledger": report.ledger and results.ledger_json(report.ledger), "columns": readings}
        say_json(about | results.scores_json(scores, model) | found | {"warnings": report.warnings, "notes": notes})
        return
    if report.ledger is not None:
        say(f"\nWhat each regularizer bought, in {report.ledger.loss_name}:")
        say("\n".join(f"  {line}" for line in Ledger(report.ledger).table().splitlines()))
    say("\n" + paragraph(" ".join(verdict(report))))
    say(f"\n{assessment.method}\n{results.score_tables(scores, model)}")
    say(f"\nSaved the model in {out}, and its report as {out / REPORT}.")
