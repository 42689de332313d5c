"""`leanfit train`, once its table or its pictures are read: score, train, measure, save and tell."""

import shutil
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from leanfit.cli import results
from leanfit.cli.choosing import Wishes, on_cluster
from leanfit.cli.printing import columns, complain, paragraph, say, say_json
from leanfit.data.targets import Tasks
from leanfit.ensembles.ledger import Ledger, write_report
from leanfit.errors import SettingError
from leanfit.estimators.assessment import Assessment, assess, measure_ledger, n_fits
from leanfit.estimators.base import TableEstimator
from leanfit.estimators.rows import Rows
from leanfit.estimators.saving import Saved, write_model
from leanfit.estimators.scoring import Answers
from leanfit.kernels.compile import is_compiled
from leanfit.report.content import ColumnInfo, Gallery, LedgerContent, Report, Scores
from leanfit.report.progress import progress_bar
from leanfit.report.verdict import verdict
from leanfit.storage.folder import DESCRIPTION, REPORT
from leanfit.training.checkpoint import Checkpoints
from leanfit.training.supervision import Supervisor, supervised

_MOST_COLUMNS_SHOWN = 40
_CHECKPOINTS, _INTERRUPTED, _UNFINISHED = ".checkpoints", "interrupted", ".unfinished"


@dataclass(frozen=True)
class Material:
    """What to train and on what, and what reading it found. `lines` are those of the rows that are scored."""

    estimator: TableEstimator
    rows: Rows
    test: Rows | None
    tasks: Tasks
    title: str
    saved: Callable[[TableEstimator], Saved]
    heading: str
    readings: dict[str, str]
    alarms: list[str]
    notes: list[str]
    unit: str = "rows"
    lines: np.ndarray | None = None
    n_left_out: int = 0
    galleries: Callable[[TableEstimator, Answers], list[Gallery]] | None = None


@dataclass
class _Outcome:
    """Filled in as training goes, so that Ctrl-C finds the best so far. `fitted` is the model to save."""

    fitted: TableEstimator
    assessment: Assessment
    left_undone: str
    ledger: LedgerContent | None = None
    interrupted: bool = False
    warned: list[str] = field(default_factory=list)


def _say_readings(readings: dict[str, str]) -> None:
    ordinary = [name for name, reading in readings.items() if reading.startswith(("number", "category", "date"))]
    hidden = set(ordinary[_MOST_COLUMNS_SHOWN:])
    say(columns([pair for pair in readings.items() if pair[0] not in hidden], "<<"))
    say(f"  ... and {len(hidden):,} more, listed in the report.\n" if hidden else "")


def _checkpoints(material: Material, wishes: Wishes, out: Path) -> Checkpoints:
    def job() -> str:
        options = zlib.crc32(
            repr((wishes.parameters | {"device": None}, wishes.tasks, wishes.members, material.readings)).encode()
        )
        return f"data {material.rows.fingerprint():x}, options {options + (material.test is None):x}"

    checkpoints = Checkpoints(out / _CHECKPOINTS, job)
    try:
        resumes = wishes.resume and checkpoints.can_resume()
    except SettingError as error:
        raise SettingError(
            f"Cannot resume: the checkpoints in {out} are of other data or options. Repeat the command as it was, or "
            "leave out --resume to start afresh."
        ) from error
    if wishes.resume:
        complain(
            "Going on from the last checkpoint." if resumes else f"{out} has no checkpoint, so this starts afresh."
        )
    if not resumes:
        checkpoints.clear()
    return checkpoints


def _train(material: Material, wishes: Wishes, checkpoints: Checkpoints) -> _Outcome:
    estimator, rows, tasks, test = material.estimator, material.rows, material.tasks, material.test
    if not is_compiled():
        complain("Compiling the kernels for this CPU, which takes about ten seconds, this once.")
    if estimator.time_limit is not None:
        estimator.time_limit /= n_fits(rows, test, wishes.ablate) + (test is None)
    above, outcome = Supervisor(checkpoints, patient=estimator.can_wrap_up), None
    with (
        on_cluster(wishes.cluster), progress_bar() as progress, warnings.catch_warnings(record=True) as caught,
        supervised(above), suppress(KeyboardInterrupt),
    ):  # fmt: skip
        for assessment in assess(estimator, rows, tasks, test, progress, importances=material.unit == "rows"):
            lacks = ["its training was cut short"] * above.interrupted
            lacks += [f"it has trained on only four fifths of the {material.unit}"] * (test is None)
            outcome = _Outcome(assessment.turns[-1].fitted, assessment, ", and ".join(lacks))
            above.lose_patience()
        assert outcome is not None
        if test is None:
            estimator.fit_rows(rows, tasks, progress, f"Training on all {material.unit}")
            outcome.fitted, outcome.left_undone = estimator, ""
        outcome.ledger = measure_ledger(assessment, progress) if wishes.ablate else None
    if outcome is None:
        raise KeyboardInterrupt
    outcome.warned = list(dict.fromkeys(str(own.message) for own in caught if own.category is UserWarning))
    if above.interrupted:
        state = f"the best so far: {outcome.left_undone}" if outcome.left_undone else "complete, but has no ledger"
        outcome.warned.append(f"Interrupted. The model is {state}. The same command with --resume goes on.")
        outcome.interrupted = True
    return outcome


