"""A family of table networks: settings that share features and a shape, trained as one population."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
import torch

from leanfit.data.targets import Tasks
from leanfit.ensembles.committee import Committee
from leanfit.ensembles.halving import Halving
from leanfit.ensembles.problem import Problem
from leanfit.ensembles.settings import Setting
from leanfit.kernels.features import RAMP
from leanfit.kernels.perceptron import ABSOLUTE_ERROR, CROSS_ENTROPY, SQUARED_ERROR
from leanfit.networks.features import Features
from leanfit.networks.table import TableNetwork
from leanfit.regularizers.recipe import stack_recipes
from leanfit.regularizers.run import Run
from leanfit.training.batches import shuffled_batches
from leanfit.training.history import History
from leanfit.training.loop import Schedule, train
from leanfit.training.table import TableBatch, TablePopulation

_N_CHECKS = 16


@dataclass(frozen=True)
class Family:
    """Every setting is trained on every fold. `seeds` has one for each setting; `survivors` is for `Halving`."""

    features: Features
    hidden: Sequence[int]
    settings: Sequence[Setting]
    seeds: Sequence[int]
    steps: int
    batch_size: int
    survivors: Mapping[float, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Machine:
    """Where and for how long to train."""

    device: torch.device
    bf16: bool
    deadline: float | None = None


@dataclass(frozen=True)
class TrainedFamily:
    """`held_out` is (settings, validation rows, outputs): each row's prediction by folds that did not train on it."""

    family: Family
    committee: Committee
    history: History
    held_out: np.ndarray


def _per_member(family: Family, n_folds: int, name: str) -> np.ndarray:
    return np.repeat([getattr(setting, name) for setting in family.settings], n_folds).astype(float)


def heads_of(tasks: Tasks, metric: str | None = None) -> np.ndarray:
    """The tasks as `TablePopulation` takes them."""
    number_loss = ABSOLUTE_ERROR if metric == "mae" else SQUARED_ERROR
    kinds = [number_loss if task.classes is None else CROSS_ENTROPY for task in tasks.tasks]
    return np.array(
        [(own.start, own.stop - own.start, kind) for own, kind in zip(tasks.slices, kinds, strict=True)], np.int64
    )


def build_population(problem: Problem, family: Family, machine: Machine) -> TablePopulation:
    n_folds, tasks, features = problem.plan.n_folds, problem.tasks, family.features
    folds = np.tile(np.arange(n_folds), len(family.settings))
    seeds = [seed * n_folds + fold for seed in family.seeds for fold in range(n_folds)]
    views = folds % features.n_views
    scale = np.where(features.shape[views] == RAMP, _per_member(family, n_folds, "bin_scale")[:, None], 1.0)

    bias, labelled = np.zeros((n_folds, tasks.n_outputs)), np.ones((n_folds, len(tasks.tasks)))
    for fold in range(n_folds):
        for position, (task, outputs) in enumerate(zip(tasks.tasks, tasks.slices, strict=True)):
            rows, weights = problem.fold_rows(fold, len(problem.labels), position)
            labelled[fold, position] = weights.sum() / len(problem.training_rows)
            if task.classes is not None:  # Start from the classes' frequencies.
                counts = np.bincount(problem.labels[rows, position].astype(int), weights / weights.mean(), task.size)
                bias[fold, outputs] = np.log((counts + 0.5) / (counts + 0.5).sum())
    heads = heads_of(tasks, problem.objective.metric)
    sharpness = _per_member(family, n_folds, "sharpness")
    network = TableNetwork.initial(seeds, scale, family.hidden, bias[folds], views, sharpness).to(machine.device)
    # Dividing by the weight that a task has in a fold makes each head's loss a mean over its labelled rows.
    head_weights = (1 / labelled / len(tasks.tasks))[folds].astype(np.float32)
    return TablePopulation(
        network, seeds, _per_member(family, n_folds, "learning_rate"), heads, head_weights, machine.bf16
    )


def table_batches(
    problem: Problem, family: Family, read: Callable[[np.ndarray], np.ndarray], seed: int
) -> Callable[[int], Iterator[TableBatch]]:
    folds = np.tile(np.arange(problem.plan.n_folds), len(family.settings))

    def batches(start: int) -> Iterator[TableBatch]:
        for rows in shuffled_batches(problem.training_rows, family.batch_size, seed, start):
            weights = problem.plan.training[:, rows] * (problem.weights[rows] / np.float32(len(rows)))
            yield TableBatch(read(rows), problem.tasks.dense(problem.labels[rows]), weights[folds])

    return batches


def train_family(
    problem: Problem, family: Family, machine: Machine, seed: int, report: Callable[[History], None] | None = None
) -> TrainedFamily:
    n_folds, rows = problem.plan.n_folds, problem.validation_rows
    used = frozenset(name for setting in family.settings for name, value in asdict(setting).items() if value)
    recipe = stack_recipes([own for setting in family.settings for own in [setting.recipe(used)] * n_folds])
    assert recipe is not None
    population, read = build_population(problem, family, machine), family.features.reader(problem.table)
    committee, judges, loss = (
        Committee(family.features, population.network),
        problem.plan.validation[:, rows],
        problem.validation_loss,
    )

    def held_out() -> np.ndarray:
        return committee.held_out(read, rows, problem.tasks, judges, machine.bf16)

    def validate(_: Run) -> np.ndarray:
        return np.repeat(loss(held_out()), n_folds)  # A setting's folds stop together, on all their rows.

    # Noisy tables peak early, so the checks are closer there.
    checks = np.unique(np.ceil(family.steps * np.linspace(0, 1, _N_CHECKS + 1)[1:] ** 1.7).astype(int)).tolist()
    history = train(
        population, recipe, table_batches(problem, family, read, seed), Schedule(checks, deadline=machine.deadline),
        seed=seed, validate=validate, drop=Halving(family.survivors, n_folds), report=report,
    )  # fmt: skip
    population.optimizer.zero_grad()
    population.network.eval().cpu()
    return TrainedFamily(family, committee, history, held_out())
