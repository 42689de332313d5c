"""A file's columns in their roles: inputs, target, groups, time and weights."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from leanfit.data.files import ColumnFormat, ReadOptions, Table, find_column, find_columns, open_table
from leanfit.errors import DataError, SettingError
from leanfit.estimators.rows import Rows
from leanfit.estimators.saving import Saved

_FEW_WHOLE_NUMBERS = 10


@dataclass(frozen=True)
class Roles:
    target: str
    groups: list[str] = field(default_factory=list)
    time: str | None = None
    weight: str | None = None
    dropped: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)


@contextmanager
def naming_lines(source: str, table: Table) -> Iterator[None]:
    """Errors about a row speak of its line in the file."""
    try:
        yield
    except DataError as error:
        if error.row is None:
            raise
        raise DataError(
            f"{source}: " + re.sub(rf"\brow {error.row}\b", f"line {table.lines[error.row]}", str(error), count=1)
        ) from error


@dataclass(frozen=True)
class TrainingFile:
    table: Table
    rows: Rows
    roles: Roles  # With each column under the file's own spelling.


def _rows(table: Table, inputs: list[str], roles: Roles) -> Rows:
    frame = table.frame
    for role, name in (("--weight", roles.weight), ("--time", roles.time)):
        if name is not None and table.formats[name].kind == "text":
            raise DataError(
                f"{role} needs a column of numbers{' or dates' * (role == '--time')}, and {name!r} holds text."
            )
    return Rows.gather(
        frame.reindex(columns=inputs),
        frame[roles.target],
        None if roles.weight is None else frame[roles.weight],
        frame[roles.groups] if roles.groups else None,
        None if roles.time is None else frame[roles.time],
    )


def read_training_file(source: str, options: ReadOptions, roles: Roles) -> TrainingFile:
    table = open_table(source, options, categorical=[*roles.categorical, *roles.groups], drop=roles.dropped)
    if any(name.strip().casefold() == roles.target.strip().casefold() for name in roles.dropped):
        raise SettingError(f"{roles.target!r} is the target, so it cannot be dropped.")
    target = find_column(roles.target, table.frame.columns, "target column")
    groups = find_columns(roles.groups, table.frame.columns)
    time, weight = (
        None if name is None else find_column(name, table.frame.columns) for name in (roles.time, roles.weight)
    )
    categorical = find_columns(roles.categorical, table.frame.columns)
    if target in (*groups, time, weight):
        raise SettingError(f"{target!r} is the target, so it cannot also give the groups, the time or the weights.")
    inputs = [name for name in table.frame.columns if name not in (target, weight, *groups)]
    if not inputs:
        raise DataError(f"{source} has no column besides {target!r} to predict it from.")
    found = Roles(target, groups, time, weight, roles.dropped, [name for name in categorical if name in inputs])
    with naming_lines(source, table):
        return TrainingFile(table, _rows(table, inputs, found), found)


def read_labelled_file(
    source: str, options: ReadOptions, formats: Mapping[str, ColumnFormat], inputs: list[str], roles: Roles
) -> tuple[Table, Rows]:
    """A file to score on, read as the training file was."""
    table = open_table(source, options, formats=formats)
    with naming_lines(source, table):
        return table, _rows(table, inputs, roles)


def input_formats(saved: Saved) -> dict[str, ColumnFormat]:
    """How to read each column that the model uses. A model made in Python knows only their kinds."""
    kinds = {"number": ColumnFormat("number"), "date": ColumnFormat("date"), "category": ColumnFormat("text")}
    used = [column for column in saved.model.encoder.columns if column is not None]
    return {column.name: saved.formats.get(column.name, kinds[column.kind]) for column in used}


def read_test_file(
    source: str, options: ReadOptions, saved: Saved, target: str | None = None, weight: str | None = None
) -> tuple[Table, Rows]:
    """A labelled file for a saved model. `target` is the column of answers, if it has another name here."""
    task, formats = saved.model.tasks.tasks[0], input_formats(saved)
    is_number = task.classes is None or task.classes.dtype.kind in "fiu"
    formats[target or task.name] = saved.formats.get(task.name, ColumnFormat("number" if is_number else "text"))
    formats |= {} if weight is None else {weight: ColumnFormat("number")}
    return read_labelled_file(
        source, options, formats, saved.model.encoder.names, Roles(target or task.name, weight=weight)
    )


def is_classification(target: pd.Series, asked: str | None) -> bool:
    """Text and a few whole numbers are classes. Other numbers are amounts."""
    if target.dtype.kind == "M":
        raise DataError(f"The target {target.name!r} holds dates. Turn them into a number, such as days from a start.")
    values = target.dropna().unique()
    if asked == "binary" and len(values) > 2:
        raise DataError(f"--task binary needs two classes, and {target.name!r} has {len(values):,} different values.")
    if asked is not None:
        return asked != "regression"
    if target.dtype.kind not in "fiu":
        return True
    if len(values) == 1:
        raise DataError(f"{target.name} has only one class or value, {values[0]:g}, so there is nothing to learn.")
    whole = bool(np.isfinite(values).all() and (values == np.round(values)).all())
    return len(values) == 2 or (whole and len(values) <= min(_FEW_WHOLE_NUMBERS, target.count() / 5))