def _report(material: Material, outcome: _Outcome, scores: list[Scores]) -> Report:
    model, answers, importances = outcome.fitted.model_, outcome.assessment.answers, outcome.assessment.importances
    rises = {} if importances is None else dict(zip(model.encoder.names, importances.tolist(), strict=True))
    targets = [
        Report(task.name, own, predictions=results.predictions_to_plot(model, answers, material.lines, position))
        for position, (task, own) in enumerate(zip(material.tasks.main, scores, strict=True))
    ]
    return replace(
        targets[0] if len(targets) == 1 else Report("", targets=targets),
        title=material.title,
        ledger=outcome.ledger,
        columns=[
            ColumnInfo(name, how, rises[name] if np.isfinite(rises.get(name, np.nan)) else None)
            for name, how in material.readings.items()
        ],
        bag=results.bag_parts(outcome.fitted.describe_bag()),
        warnings=material.alarms[:_MOST_COLUMNS_SHOWN] + outcome.warned,
        notes=material.notes,
        galleries=material.galleries(outcome.fitted, answers) if material.galleries else (),
        unit=material.unit,
    )


def _tell(
    material: Material, outcome: _Outcome, report: Report, scores: list[Scores], out: Path, as_json: bool
) -> None:
    model = outcome.fitted.model_
    if as_json:
        places = {"model": str(out), "report": str(out / REPORT)}
        counts = {"rows": len(material.rows) - material.n_left_out, "rows_without_target": material.n_left_out}
        found = {"ledger": report.ledger and results.ledger_json(report.ledger), "columns": material.readings}
        remarks = {"warnings": material.alarms + outcome.warned, "notes": material.notes}
        say_json(places | counts | results.scores_json(scores, model) | found | remarks)
        return
    if report.ledger is not None:
        say(f"\nWhat each regularizer bought, in {report.ledger.loss_name}:")
        say("\n".join(f"  {line}" for line in Ledger(report.ledger).table().splitlines()))
    say("\n" + paragraph(" ".join(verdict(report))))
    say(f"\n{outcome.assessment.method}\n{results.score_tables(scores, model)}")
    say(f"\nSaved the model in {out}, and its report as {out / REPORT}.")


def _digest(folder: Path) -> str:
    return str(zlib.crc32((folder / DESCRIPTION).read_bytes()))


def _is_unfinished(folder: Path) -> bool:
    """Whether the folder's model is still the one that a Ctrl-C left."""
    mark = folder / _UNFINISHED
    return mark.is_file() and (folder / DESCRIPTION).is_file() and mark.read_text() == _digest(folder)


def train_on(material: Material, wishes: Wishes, out: Path, as_json: bool) -> None:
    if not as_json:
        say("\n".join([material.heading, *material.notes]))
        _say_readings(material.readings)
    for alarm in material.alarms:
        complain(f"Warning: {alarm}")
    checkpoints = _checkpoints(material, wishes, out)
    outcome = _train(material, wishes, checkpoints)
    if outcome.left_undone and (out / DESCRIPTION).exists() and not _is_unfinished(out):
        outcome.warned.append(f"The model that was in {out} stays there.")
        out /= _INTERRUPTED
    for alarm in outcome.warned:
        complain(f"Warning: {alarm}")
    write_model(out, material.saved(outcome.fitted))
    if outcome.left_undone:
        (out / _UNFINISHED).write_text(_digest(out))
    else:
        (out / _UNFINISHED).unlink(missing_ok=True)
        # Its mark, description, weights and report. With anything more in it, the folder is the user's.
        if _is_unfinished(out / _INTERRUPTED) and len(list((out / _INTERRUPTED).iterdir())) <= 4:
            shutil.rmtree(out / _INTERRUPTED)
    model, assessment = outcome.fitted.model_, outcome.assessment
    scores = [assessment.answers.scores(model, task, assessment.method) for task in range(len(material.tasks.main))]
    report = _report(material, outcome, scores)
    write_report(report, out / REPORT)
    _tell(material, outcome, report, scores, out, as_json)
    if outcome.interrupted:
        raise SystemExit(130)
    checkpoints.clear()
