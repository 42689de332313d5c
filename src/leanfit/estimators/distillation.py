"""From a bag to one small sparse network, and how the two compare."""

import pickle
import time
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from leanfit.data.encoder import take_rows
from leanfit.data.pictures.store import Pictures
from leanfit.data.targets import Tasks
from leanfit.ensembles.blend import Blend
from leanfit.ensembles.decisions import Errors
from leanfit.ensembles.efforts import affordable_bins
from leanfit.ensembles.mixed import MixedBag
from leanfit.ensembles.pictures.blend import ConvBlend
from leanfit.ensembles.statistics import Statistics
from leanfit.ensembles.teaching import Lessons, divergence, invented_rows, teach
from leanfit.errors import DataError, SettingError
from leanfit.estimators.model import Distillation, TableModel
from leanfit.estimators.pictures.distillation import conv_student
from leanfit.estimators.rows import Rows
from leanfit.estimators.scoring import loss_name, mean_loss
from leanfit.hardware import Machine, serial_blas
from leanfit.networks.convolution import LAYERS
from leanfit.networks.features import Features
from leanfit.report.progress import Progress
from leanfit.storage.packing import pack

# Widths, and the most steps, tried until one is close enough.
_STUDENTS = (((160, 160), 3000), ((288, 288, 288), 5000))
_STEPS_PER_ROOT_ROW, _MOST_BIN_FEATURES = 50, 800
_CLOSE_ENOUGH = 0.02  # Of the bag's own loss.
_TIMED_CELLS, _MOST_TAUGHT_CELLS = 4_000_000, 20_000_000
_BINS, _MOST_INVENTED, _MOST_INVENTED_CELLS, _FEWEST_ROWS = 40, 200_000, 8_000_000, 10


def weight_bytes(model: TableModel) -> int:
    if isinstance(model.blend, MixedBag):
        return len(pickle.dumps(model.blend))  # Only to measure it: not every member has another form.
    tensors: dict[str, np.ndarray] = {}
    blend = model.blend
    networks = blend.networks if isinstance(blend, ConvBlend) else [committee.network for committee in blend.committees]
    pack(networks, tensors, {"TableNetwork": object, "ConvNetwork": object})
    return sum(tensor.nbytes for tensor in tensors.values())


