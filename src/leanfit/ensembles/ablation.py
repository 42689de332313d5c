"""`leanfit.ablate`: what did each part of a recipe buy on a user's model?"""

import sys
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
import torch
from torch import nn

from leanfit.ensembles.ledger import ALL_TOGETHER, WHAT_INTERVALS_COVER, Comparison, Ledger
from leanfit.ensembles.members import Member, Trained, make_one, train_members
from leanfit.errors import DataError, SettingError
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.recipe import Recipe
from leanfit.report.content import Curve, LedgerContent
from leanfit.report.progress import progress_bar
from leanfit.training.holdout import numbered, structure_of, with_validation
from leanfit.training.job import Job, TrainingOptions, check_options, maximizes, seeded
from leanfit.training.losses import LOSS_NAMES, batch_length
from leanfit.training.sources import Numbered, Source, Stream, as_source, to_device

_SMALL = 300


def _row_values(model: nn.Module, job: Job, unseen: Source) -> np.ndarray:
    values, device = [], next(model.parameters()).device
    with torch.no_grad(), seeded(0):  # So that even a shuffling loader gives every variant the same order.
        for batch in unseen.row_by_row() if isinstance(unseen, Numbered) else unseen.in_order():
            own = job.metric(model, to_device(batch, device))
            if own.ndim == 0 or len(own) != batch_length(batch):
                raise SettingError("The ledger's intervals need one loss for each row. Use reduction='none' in yours.")
            values.append(own.reshape(len(own), -1).double().mean(1).cpu().numpy())
    return np.concatenate(values)


def ablate(
    make_model: Callable[[], nn.Module],
    train: Any,
    validation: Any = None,
    *,
    recipe: Regularizer,
    epochs: int = 10,
    test: Any = None,
    lr: float | None = None,
    groups: Any = None,
    **options: Unpack[TrainingOptions],
) -> Ledger:
    """Train with the whole recipe, with none of it, and with each part left out, and compare on unseen rows.

    Args:
        make_model: Returns a new model at each call. Every variant starts from the same weights.
        train: As for `fit`.
        validation: As for `fit`. By default 15% of the rows that train.
        recipe: The regularizers to measure.
        epochs: Passes over the data, at most.
        test: The rows to compare on. By default a fifth of `train`, or below 300 rows each fifth in turn.
        lr: The default optimiser's learning rate.
        groups: A group for each row of `train`. Splits and intervals take groups whole.
        options: See `TrainingOptions`. The ledger is in `metric`, of which lower must be better.
    """
    check_options(options)
    recipe, size, seed = Recipe(recipe), options.get("batch_size"), options.get("seed", 0)
    names = list(recipe.named_parts())
    if not names:
        raise SettingError("The recipe has no part to measure.")
    if True in maximizes(recipe):
        raise SettingError("The ledger needs a metric where lower is better, such as metric='error', and mode='min'.")
    recipes = [recipe, recipe.without(*names), *(recipe.without(name) for name in names if len(names) > 1)]
    source = as_source(train, size, renumber=True)
    structure = structure_of(source, groups) if isinstance(source, Numbered) else None

    splits: list[tuple[Source, Source]]
    if test is not None:
        splits = [(source, as_source(test, size, renumber=True))]
        where = "the test rows"
        clusters = None
    else:
        rows = numbered(source, "Give the validation and test data as validation= and test=.")
        assert structure is not None
        if structure.n_groups < 5:
            raise DataError(
                f"Training, validating and scoring need 5 or more rows or groups; there are {structure.n_groups}."
            )
        fold, small = structure.folds(5, np.random.default_rng(seed)), len(rows.rows) < _SMALL
        tested = [np.flatnonzero(fold == own) for own in range(5 if small else 1)]
        splits = [(rows.only(np.setdiff1d(rows.rows, own)), rows.only(own)) for own in tested]
        where = "each fifth of the rows in turn" if small else "a fifth of the rows"
        clusters = structure.groups[np.concatenate(tested)]

    verbose = options.get("verbose", True)
    if verbose:
        print(f"The ledger needs {len(recipes) * len(splits)} trainings of up to {epochs} epochs.", file=sys.stderr)
    values: list[list[np.ndarray]] = [[] for _ in recipes]
    curves: dict[int, Curve] = {}
    with progress_bar(verbose) as progress:
        for done, (rest, unseen) in enumerate(splits):
            job = Job(*with_validation(rest, validation, True, structure, size, seed), epochs, options)
            _row_values(
                make_one(make_model, job, seed).eval(), job, Stream([job.first_batch], 1)
            )  # A bad loss fails now.

            def finished(number: int, trained: Trained, job: Job = job, unseen: Source = unseen) -> None:
                values[number].append(_row_values(trained.model, job, unseen))
                curves.setdefault(number, trained.curve)

            def report(fraction: float, done: int = done) -> None:
                progress("Measuring each regularizer", (done + fraction) / len(splits))

            train_members(make_model, [Member(own, seed, lr) for own in recipes], job, report, finished)

    with_all, with_none, *left_out = map(np.concatenate, values)
    comparison = Comparison(
        with_all, np.ones(len(with_all)), np.arange(len(with_all)) if clusters is None else clusters
    )
    method = f"The model was trained once for each line, and scored on {where}. {WHAT_INTERVALS_COVER}"
    gains = comparison.gains(dict(zip(names, left_out or [with_none], strict=True)))
    total, loss_name = comparison.gain(ALL_TOGETHER, with_none), LOSS_NAMES.get(job.metric, "loss")
    return Ledger(
        LedgerContent(loss_name, comparison.loss(with_all), total, gains, len(with_all), method, curves[0], curves[1])
    )
