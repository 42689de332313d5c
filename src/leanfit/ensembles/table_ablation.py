"""A table's leading setting, trained again with all its regularizers, with none, and with each left out."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from leanfit.ensembles.efforts import Options, make_family
from leanfit.ensembles.family import TrainedFamily, train_family
from leanfit.ensembles.jobs import run_jobs
from leanfit.ensembles.metrics import Objective, mean_row_losses, row_losses
from leanfit.ensembles.problem import Problem
from leanfit.ensembles.search import Trial
from leanfit.ensembles.settings import REGULARIZERS
from leanfit.hardware import Machine
from leanfit.report.content import Curve
from leanfit.report.progress import Report

_ALWAYS_SHOWN = ("dropout", "weight_decay", "l1", "early_stopping")


@dataclass(frozen=True)
class Variants:
    """Each variant's loss on each unseen row.

    Attributes:
        without: None for a regularizer that the model does not use.
        method: The start of a sentence that goes on "scored on ...".
        sharing: For each task's position, its own loss beside the other tasks, and alone. NaN without a label.
    """

    with_all: np.ndarray
    with_none: np.ndarray
    without: dict[str, np.ndarray | None]
    method: str
    regularised: Curve | None = None
    unregularised: Curve | None = None
    sharing: dict[int, np.ndarray] = field(default_factory=dict)


def _curve(problem: Problem, trained: TrainedFamily, setting: int) -> Curve:
    curve = trained.history.curve(range(setting * problem.plan.n_folds, (setting + 1) * problem.plan.n_folds))
    training, validation = (list(map(problem.in_own_units, own)) for own in (curve.training, curve.validation))
    return replace(curve, training=training, validation=validation)


def train_variants(
    problem: Problem, options: Options, trial: Trial, machine: Machine, seed: int, unseen: np.ndarray,
    labels: np.ndarray, report: Report,
) -> Variants:  # fmt: skip
    """`unseen` is a compact table, with its `labels`."""
    full, n_folds, tasks = trial.setting, problem.plan.n_folds, problem.tasks
    used = [name for name in REGULARIZERS if getattr(full, name)]
    apart = range(len(tasks.main) if len(tasks.main) > 1 else 0)
    alone = [replace(full, only_task=task) for task in apart]
    settings = [full, *alone, *(full.without(name) for name in used), full.without(*used)]
    problem = replace(problem, objective=Objective(tasks))  # The ledger and its curves are in the usual loss.
    # One seed for all, so that variants differ in their regularizers alone.
    family = replace(make_family(problem, options, trial.shape, settings, [seed] * len(settings)), survivors={})
    families = run_jobs([partial(train_family, own, seed) for own in family.populations()], problem, machine, report)

    (bagged, single), first = np.empty((2, len(settings), len(unseen))), 0
    sharing = {task: np.empty((2, len(unseen))) for task in apart}
    with np.errstate(all="ignore"):
        for trained in families:
            own = slice(first, first := first + len(trained.family.settings))
            for rows, predictions in trained.committee.each(unseen, tasks):
                by_fold = predictions.reshape(-1, n_folds, *predictions.shape[1:])
                means = by_fold.mean(1)
                bagged[own, rows] = mean_row_losses(tasks, means, labels[rows])
                single[own, rows] = mean_row_losses(tasks, by_fold, labels[rows]).mean(1)
                for task in apart if own.start == 0 else ():
                    pair, truth = means[[0, 1 + task]][..., tasks.slices[task]], labels[rows, task]
                    sharing[task][:, rows] = row_losses(tasks.tasks[task], pair, np.nan_to_num(truth)) + 0 * truth

    offered = [*_ALWAYS_SHOWN, *["unlabeled_weight"] * bool(problem.n_unlabelled)]
    without: dict[str, np.ndarray | None] = {REGULARIZERS[name]: None for name in offered}
    without |= {REGULARIZERS[name]: losses for name, losses in zip(used, bagged[1 + len(alone) :], strict=False)}
    without["bagging"] = single[0] if n_folds > 1 else None
    method = f"The bag's leading network was trained again for each line, bagged over {problem.plan.name}, and"
    curves = _curve(problem, families[0], 0), _curve(problem, families[-1], len(families[-1].family.settings) - 1)
    return Variants(bagged[0], single[-1], without, method, *curves, sharing)
