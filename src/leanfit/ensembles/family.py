"""A family of table networks: settings that share features and a shape, trained as one population."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import groupby

import numpy as np

from leanfit.data.targets import Tasks
from leanfit.ensembles.committee import Committee
from leanfit.ensembles.halving import Halving
from leanfit.ensembles.problem import Problem
from leanfit.ensembles.settings import Setting
from leanfit.ensembles.unlabelled import Reconstruction
from leanfit.hardware import Machine
from leanfit.kernels.features import RAMP
from leanfit.kernels.perceptron import ABSOLUTE_ERROR, CROSS_ENTROPY, SQUARED_ERROR
from leanfit.networks.features import Features
from leanfit.networks.table import TableNetwork
from leanfit.regularizers.recipe import stack_recipes
from leanfit.regularizers.run import Run
from leanfit.report.progress import Report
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

    def populations(self) -> list["Family"]:
        """Runs of settings that can train together, in their order."""
        runs = [
            list(run)
            for _, run in groupby(zip(self.settings, self.seeds, strict=True), lambda pair: pair[0].augmentation)
        ]
        return [replace(self, settings=[own for own, _ in run], seeds=[seed for _, seed in run]) for run in runs]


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


def _head_weights(problem: Problem, family: Family, labelled: np.ndarray) -> np.ndarray:
    """(members, tasks). Dividing by a task's weight in a fold makes its loss a mean over its labelled rows."""
    n_main, numbers, weights = len(problem.tasks.main), np.arange(len(problem.tasks.tasks)), []
    for setting in family.settings:
        own = np.where(numbers < n_main, 1 / n_main, setting.auxiliary_weight / max(problem.tasks.n_auxiliary, 1))
        weights.append((own if setting.only_task is None else numbers == setting.only_task) / labelled)
    return np.concatenate(weights)


def build_population(problem: Problem, family: Family, machine: Machine, n_rebuilt: int) -> TablePopulation:
    n_folds, tasks, features = problem.plan.n_folds, problem.tasks, family.features
    folds = np.tile(np.arange(n_folds), len(family.settings))
    seeds = [seed * n_folds + fold for seed in family.seeds for fold in range(n_folds)]
    views = folds % features.n_views
    scale = np.where(features.shape[views] == RAMP, _per_member(family, n_folds, "bin_scale")[:, None], 1.0)

    bias = np.zeros((n_folds, tasks.n_outputs + n_rebuilt))
    labelled = np.ones((n_folds, len(tasks.tasks)))
    for fold in range(n_folds):
        for position, (task, outputs) in enumerate(zip(tasks.tasks, tasks.slices, strict=True)):
            rows, weights = problem.fold_rows(fold, len(problem.labels), position)
            labelled[fold, position] = weights.sum() / len(problem.training_rows)
            if task.classes is not None:  # Start from the classes' frequencies.
                counts = np.bincount(problem.labels[rows, position].astype(int), weights / weights.mean(), task.size)
                bias[fold, outputs] = np.log((counts + 0.5) / (counts + 0.5).sum())
    heads = heads_of(tasks, problem.objective.metric)
    head_weights = _head_weights(problem, family, labelled)
    if n_rebuilt:
        heads = np.vstack([heads, [tasks.n_outputs, n_rebuilt, SQUARED_ERROR]])
        head_weights = np.c_[head_weights, _per_member(family, n_folds, "unlabeled_weight") / n_rebuilt]
    sharpness, rates = (_per_member(family, n_folds, name) for name in ("sharpness", "learning_rate"))
    network = TableNetwork.initial(seeds, scale, family.hidden, bias[folds], views, sharpness).to(machine.device)
    return TablePopulation(network, seeds, rates, heads, head_weights.astype(np.float32), machine.bf16)


def _batches(
    problem: Problem, family: Family, rebuilt: Reconstruction | None, seed: int, start: int
) -> Iterator[TableBatch]:
    n_folds, n_outputs = problem.plan.n_folds, problem.tasks.n_outputs
    folds = np.tile(np.arange(n_folds), len(family.settings))
    rebuilds = _per_member(family, n_folds, "unlabeled_weight") > 0
    unlabelled = shuffled_batches(problem.unlabelled_rows, family.batch_size, seed, start)
    # The rows with no label teach more, so most of the step goes to them.
    size = family.batch_size if rebuilt is None else family.batch_size // 4 + 1
    for rows in shuffled_batches(problem.training_rows, size, seed, start):
        weights = (problem.plan.training[:, rows] * (problem.weights[rows] / np.float32(len(rows))))[folds]
        targets = problem.tasks.dense(problem.labels[rows])
        if rebuilt is not None:
            more = next(unlabelled)
            both = np.full((len(rows) + len(more), n_outputs + rebuilt.size), np.nan, np.float32)
            both[: len(rows), :n_outputs], both[len(rows) :, n_outputs:] = targets, rebuilt.wanted(more)
            rows, targets = np.r_[rows, more], both
            weights = np.c_[weights, np.outer(rebuilds, np.full(len(more), 1 / len(more), np.float32))]
        yield TableBatch(rows, targets, weights)


def train_family(family: Family, seed: int, problem: Problem, machine: Machine, report: Report) -> TrainedFamily:
    n_folds, rows, tasks = problem.plan.n_folds, problem.validation_rows, problem.tasks
    used = frozenset(name for setting in family.settings for name, value in asdict(setting).items() if value)
    columns = family.features.source[0].tolist() if "swap" in used else [0]
    recipe = stack_recipes([own for setting in family.settings for own in [setting.recipe(used, columns)] * n_folds])
    assert recipe is not None
    rebuilt = Reconstruction.of(problem) if "unlabeled_weight" in used else None
    population = build_population(problem, family, machine, 0 if rebuilt is None else rebuilt.size)
    committee = Committee(family.features, population.network)
    population.reads_from(problem.table, family.features)
    judges, loss = problem.plan.validation[:, rows], problem.validation_loss

    def held_out() -> np.ndarray:
        return committee.held_out(population.read, rows, tasks, judges, machine.bf16)

    def validate(run: Run) -> np.ndarray:
        predictions = held_out()
        losses = loss(predictions)
        for i, member in enumerate(run.alive[::n_folds]):
            if (task := family.settings[member // n_folds].only_task) is not None:
                alone = problem.objective.of_task(task).on(problem.labels[rows, task, None], problem.weights[rows])
                losses[i] = alone(predictions[i, :, tasks.slices[task]])
        return np.repeat(losses, n_folds)  # A setting's folds stop together, on all their rows.

    # Noisy tables peak early, so the checks are closer there.
    checks = np.unique(np.ceil(family.steps * np.linspace(0, 1, _N_CHECKS + 1)[1:] ** 1.7).astype(int)).tolist()
    history = train(
        population, recipe, partial(_batches, problem, family, rebuilt, seed),
        Schedule(checks, deadline=machine.deadline), seed=seed, validate=validate,
        drop=Halving(family.survivors, n_folds), report=lambda own: report(own.progress),
    )  # fmt: skip
    committee = Committee(family.features, population.network.members(slice(None), tasks.n_outputs))
    return TrainedFamily(family, committee, history, held_out())
