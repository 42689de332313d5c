"""Honest scores and the ledger: clones are trained on some rows, and judged on the others."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit

from leanfit.data.encoder import Encoder
from leanfit.data.splits import Structure
from leanfit.data.targets import Tasks
from leanfit.ensembles.ledger import ALL_TOGETHER, WHAT_INTERVALS_COVER, Comparison
from leanfit.ensembles.metrics import mean_row_losses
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
class Assessment:
    """`last` is the latest clone. With test rows, it has been trained on all the others."""

    answers: Answers
    method: str
    ledger: LedgerContent | None
    importances: np.ndarray | None
    last: TableEstimator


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
    estimator: TableEstimator, rows: Rows, tasks: Tasks, test: Rows | None = None, *, progress: Progress,
    ledger: bool = True, importances: bool = True,
) -> Assessment:  # fmt: skip
    """Score clones of `estimator` on `test`, else on a fifth of the rows, else on each fifth in turn."""
    if not (isinstance(estimator._cv, int | str) or hasattr(estimator.cv, "split")):
        raise SettingError("A list of splits as cv fits only the whole table. Give a number of folds or a splitter.")
    seed, rows = estimator.draw_seed(), rows.take(np.flatnonzero(rows.usable()))
    if isinstance(estimator.cv, TimeSeriesSplit) and rows.time is None:
        rows = replace(rows, time=rows.positions)
    judged = rows if test is None else test.take(np.flatnonzero(test.usable()))
    structure = judged.structure(Encoder.fit(judged.X).transform(judged.X), judged.labels(tasks), tasks)
    splits, where = (
        _splits(rows, structure, np.random.default_rng(seed)) if test is None else ([(rows, judged)], "the test rows")
    )

    answers, variants, rises = [], [], []
    for number, (trained_on, unseen) in enumerate(splits, 1):
        turn = f": part {number} of {len(splits)}" if len(splits) > 1 else ""
        fitted = clone(estimator)
        found = fitted.fit_rows(trained_on, tasks, None, progress, ("Scoring" if test is None else "Training") + turn)
        unseen = unseen.take(np.flatnonzero(~np.isnan(unseen.labels(tasks)[:, : len(tasks.main)]).all(1)))
        if not len(unseen):
            raise DataError(f"There is nothing to score: on {where}, no row has a target.")
        table = fitted.model_.encode(unseen.X)
        answers.append(Answers.of(fitted.model_, unseen, table))
        if importances:
            rises.append(scoring.importances(fitted.model_, table, answers[-1].labels, unseen.weights))
        if ledger:
            report = partial(progress, "Measuring each regularizer" + turn)
            variants.append(fitted.variants(found, trained_on, unseen, seed, report))

    joined, content = Answers.joined(answers), None
    if ledger:
        groups = structure.groups[np.searchsorted(judged.positions, joined.positions)]
        if judged.time is not None and judged.groups is None:  # Neighbours in time err together.
            moments = judged.time[np.searchsorted(judged.positions, joined.positions)]
            groups = np.searchsorted(np.quantile(moments, np.linspace(0, 1, _TIME_BLOCKS + 1)[1:-1]), moments)
        method = f"{variants[0].method} scored on {where}. {WHAT_INTERVALS_COVER}"
        content = _ledger(variants, joined, groups, tasks, method)
    tried = np.isfinite(rises).sum(0)
    mean_rises = np.where(tried, np.nansum(rises, 0) / np.maximum(tried, 1), np.nan) if importances else None
    return Assessment(
        joined, f"Scored on {where}, which trained, stopped and selected nothing.", content, mean_rises, fitted
    )
