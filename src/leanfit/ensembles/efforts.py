"""What each level of effort trains on a table: the settings to try, and the networks' shapes and steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from leanfit.data.lazy import is_sparse
from leanfit.ensembles.family import Family
from leanfit.ensembles.problem import Problem
from leanfit.ensembles.ranges import spread_points
from leanfit.ensembles.screening import best_columns
from leanfit.ensembles.settings import Setting
from leanfit.errors import SettingError
from leanfit.regularizers.strengths import Range


@dataclass(frozen=True)
class Shape:
    """A family before it meets a table. `columns` keeps only that many, chosen inside each fold."""

    hidden: Sequence[int]
    bins: int
    n_settings: int
    steps_per_root_row: float
    survivors: Mapping[float, float]
    columns: int | None = None
    unlabelled: bool = False
    ranges: Mapping[str, Any] = field(default_factory=dict)


# Fine bins follow sharp steps in a column, and depth follows smooth interactions. A bag of both beats either.
EFFORTS = {
    "fast": [Shape((96, 96), 20, 3, 7, {0.2: 0.5})],
    "default": [
        Shape((128, 128), 48, 5, 9, {0.15: 0.6, 0.4: 0.6}),
        Shape((128, 128, 128), 10, 5, 9, {0.15: 0.6, 0.4: 0.6}),
    ],
    # More settings and folds, since wider networks and longer schedules gave no lower loss.
    "thorough": [
        Shape((128, 128), 48, 8, 12, {0.25: 0.6, 0.5: 0.6}),
        Shape((128, 128, 128), 10, 8, 12, {0.25: 0.6, 0.5: 0.6}),
        Shape((160, 160, 160), 24, 6, 12, {0.25: 0.6, 0.5: 0.6}),
    ],
}
# For a backbone's features, which need neither bins nor depth.
FOR_FEATURES = {
    effort: [Shape((128,), 0, n_settings, 8, {0.3: 0.6}, ranges={"input_dropout": Range(0.05, 0.5), "l1": 0.0})]
    for effort, n_settings in (("fast", 2), ("default", 6), ("thorough", 12))
}
# On a GPU a step costs about the same however many members take it, so none is dropped.
_THOROUGH_ON_A_GPU = [replace(shape, n_settings=16, survivors={}) for shape in EFFORTS["thorough"]]
FOLDS = {"fast": 5, "default": 5, "thorough": 10}
_WITH_UNLABELLED = Shape((256, 256), 0, 4, 8, {0.3: 0.75}, unlabelled=True)
_LONG = 60_000
_FEWEST_READ, _MOST_READ, _MOST_READ_SPARSE = 400, 2500, 600
_BATCH_SIZE, _MOST_BIN_FEATURES, _SCREENED = 320, 2400, 16


@dataclass(frozen=True)
class Options:
    """The user's choices. `strengths` holds a number or a `Range` for each field of `Setting` that is not searched."""

    effort: str
    strengths: Mapping[str, Any]
    hidden: Sequence[int] | None = None
    n_steps: int | None = None
    batch_size: int | None = None
    shapes: Sequence[Shape] | None = None  # In place of those that the effort and the table call for.

    def __post_init__(self) -> None:
        if self.effort not in EFFORTS:
            raise SettingError(f"effort must be one of {', '.join(map(repr, EFFORTS))}; got {self.effort!r}.")