def _rows_per_second(model: TableModel, X: Any) -> float:
    sample = take_rows(X, np.arange(min(20_000, max(_TIMED_CELLS // X.shape[1], 1000))) % X.shape[0])
    model.predict(take_rows(sample, slice(500)))
    started = time.perf_counter()
    model.predict(sample)
    return sample.shape[0] / (time.perf_counter() - started)


def _own_loss(teacher: TableModel, answers: np.ndarray) -> np.ndarray:
    """For each task, about how large the bag's loss is, without any label: its entropy, or its held-out error."""
    losses = []
    for position, rule in enumerate(teacher.rules):
        own = teacher.of_task(answers, position)
        if isinstance(rule, Errors):
            losses.append(
                np.square(np.interp(own[:, 0], rule.levels, rule.typical)).mean() * np.square(rule.ratios).mean()
            )
        else:
            losses.append(-(own * np.log(own + 1e-12)).sum(1).mean())
    return np.array(losses) + 1e-4


def _agreement(teacher: TableModel, ours: np.ndarray, theirs: np.ndarray) -> float:
    each = []
    for position, task in enumerate(teacher.tasks.main):
        a, b = teacher.answers(ours, position), teacher.answers(theirs, position)
        each.append(1 - np.square(a - b).mean() / (b.var() or 1.0) if task.classes is None else (a == b).mean())
    return float(np.mean(each))


def _lessons(teacher: TableModel, student: TableModel, real: np.ndarray, rng: np.random.Generator) -> Lessons:
    n_levels = np.array(teacher.encoder.n_levels)
    count = min(_MOST_INVENTED, _MOST_INVENTED_CELLS // len(n_levels), 60 * len(real))
    table = np.vstack([real, invented_rows(real, n_levels, count, rng)])
    answers = teacher.blend.predict(teacher.statistics.appended(table), teacher.tasks)[:, : student.tasks.n_outputs]
    table = student.statistics.appended(table)
    all_levels = [*n_levels, *[0] * student.statistics.n_columns]
    bins = affordable_bins(min(_BINS, _MOST_BIN_FEATURES // max(all_levels.count(0), 1)), 1, len(real))
    features = Features.fit(table, np.arange(len(real)), all_levels, [range(len(all_levels))], bins)
    rows = np.r_[np.arange(len(table)), np.arange(max(count // 3 - len(real), 0)) % len(real)]
    return Lessons(table, answers.astype(np.float32), rows, features, student.tasks)


def _table_student(
    teacher: TableModel, taught: Any, held_out: Any, sparsity: float, machine: Machine, seed: int, progress: Progress
) -> tuple[TableModel, tuple[int, ...]]:
    """The narrowest student that is close enough to the teacher, and its widths."""
    progress("Asking the bag", 0)
    tasks, means = Tasks(teacher.tasks.main), [own.mean(0, keepdims=True) for own in teacher.statistics.means]
    student = replace(teacher, statistics=Statistics(teacher.statistics.sources, means), tasks=tasks, linear=None)
    student = replace(student, constant=teacher.constant[: tasks.n_outputs])
    with serial_blas():
        lessons = _lessons(
            teacher,
            student,
            np.asarray(taught[: max(_MOST_TAUGHT_CELLS // taught.shape[1], _FEWEST_ROWS)]),
            np.random.default_rng(seed),
        )
    wanted = teacher.blend.predict(teacher.statistics.appended(held_out), teacher.tasks)
    allowed, best = _CLOSE_ENOUGH * _own_loss(teacher, wanted), None
    for hidden, most_steps in _STUDENTS:
        report = partial(progress, f"Teaching a student of width {hidden[0]}")
        steps = int(most_steps * min(_STEPS_PER_ROOT_ROW * max(len(taught), 400) ** 0.5 / _STUDENTS[0][1], 1))
        committee = teach(lessons, hidden, steps, sparsity, machine, seed, report)
        blend = Blend([committee], [np.ones((1, len(tasks.tasks)))], [1.0] * len(tasks.tasks))
        given = blend.predict(student.statistics.appended(held_out), tasks)
        gap = float((divergence(tasks, given, wanted) / allowed).mean())
        if best is not None and gap > 0.85 * best[0]:  # Width is not what it lacks.
            break
        best = gap, replace(student, blend=blend), hidden
        if gap <= 1:
            break
    assert best is not None
    return best[1:]


def distill_model(
    teacher: TableModel, X: Any, sparsity: float, test: Rows | None, machine: Machine, seed: int, progress: Progress
) -> tuple[TableModel, Distillation]:
    if not isinstance(sparsity, Real) or not 0 <= sparsity < 1:
        raise SettingError(f"sparsity must be a number from 0 to below 1, such as 0.9; got {sparsity!r}.")
    if X.shape[0] < _FEWEST_ROWS:
        raise DataError(f"Distillation needs {_FEWEST_ROWS} or more rows to teach on; there are {X.shape[0]}.")
    labels = None if test is None else test.labels(teacher.tasks)
    table, order = teacher.encoder.transform(X), np.random.default_rng(seed).permutation(X.shape[0])
    held_out, taught = (table[own] for own in np.split(order, [min(max(len(order) // 16, 2), 2000)]))
    if isinstance(table, Pictures):
        student = conv_student(teacher, taught, sparsity, machine, seed, partial(progress, "Teaching a student"))
        hidden = tuple(channels for channels, _ in LAYERS)
    else:
        student, hidden = _table_student(teacher, taught, held_out, sparsity, machine, seed, progress)
    if isinstance(teacher.blend, Blend) and weight_bytes(student) >= weight_bytes(teacher):
        student, hidden = teacher, ()  # A bag of linear members alone is smaller as it is.
    pair, losses = (teacher, student), None
    if test is not None and labels is not None:
        before, after = (mean_loss(model, model.encode(test.X), labels, test.weights * test.usable()) for model in pair)
        losses = before, after
    wanted, given = (model.blend.predict(model.statistics.appended(held_out), model.tasks) for model in pair)
    speeds, sizes = (
        (_rows_per_second(teacher, X), _rows_per_second(student, X)),
        (weight_bytes(teacher), weight_bytes(student)),
    )
    has_backbone = isinstance(X, Pictures) and X.reader.backbone is not None
    return student, Distillation(
        hidden, float(sparsity), sizes, speeds, loss_name(teacher.tasks), losses, _agreement(teacher, given, wanted),
        "The backbone stays as it is, and these bytes and speeds leave it out." * has_backbone,
    )  # fmt: skip
