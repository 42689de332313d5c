"""What the commands read: a file's columns in their roles, or pictures for a saved model."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from leanfit.data.files import ColumnFormat, ReadOptions, Table, find_column, find_columns, open_table
from leanfit.data.pictures.finding import scoring_part
from leanfit.data.pictures.store import Pictures
from leanfit.errors import DataError, SettingError
from leanfit.estimators.pictures.predicting import labelled_rows, read_pictures
from leanfit.estimators.pictures.reader import PictureEncoder
from leanfit.estimators.rows import Rows
from leanfit.estimators.saving import Saved
from leanfit.report.progress import progress_bar


@dataclass(frozen=True)
class Roles:
    targets: list[str]
    groups: list[str] = field(default_factory=list)
    time: str | None = None
    weight: str | None = None
    dropped: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    auxiliary: list[str] = field(default_factory=list)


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
        frame[[*roles.targets, *roles.auxiliary]],
        None if roles.weight is None else frame[roles.weight],
        frame[roles.groups] if roles.groups else None,
        None if roles.time is None else frame[roles.time],
    ).with_auxiliary(roles.auxiliary)


def read_training_file(source: str, options: ReadOptions, roles: Roles) -> TrainingFile:
    # A column that is dropped from the inputs may still order, group or weigh the rows.
    needed = {name.strip().casefold() for name in (roles.time, roles.weight, *roles.groups) if name}
    unread = [name for name in roles.dropped if name.strip().casefold() not in needed]
    codes = [*roles.categorical, *(name for name in roles.groups if name != roles.time)]
    table = open_table(source, options, categorical=codes, drop=unread)
    names, dropped = table.frame.columns, {name.strip().casefold() for name in roles.dropped}
    if lost := [name for name in roles.targets if name.strip().casefold() in dropped]:
        raise SettingError(f"{lost[0]!r} is the target, so it cannot be dropped.")
    targets, auxiliary, groups = (find_columns(own, names) for own in (roles.targets, roles.auxiliary, roles.groups))
    time, weight = (None if name is None else find_column(name, names) for name in (roles.time, roles.weight))
    if clash := [name for name in targets if name in (*groups, *auxiliary, time, weight)]:
        raise SettingError(
            f"{clash[0]!r} is the target, so it cannot also be auxiliary, or give groups, time or weights."
        )
    others = (*targets, *auxiliary, weight, *groups)
    inputs = [name for name in names if name not in others and name.strip().casefold() not in dropped]
    if not inputs:
        raise DataError(f"{source} has no column besides {targets[0]!r} to predict it from.")
    categorical = [name for name in find_columns(roles.categorical, names) if name in inputs]
    found = Roles(targets, groups, time, weight, roles.dropped, categorical, auxiliary)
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
    source: str, options: ReadOptions, saved: Saved, renamed: list[str] | None = None, weight: str | None = None
) -> tuple[Table, Rows]:
    """A labelled file for a saved model. `renamed` are the columns of answers, if they have other names here."""
    tasks, formats = saved.model.tasks.main, input_formats(saved)
    targets = renamed or [task.name for task in tasks]
    if len(targets) != len(tasks):
        raise SettingError(f"The model has {len(tasks)} target(s), so give --target that many times, or not at all.")
    for name, task in zip(targets, tasks, strict=True):
        is_number = task.classes is None or task.classes.dtype.kind in "fiu"
        formats[name] = saved.formats.get(task.name, ColumnFormat("number" if is_number else "text"))
    formats |= {} if weight is None else {weight: ColumnFormat("number")}
    return read_labelled_file(source, options, formats, saved.model.encoder.names, Roles(targets, weight=weight))


def is_for_pictures(saved: Saved, **for_tables: Any) -> bool:
    """`for_tables` are the options that a model of pictures must refuse."""
    if (found := isinstance(saved.model.encoder, PictureEncoder)) and (
        given := [k for k, v in for_tables.items() if v]
    ):
        raise SettingError(f"--{given[0]} is for tables, and this model was trained on pictures.")
    return found


def pictures_for(saved: Saved, items: Any) -> Pictures:
    with progress_bar() as progress:
        return read_pictures(saved.model, items, "auto", saved.parameters.get("precision", "auto"), progress)


def read_test_pictures(folder: str, saved: Saved) -> tuple[Rows, list[str]]:
    """The pictures to score on, and a sentence for each that was left out."""
    listing, task = scoring_part(folder), saved.model.tasks.tasks[0]
    assert listing.labels is not None and task.classes is not None
    if (unknown := task.encode(listing.labels) < 0).any():
        known = ", ".join(map(repr, task.classes[:10].tolist()))
        raise DataError(f"{folder} has the class {listing.labels[unknown][0]!r}, and the model's are {known}.")
    return labelled_rows(pictures_for(saved, listing.items), listing.labels)
