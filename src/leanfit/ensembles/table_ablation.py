"""A table's leading setting, trained again with all its regularizers, with none, and with each left out."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from leanfit.ensembles.efforts import Options, make_family
from leanfit.ensembles.family import Machine, train_family
from leanfit.ensembles.metrics import Objective
from leanfit.ensembles.problem import Problem
from leanfit.ensembles.search import Trial
from leanfit.ensembles.settings import REGULARIZERS
from leanfit.report.content import Curve


@dataclass(frozen=True)
class Variants:
    """Each variant's loss on each unseen row. `without` has None for a regularizer that the setting does not use."""

    with_all: np.ndarray
    with_none: np.ndarray
    without: dict[str, np.ndarray | None]
    plan: str
    regularised: Curve
    unregularised: Curve


def train_variants(
    problem: Problem, options: Options, trial: Trial, machine: Machine, seed: int, unseen: np.ndarray,
    row_losses: Callable[[np.ndarray, slice], np.ndarray], report: Callable[[float], None],
) -> Variants:  # fmt: skip
    """`unseen` is a compact table, and `row_losses` turns predictions on a stretch of its rows into losses."""
    full, n_folds = trial.setting, problem.plan.n_folds
    used = [name for name in REGULARIZERS if getattr(full, name)]
    settings = [full, full.without(*used), *(full.without(name) for name in used)]
    problem = replace(problem, objective=Objective(problem.tasks))  # The ledger and its curves are in the usual loss.
    # One seed for all, so that variants differ in their regularizers alone.
    family = replace(make_family(problem, options, trial.shape, settings, [seed] * len(settings)), survivors={})
    trained = train_family(problem, family, machine, seed, lambda history: report(history.progress))

    bagged, single = np.empty((2, len(settings), len(unseen)))
    with np.errstate(all="ignore"):
        for rows, predictions in trained.committee.each(unseen, problem.tasks):
            by_fold = predictions.reshape(len(settings), n_folds, *predictions.shape[1:])
            bagged[:, rows], single[:, rows] = (row_losses(by_fold.mean(1), rows), row_losses(by_fold, rows).mean(1))
    shown = [
        name for name in REGULARIZERS if name in used or name in ("dropout", "weight_decay", "l1", "early_stopping")
    ]
    without = {REGULARIZERS[name]: bagged[2 + used.index(name)] if name in used else None for name in shown}
    curves = [trained.history.curve(range(i * n_folds, (i + 1) * n_folds)) for i in (0, 1)]
    return Variants(
        bagged[0], single[1], {**without, "bagging": single[0] if n_folds > 1 else None}, problem.plan.name, *curves
    )
