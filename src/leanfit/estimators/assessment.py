"""Honest scores and the ledger: clones are trained on some rows, and judged on the others."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit

from leanfit.data.pictures.store import Pictures
from leanfit.data.splits import Structure
from leanfit.data.targets import Tasks
from leanfit.ensembles.ledger import ALL_TOGETHER, WHAT_INTERVALS_COVER, Comparison
from leanfit.ensembles.metrics import mean_row_losses
from leanfit.ensembles.search import Found
from leanfit.ensembles.table_ablation import Variants
from leanfit.errors import DataError, SettingError
from leanfit.estimators import scoring
from leanfit.estimators.rows import Rows
from leanfit.estimators.scoring import Answers, is_one_number
from leanfit.report.content import LedgerContent
from leanfit.report.progress import Progress

if TYPE_CHECKING:
    from leanfit.estimators.base import TableEstimator

SMALL_TABLE, _TIME_BLOCKS, _FEWEST_GROUPS = 1200, 20, 3


@dataclass(frozen=True)
class Turn:
    """One clone, and its answers on rows that it never saw. `rises` are the columns' importances there."""

    fitted: TableEstimator
    found: Found
    trained_on: Rows
    unseen: Rows
    answers: Answers
    rises: np.ndarray | None


@dataclass(frozen=True)
class Assessment:
    """`where` names the `judged` rows that the turns were scored on, and `groups` has a code for each of those."""

    turns: list[Turn]
    where: str
    judged: Rows
    groups: np.ndarray
    seed: int

    @cached_property
    def answers(self) -> Answers:
        return Answers.joined([turn.answers for turn in self.turns])

    @property
    def method(self) -> str:
        return f"Scored on {self.where}, which trained, stopped and selected nothing."

    @property
    def importances(self) -> np.ndarray | None:
        rises = [turn.rises for turn in self.turns if turn.rises is not None]
        tried = np.isfinite(rises).sum(0)
        return np.where(tried, np.nansum(rises, 0) / np.maximum(tried, 1), np.nan) if rises else None


def _splits(rows: Rows, structure: Structure, rng: np.random.Generator) -> tuple[list[tuple[Rows, Rows]], str]:
    if structure.n_groups < _FEWEST_GROUPS:
        what = "rows" if rows.groups is None else "groups"
        raise DataError(
            f"Training, validating and scoring need {_FEWEST_GROUPS} or more {what}; there are {structure.n_groups}."
        )
    fold = structure.folds(5, rng)
    if rows.time is not None:
        tested, method = [fold.max()], "the latest fifth of the rows"
    elif len(rows) < SMALL_TABLE:
        tested, method = np.unique(fold).tolist(), "each fifth of the rows in turn"
    else:
        tested, method = [np.abs(np.bincount(fold) - len(rows) / 5).argmin()], "a fifth of the rows"
    splits = [
        (rows.take(np.flatnonzero(structure.may_train(fold, own))), rows.take(np.flatnonzero(fold == own)))
        for own in tested
    ]
    return splits, method + ("" if rows.groups is None else ", in whole groups")


def n_fits(rows: Rows, test: Rows | None, ledger: bool) -> int:
    """How many trainings `assess` runs, each under the estimator's own time limit."""
    in_turn = test is None and rows.time is None and len(rows) < SMALL_TABLE
    return (5 if in_turn else 1) * (1 + ledger)


