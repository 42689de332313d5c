"""Training one convolutional network on each fold of a plan, and finding out whether flips help."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from leanfit.data.splits import Structure
from leanfit.ensembles.blend import calibrated, fit_power
from leanfit.ensembles.jobs import run_jobs
from leanfit.ensembles.metrics import row_losses
from leanfit.ensembles.pictures.blend import ConvBlend, pictures_of, probabilities
from leanfit.ensembles.pictures.settings import ConvSetting, batch_size
from leanfit.ensembles.plans import fold_plan
from leanfit.ensembles.problem import Problem
from leanfit.errors import TrainingError
from leanfit.hardware import Machine
from leanfit.networks.convolution import ConvNetwork, new_network
from leanfit.networks.features import sample_rows
from leanfit.regularizers.geometry import views
from leanfit.report.progress import Report
from leanfit.training.batches import shuffled_batches
from leanfit.training.history import History
from leanfit.training.loop import Schedule, flat_then_linear, train
from leanfit.training.losses import RowLoss, log_loss
from leanfit.training.pictures import PicturePopulation
from leanfit.training.supervision import supervisor

Shape = tuple[int, int, int]
_N_CHECKS, _PILOT_STEPS, _PILOT_ROWS = 10, (50, 250), 1500
_RATE = partial(flat_then_linear, falling=0.8)


def train_network(
    table: Any, shape: Shape, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray | None, n_classes: int,
    setting: ConvSetting, seed: int, machine: Machine, report: Report, *, loss: RowLoss = log_loss,
    validate: Callable[[nn.Module], float] | None = None,
) -> tuple[ConvNetwork, History]:  # fmt: skip
    """One network, trained on these `rows` of the table, which may repeat. `labels` and `weights` are for all."""
    sample = pictures_of(table[sample_rows(rows, 256)], shape).numpy()
    network = new_network(shape, n_classes, float(sample.mean()), float(sample.std()) + 1, seed).to(machine.device)
    population = PicturePopulation(network, loss, setting.learning_rate, weights, machine.bf16)

    def batches(start: int) -> Iterator[Any]:
        for own in shuffled_batches(rows, batch_size(len(rows)), seed, start):
            yield (pictures_of(table[own], shape), torch.from_numpy(labels[own].astype(np.int64))), own

    checks = np.unique(np.ceil(setting.steps * np.linspace(0, 1, _N_CHECKS + 1)[1:]).astype(int)).tolist()
    history = train(
        population, setting.recipe(n_classes, shape), batches, Schedule(checks, _RATE, machine.deadline),
        seed=seed, validate=validate and (lambda _: validate(network)), report=lambda own: report(own.progress),
    )  # fmt: skip
    if not all(weight.isfinite().all() for weight in network.parameters()):
        raise TrainingError("Training diverged. Lower learning_rate, or leave it at its default.")
    return ConvNetwork.of(network), history


def _train_fold(
    shape: Shape, setting: ConvSetting, fold: int, seed: int, problem: Problem, machine: Machine, report: Report
) -> tuple[ConvNetwork, History]:
    checked = problem.validation_rows[problem.plan.validation[fold, problem.validation_rows]]
    loss = problem.objective.on(problem.labels[checked], problem.weights[checked])

    seen: list[float] = []

    def validate(network: nn.Module) -> float:
        found = probabilities(network, problem.table[checked], shape, np.eye(3)[None], machine.device, machine.bf16)
        seen.append(float(loss(_calibrated(problem, setting, checked, found)[1])))
        return seen[-1]

    def tolerance(_: float) -> float:
        """About two standard errors, as a share of the loss. A low loss rests on few mistakes, so it is less sure."""
        return (8 / len(checked) / (min(filter(math.isfinite, seen), default=1.0) + 1e-6)) ** 0.5

    own = replace(setting, tolerance=tolerance) if len(checked) else setting.without("early_stopping")
    rows = np.repeat(np.arange(len(problem.table)), problem.plan.training[fold] * problem.labelled)
    return train_network(
        problem.table, shape, rows, problem.labels[:, 0], problem.weights, problem.tasks.n_outputs,
        own, seed, machine, report, validate=validate if len(checked) else None,
    )  # fmt: skip


def _calibrated(
    problem: Problem, setting: ConvSetting, rows: np.ndarray, found: np.ndarray
) -> tuple[float, np.ndarray]:
    with np.errstate(all="ignore"):
        power = fit_power(found, problem.labels[rows, 0], problem.weights[rows], setting.usual_power)
        return power, calibrated(found, problem.tasks, [power])


@dataclass(frozen=True)
class ConvMembers:
    """`held_out` predicts the validation `rows`, each by the networks that did not train on it."""

    blend: ConvBlend
    rows: np.ndarray
    held_out: np.ndarray
    histories: list[History]


def train_members(
    problem: Problem, shape: Shape, setting: ConvSetting, n_views: int, machine: Machine, seed: int, report: Report
) -> ConvMembers:
    jobs = [partial(_train_fold, shape, setting, fold, seed + fold) for fold in range(problem.plan.n_folds)]
    trained = run_jobs(jobs, problem, machine, report)
    if supervisor().interrupted:  # Beside whole networks, the one that was cut short would only do harm.
        trained = trained[:-1] or trained
        problem = problem.of(np.arange(len(trained)))
    networks, histories = zip(*trained, strict=True)
    blend, rows = ConvBlend(list(networks), shape, bool(setting.flip), n_views), problem.validation_rows
    judges, total = problem.plan.validation[:, rows], np.zeros((len(rows), problem.tasks.n_outputs))
    for network, own in zip(networks, judges, strict=True):
        if own.any():
            total[own] += probabilities(network.module(), problem.table[rows[own]], shape, blend.moves)
    power, held_out = _calibrated(problem, setting, rows, total / judges.sum(0)[:, None])
    return ConvMembers(replace(blend, power=power), rows, held_out, list(histories))


def flips_help(
    problem: Problem, shape: Shape, setting: ConvSetting, machine: Machine, seed: int, report: Report
) -> bool:
    """Whether a briefly trained network does better on held-out pictures when it also looks at their mirror images.

    That needs one network and compares each picture with itself, so it is far surer than racing two trainings.
    """
    pool = problem.training_rows[problem.plan.training[0, problem.training_rows] > 0]
    structure = Structure(problem.groups, np.nan_to_num(problem.labels[:, 0]).astype(int)).take(pool)
    if structure.n_groups < 2:
        return False
    held = fold_plan(structure, 3, np.random.default_rng(seed)).validation[0]
    pilot = ConvSetting(
        min(max(setting.steps // 12, _PILOT_STEPS[0]), _PILOT_STEPS[1], setting.steps), augment=0.3, label_smoothing=0.1
    )
    task, labels, checked = problem.tasks.tasks[0], problem.labels[:, 0], sample_rows(pool[held], _PILOT_ROWS)
    network, _ = train_network(problem.table, shape, pool[~held], labels, None, task.size, pilot, seed, machine, report)
    alone, both = (
        row_losses(task, probabilities(network.module(), problem.table[checked], shape, moves), labels[checked]).mean()
        for moves in (views(n, shape[:2], mirrored=True) for n in (1, 2))
    )
    return bool(both < alone)
