"""A table's whole fit: train the linear member and each family, then blend the settings that validate best."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leanfit.ensembles.blend import Blend, calibrated, fit_power, greedy_shares, leaning_to_last
from leanfit.ensembles.committee import Committee
from leanfit.ensembles.efforts import Options, Shape, make_family, settings_to_try, shapes_for
from leanfit.ensembles.family import TrainedFamily, train_family
from leanfit.ensembles.jobs import Job, run_jobs
from leanfit.ensembles.linear import MOST_CELLS, LinearFit, fit_linear
from leanfit.ensembles.mixed import MixedBag
from leanfit.ensembles.pictures.blend import ConvBlend
from leanfit.ensembles.problem import Problem
from leanfit.ensembles.settings import Setting
from leanfit.errors import TrainingError
from leanfit.hardware import Machine
from leanfit.report.progress import Report


@dataclass(frozen=True)
class Trial:
    """One setting's outcome. Its validation loss chose the model, so it is not a score."""

    shape: Shape
    setting: Setting
    kept_step: int
    diverged: bool
    validation_loss: float
    share: float


@dataclass(frozen=True)
class Found:
    """`held_out` predicts `held_out_rows`, and `out_of_bag` all rows, with NaN where no member can."""

    blend: Blend | MixedBag | ConvBlend
    linear: Blend | None
    held_out_rows: np.ndarray
    held_out: np.ndarray
    out_of_bag: np.ndarray | None
    trials: Sequence[Trial] = ()
    linear_strengths: Sequence[dict[str, float]] = ()
    hurried: bool = False


def _family_jobs(problem: Problem, options: Options, on_gpu: bool, seed: int) -> list[tuple[Shape, Job[TrainedFamily]]]:
    jobs: list[tuple[Shape, Job[TrainedFamily]]] = []
    first = 0
    for number, shape in enumerate(shapes_for(problem, options, on_gpu)):
        *seeds, batch_seed = np.random.default_rng([seed, number]).integers(2**40, size=shape.n_settings + 1).tolist()
        family = make_family(problem, options, shape, settings_to_try(problem, options, shape, first), seeds)
        jobs += [(shape, partial(train_family, own, batch_seed)) for own in family.populations()]
        first += shape.n_settings
    return jobs


def _choose(
    problem: Problem, candidates: np.ndarray, last_is_linear: bool
) -> tuple[np.ndarray, list[float], np.ndarray]:
    """Each candidate's share of each task, each task's calibration, and the blend's held-out predictions."""
    rows, tasks = problem.validation_rows, problem.tasks
    usable = np.flatnonzero(np.isfinite(candidates).all((1, 2)))
    if not len(usable):
        raise TrainingError("Training diverged in every setting. Lower learning_rate, or leave it to the search.")
    shares, powers = np.zeros((len(candidates), len(tasks.tasks))), [1.0] * len(tasks.tasks)
    mixed = np.zeros(candidates.shape[1:])
    for position, (task, outputs) in enumerate(zip(tasks.main, tasks.slices, strict=False)):
        labels = problem.labels[rows, position]
        weights = problem.weights[rows]
        own = candidates[usable][..., outputs]
        loss = problem.objective.of_task(position).on(labels[:, None], weights)
        shares[usable, position] = greedy_shares(own, loss)
        if (
            last_is_linear
            and task.classes is None
            and problem.objective.metric != "mae"
            and usable[-1] == len(candidates) - 1
        ):
            shares[usable, position] = leaning_to_last(shares[usable, position], own[..., 0], labels, weights)
        mixed[:, outputs] = np.einsum("c,cro->ro", shares[usable, position], own)
        if task.classes is not None and (known := ~np.isnan(labels)).any():
            powers[position] = fit_power(mixed[known, outputs], labels[known], weights[known])
    return shares, powers, calibrated(mixed, tasks, powers)


def _blend(committees: list[Committee], shares: np.ndarray, powers: list[float], n_folds: int) -> Blend:
    """Only the members with a share are kept."""
    ends = np.cumsum([len(committee.network.scale) for committee in committees])
    by_member = np.split(np.repeat(shares, n_folds, axis=0) / n_folds, ends[:-1])
    used = [
        (committee, own, np.flatnonzero(own.any(1)))
        for committee, own in zip(committees, by_member, strict=True)
        if own.any()
    ]
    return Blend([committee.members(kept) for committee, _, kept in used], [own[kept] for _, own, kept in used], powers)


def _out_of_bag(problem: Problem, blend: Blend) -> np.ndarray | None:
    unseen, tasks, n_folds = problem.plan.unseen, problem.tasks, problem.plan.n_folds
    rows = np.flatnonzero(unseen.any(0))
    if not len(rows):
        return None
    mixed = np.zeros((len(rows), tasks.n_outputs))
    for committee, shares in zip(blend.committees, blend.shares, strict=True):
        means = committee.mean_of_folds(problem.table[rows], tasks, unseen[:, rows])
        by_output = np.repeat(shares[::n_folds] * n_folds, [task.size for task in tasks.tasks], axis=1)
        mixed += np.einsum("so,sro->ro", by_output, means)
    predictions = np.full((len(problem.table), tasks.n_outputs), np.nan)
    predictions[rows] = calibrated(mixed, tasks, blend.powers)
    return predictions


def _alone(problem: Problem, linear: LinearFit) -> Blend:
    n_tasks = len(problem.tasks.tasks)
    return _blend([linear.committee], np.ones((1, n_tasks)), [1.0] * n_tasks, problem.plan.n_folds)


def fit_only_linear(problem: Problem, most_cells: int = MOST_CELLS) -> Blend:
    return _alone(problem, fit_linear(problem, most_cells))


def search(
    problem: Problem, options: Options, machine: Machine, seed: int, linear_member: bool, report: Report
) -> Found:
    rows, n_folds = problem.validation_rows, problem.plan.n_folds
    linear = fit_linear(problem) if linear_member else None
    shapes, jobs = zip(*_family_jobs(problem, options, machine.device.type == "cuda", seed), strict=True)
    families: list[TrainedFamily] = run_jobs(jobs, problem, machine, report)
    committees = [family.committee for family in families]
    candidates = [family.held_out for family in families]
    if linear is not None:
        committees.append(linear.committee)
        candidates.append(
            linear.committee.mean_of_folds(problem.table[rows], problem.tasks, problem.plan.validation[:, rows])
        )
    shares, powers, held_out = _choose(problem, np.concatenate(candidates), linear is not None)
    blend = _blend(committees, shares, powers, n_folds)

    trials: list[Trial] = []
    for shape, trained in zip(shapes, families, strict=False):
        kept = trained.history.kept_steps[::n_folds]
        diverged = trained.history.diverged.reshape(-1, n_folds).any(1)
        losses = problem.validation_loss(trained.held_out)
        for outcome in zip(
            trained.family.settings, kept.tolist(), np.ravel(diverged).tolist(), losses.tolist(), strict=True
        ):
            trials.append(Trial(shape, *outcome, float(shares[len(trials)].sum() / shares.sum())))
    found = Found(
        blend,
        None,
        rows,
        held_out,
        _out_of_bag(problem, blend),
        trials,
        hurried=any(own.history.hurried for own in families),
    )
    return (
        found
        if linear is None
        else replace(found, linear=_alone(problem, linear), linear_strengths=linear.descriptions)
    )