def _ledger(parts: list[Variants], answers: Answers, groups: np.ndarray, tasks: Tasks, method: str) -> LedgerContent:
    comparison = Comparison(
        np.concatenate([part.with_all for part in parts]), answers.weights, groups, is_one_number(tasks)
    )
    without: dict[str, np.ndarray | None] = {}
    for name in dict.fromkeys(name for part in parts for name in part.without):
        each = [part.without.get(name) for part in parts]
        filled = [part.with_all if own is None else own for part, own in zip(parts, each, strict=True)]
        without[name] = None if all(own is None for own in each) else np.concatenate(filled)
    gains = comparison.gains(without)
    for position in parts[0].sharing:
        task = tasks.tasks[position]
        (shared, alone) = np.concatenate([part.sharing[position] for part in parts], axis=1)
        known, units = ~np.isnan(shared), task.spread**2
        own = Comparison(units * shared[known], answers.weights[known], groups[known], root=task.classes is None)
        gains.append(own.gain(f"sharing, for {task.name}", units * alone[known]))
    method += " Each line on sharing is in its own target's log loss or RMSE, against training that alone." * bool(
        parts[0].sharing
    )
    return LedgerContent(
        scoring.loss_name(tasks),
        comparison.loss(comparison.with_all),
        comparison.gain(ALL_TOGETHER, np.concatenate([part.with_none for part in parts])),
        gains,
        len(groups),
        method,
        parts[0].regularised,
        parts[0].unregularised,
        comparison.loss(mean_row_losses(tasks, answers.predictions[:, 2], answers.labels)),
    )


def assess(
    estimator: TableEstimator, rows: Rows, tasks: Tasks, test: Rows | None, progress: Progress, importances: bool
) -> Iterator[Assessment]:
    """Score clones of `estimator` on `test`, else on a fifth of the rows, else on each fifth in turn.

    It gives the assessment so far after each turn, so that a caller who is interrupted has one.
    """
    if not (isinstance(estimator._cv, int | str) or hasattr(estimator.cv, "split")):
        raise SettingError("A list of splits as cv fits only the whole table. Give a number of folds or a splitter.")
    seed, rows = estimator.draw_seed(), rows.take(np.flatnonzero(rows.usable()))
    if isinstance(estimator.cv, TimeSeriesSplit) and rows.time is None:
        rows = replace(rows, time=rows.positions)
    judged = rows if test is None else test.take(np.flatnonzero(test.usable()))
    structure = judged.structure(judged.fit_encoder().transform(judged.X), judged.labels(tasks), tasks)
    unit = "pictures" if isinstance(rows.X, Pictures) else "rows"
    splits, where = (
        _splits(rows, structure, np.random.default_rng(seed)) if test is None else ([(rows, judged)], "the test rows")
    )
    turns: list[Turn] = []
    for number, (trained_on, unseen) in enumerate(splits, 1):
        fitted, stage = clone(estimator), "Scoring" if test is None else "Training"
        found = fitted.fit_rows(trained_on, tasks, progress, stage + _part(number, len(splits)))
        unseen = unseen.take(np.flatnonzero(~np.isnan(unseen.labels(tasks)[:, : len(tasks.main)]).all(1)))
        if not len(unseen):
            raise DataError(f"There is nothing to score: on {where}, no row has a target.")
        table = fitted.model_.encode(unseen.X)
        answers = Answers.of(fitted.model_, unseen, table)
        rises = scoring.importances(fitted.model_, table, answers.labels, unseen.weights) if importances else None
        turns = [*turns, Turn(fitted, found, trained_on, unseen, answers, rises)]
        so_far = where if number == len(splits) else where.replace("each fifth", f"{number} of the five parts")
        yield Assessment(turns, so_far.replace("rows", unit), judged, structure.groups, seed)


def _part(number: int, count: int) -> str:
    return f": part {number} of {count}" if count > 1 else ""


def measure_ledger(assessment: Assessment, progress: Progress) -> LedgerContent:
    """Train each turn's variants, and compare them on its unseen rows."""
    judged, answers, turns = assessment.judged, assessment.answers, assessment.turns
    variants = [
        turn.fitted.variants(
            turn.found, turn.trained_on, turn.unseen, assessment.seed,
            partial(progress, "Measuring each regularizer" + _part(number, len(turns))),
        )
        for number, turn in enumerate(turns, 1)
    ]  # fmt: skip
    places = np.searchsorted(judged.positions, answers.positions)
    groups = assessment.groups[places]
    if judged.time is not None and judged.groups is None:  # Neighbours in time err together.
        moments = judged.time[places]
        groups = np.searchsorted(np.quantile(moments, np.linspace(0, 1, _TIME_BLOCKS + 1)[1:-1]), moments)
    method = f"{variants[0].method} scored on {assessment.where}. {WHAT_INTERVALS_COVER}"
    return _ledger(variants, answers, groups, turns[0].fitted.model_.tasks, method)
