"""Teaching one sparse network what a whole bag knows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from leanfit.data.targets import Tasks
from leanfit.ensembles.committee import Committee
from leanfit.ensembles.family import heads_of
from leanfit.hardware import Machine
from leanfit.kernels.features import RAMP
from leanfit.networks.features import Features
from leanfit.networks.table import TableNetwork
from leanfit.regularizers.averaging import WeightAverage
from leanfit.regularizers.penalties import WeightDecay
from leanfit.regularizers.pruning import Prune
from leanfit.regularizers.recipe import Recipe
from leanfit.training.batches import shuffled_batches
from leanfit.training.loop import Schedule, train
from leanfit.training.table import TableBatch, TablePopulation

_NEIGHBOURS, _MOST_CANDIDATES, _SEEDS_AT_ONCE = 10, 4000, 2000
_BATCH_SIZE, _RATE = 512, 0.02


def _neighbours(table: np.ndarray, n_levels: np.ndarray, seeds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each seed row, the nearest few of a sample of the rows."""
    sample = rng.permutation(len(table))[:_MOST_CANDIDATES]
    features = Features.fit(table, sample, n_levels.tolist(), [range(table.shape[1])], bins=0)
    points, count, found = features.view(table, sample, 0), min(_NEIGHBOURS + 1, len(sample)), []
    for part in np.array_split(seeds, 1 + len(seeds) // _SEEDS_AT_ONCE):
        distances = np.square(points).sum(1) / 2 - features.view(table, part, 0) @ points.T
        found.append(sample[np.argpartition(distances, count - 1, axis=1)[:, :count]])
    return np.concatenate(found)


def invented_rows(table: np.ndarray, n_levels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Rows between real ones: each is mixed with, or swaps values with, one of its nearest neighbours."""
    seeds = rng.permutation(len(table))[: max(count // 8, 1)]
    neighbours, picked = _neighbours(table, n_levels, seeds, rng), rng.integers(len(seeds), size=count)
    own = table[seeds[picked]]
    other = table[neighbours[picked, rng.integers(neighbours.shape[1], size=count)]]
    share = rng.random((count, 1), np.float32) * 0.6
    swapped = np.where(rng.random(own.shape, np.float32) < share, other, own)
    mixed = own + share * (other - own)
    return np.where((rng.random((count, 1)) < 0.5) & (n_levels == 0) & ~np.isnan(mixed), mixed, swapped)


@dataclass(frozen=True)
class Lessons:
    """A compact table, and the teacher's predictions on it. `rows` may repeat, so that real rows come more often."""

    table: np.ndarray
    answers: np.ndarray
    rows: np.ndarray
    features: Features
    tasks: Tasks


def teach(
    lessons: Lessons,
    hidden: Sequence[int],
    steps: int,
    sparsity: float,
    machine: Machine,
    seed: int,
    report: Callable[[float], None],
) -> Committee:
    tasks, features, one = lessons.tasks, lessons.features, np.ones(1)
    scale, bias = np.where(features.shape == RAMP, 0.3, 1.0), np.zeros((1, tasks.n_outputs))
    network = TableNetwork.initial([seed], scale, hidden, bias, np.zeros(1), one).to(machine.device)
    head_weights = np.full((1, len(tasks.tasks)), 1 / len(tasks.tasks), np.float32)
    population = TablePopulation(network, [seed], _RATE * one, heads_of(tasks), head_weights, machine.bf16)
    population.reads_from(lessons.table, features)

    def batches(start: int) -> Iterator[TableBatch]:
        for rows in shuffled_batches(lessons.rows, _BATCH_SIZE, seed, start):
            yield TableBatch(rows, lessons.answers[rows], np.full((1, len(rows)), 1 / len(rows), np.float32))

    recipe = Recipe(WeightDecay(0.01), Prune(sparsity), WeightAverage(0.98))
    schedule = Schedule([steps * tenth // 10 for tenth in range(1, 11)], deadline=machine.deadline)
    train(population, recipe, batches, schedule, seed=seed, report=lambda history: report(history.progress))
    return Committee(features, network.members(slice(None)))


def divergence(tasks: Tasks, student: np.ndarray, teacher: np.ndarray) -> np.ndarray:
    """For each task, the loss that the student adds if the teacher is right: KL divergence, or squared error."""
    gaps = []
    for task, own in zip(tasks.tasks, tasks.slices, strict=True):
        ours, theirs = student[:, own], teacher[:, own]
        each = np.square(ours - theirs) if task.classes is None else theirs * np.log((theirs + 1e-12) / (ours + 1e-12))
        gaps.append(each.sum(1).mean())
    return np.array(gaps)
