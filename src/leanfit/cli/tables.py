"""A file as the material of `leanfit train`."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from leanfit.cli.choosing import Wishes, choose_estimator
from leanfit.cli.inputs import Roles, TrainingFile, naming_lines, read_labelled_file, read_training_file
from leanfit.cli.train import Material
from leanfit.data.encoder import Encoder
from leanfit.data.files import ColumnFormat, ReadOptions, Table, open_table
from leanfit.data.targets import Task, Tasks
from leanfit.estimators.hazards import hazards, without_test_rows
from leanfit.estimators.rows import Rows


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


def table_material(
    source: str, test_source: str | None, unlabelled: str | None, options: ReadOptions, roles: Roles, wishes: Wishes
) -> Material:
    file = read_training_file(source, options, roles)
    rows, scored_file, test, formats = file.rows, file.table, None, file.table.formats
    with naming_lines(source, file.table):
        estimator, encoder = choose_estimator(file, wishes), Encoder.fit(rows.X, file.roles.categorical)
        if unlabelled is not None:
            rows = replace(rows, unlabelled=_read_unlabelled(unlabelled, options, file, encoder))
        tasks = estimator.check(rows)
    if test_source is not None:
        scored_file, test = _read_test(test_source, options, file, encoder, tasks)
    n_left_out = int(file.table.frame[list(rows.targets)].isna().all(axis=1).sum())
    notes = file.table.notes + [f"{n_left_out:,} rows have no target, and were left out."] * bool(n_left_out)
    alarms, heading = hazards(rows, encoder, tasks), f"Read {len(rows):,} rows from {source}."
    if test is not None and len(own := without_test_rows(rows, encoder, tasks, test)) < len(rows):
        alarms.append(f"{len(rows) - len(own):,} training rows are copies of test rows, and were left out of training.")
        rows = own
    if test is not None and (groups := file.roles.groups):
        seen, tested = (pd.MultiIndex.from_frame(own.frame[groups]).unique() for own in (file.table, scored_file))
        if n_shared := int(tested.isin(seen).sum()):
            alarms.append(
                f"{n_shared:,} of the test file's {len(tested):,} groups are in training too, which flatters the score."
            )
    what = tasks.main[0].name if len(tasks.main) == 1 else f"{len(tasks.main)} targets"
    title = f"Predicting {what} from {'standard input' if source == '-' else Path(source).name}"
    return Material(
        estimator, rows, test, tasks, title, lambda fitted: replace(fitted.saved(), formats=formats),
        heading, _readings(file, encoder, tasks), alarms, notes,
        lines=scored_file.lines, n_left_out=n_left_out,
    )  # fmt: skip