def few_folds(n_rows: int, effort: str) -> tuple[int, int]:
    """How many folds to train, of how many. On a long table a fold buys little, and a small share validates enough."""
    usual = FOLDS[effort]
    if n_rows < _LONG:
        return usual, usual
    return (3 * usual // 5, 10) if n_rows < 3 * _LONG else (2 * usual // 5, 20)


def _ranges(n_rows: int) -> dict[str, Range]:
    """Where to search. The more rows, the less a network needs holding back."""
    return {
        "learning_rate": Range(0.018, 0.06, log=True),
        "weight_decay": Range(0.6 / n_rows**0.5, min(15 / n_rows**0.5, 1.0), log=True),
        "l1": Range(0.005 / n_rows, min(1 / n_rows, 3e-3), log=True),
        "dropout": Range(0.0, 0.3),
        "bin_scale": Range(0.04, 0.9),
        "sharpness": Range(0.4, 4),
    }


def _steps_and_batch(problem: Problem, options: Options, shape: Shape) -> tuple[int, int]:
    n_rows = len(problem.training_rows)
    growth = max(n_rows / _LONG, 1) ** 0.25  # Larger batches spread the optimiser's cost over more rows.
    root = max(np.sqrt(n_rows + problem.n_unlabelled * shape.unlabelled), 20)
    steps = options.n_steps or int(shape.steps_per_root_row * root / growth)
    return steps, options.batch_size or int(growth * _BATCH_SIZE)


def settings_to_try(problem: Problem, options: Options, shape: Shape, first: int) -> list[Setting]:
    average = max(1 - max(0.02, 8 / _steps_and_batch(problem, options, shape)[0]), 0.5)  # A short one must not lag.
    given: dict[str, Any] = {"weight_average": average, **_ranges(len(problem.training_rows)), **shape.ranges}
    if problem.tasks.n_auxiliary:
        given["auxiliary_weight"] = Range(0.1, 3)
    if shape.unlabelled:  # The other families are the choice of no weight at all.
        given |= _ranges(problem.n_unlabelled) | {"unlabeled_weight": Range(1, 100), "input_dropout": Range(0.2, 0.6)}
    applies = {"auxiliary_weight": problem.tasks.n_auxiliary, "unlabeled_weight": shape.unlabelled}
    given |= {name: value for name, value in options.strengths.items() if applies.get(name, True)}
    ranges = {name: value for name, value in given.items() if isinstance(value, Range)}
    settings = []
    for point in spread_points(shape.n_settings, len(ranges), first):
        quantiles = dict(zip(ranges, point, strict=True))
        if "dropout" not in options.strengths:  # Clean tables do best with none, so a third of the settings have none.
            quantiles["dropout"] = max(1.5 * quantiles["dropout"] - 0.5, 0)
        chosen: dict[str, Any] = {name: ranges[name].at(u) for name, u in quantiles.items()}
        settings.append(Setting(**given | chosen))
    return settings


def shapes_for(problem: Problem, options: Options, on_gpu: bool) -> list[Shape]:
    if options.shapes is not None:
        return list(options.shapes)
    shapes, n_columns = EFFORTS[options.effort], len(problem.n_levels)
    shapes = _THOROUGH_ON_A_GPU if on_gpu and options.effort == "thorough" else shapes
    if problem.n_unlabelled and options.strengths.get("unlabeled_weight", "auto") != 0:
        fixed = "unlabeled_weight" in options.strengths
        shapes = [_WITH_UNLABELLED] if fixed else [*shapes, _WITH_UNLABELLED]
    if shapes[0].unlabelled:
        return shapes
    n_rows, sparse = len(problem.training_rows), is_sparse(problem.table)
    # Networks learn little from far more columns than rows. The linear member still reads them all.
    if n_columns > 2 * (most := int(np.clip(n_rows, _FEWEST_READ, _MOST_READ_SPARSE if sparse else _MOST_READ))):
        shapes = [replace(shape, columns=most, bins=0) for shape in shapes]
    if sparse:
        return [replace(shapes[0], bins=0), *(shape for shape in shapes if shape.unlabelled)]
    if n_columns >= 2 * _SCREENED and n_rows < 50 * n_columns:
        halved = replace(shapes[0], n_settings=max((shapes[0].n_settings + 1) // 2, 2))
        return [halved, *shapes[1:], replace(halved, columns=_SCREENED, bins=EFFORTS[options.effort][0].bins)]
    return shapes


def affordable_bins(wanted: int, n_numbers: int, n_rows: int) -> int:
    bins = min(wanted, _MOST_BIN_FEATURES // max(n_numbers, 1), n_rows // 8)
    return bins if bins >= 4 else 0


def make_family(
    problem: Problem, options: Options, shape: Shape, settings: Sequence[Setting], seeds: Sequence[int]
) -> Family:
    n_rows, n_numbers = len(problem.training_rows), shape.columns or list(problem.n_levels).count(0)
    chosen = None if shape.columns is None else best_columns(problem, shape.columns, seeds[0])
    steps, batch_size = _steps_and_batch(problem, options, shape)
    features = problem.features(affordable_bins(shape.bins, n_numbers, n_rows), chosen)
    hidden = shape.hidden if options.hidden is None else options.hidden
    return Family(features, hidden, settings, seeds, steps, batch_size, shape.survivors)
