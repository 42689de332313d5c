"""`leanfit.tune`: which strengths?"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
from torch import nn

from leanfit.ensembles.halving import Halving
from leanfit.ensembles.members import Member, Trained, train_members
from leanfit.ensembles.ranges import spread_points, with_choices
from leanfit.errors import SettingError, TrainingError, check_count
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.recipe import Recipe
from leanfit.regularizers.strengths import Range
from leanfit.report.progress import progress_bar
from leanfit.training.holdout import numbered, structure_of, with_validation
from leanfit.training.job import Job, TrainingOptions, check_options, maximizes
from leanfit.training.sources import as_source

_SURVIVORS = {0.1: 0.5, 0.2: 0.5, 0.4: 0.5}


@dataclass(frozen=True)
class Tuned:
    """What `tune` found. It also unpacks as `recipe, model`.

    Attributes:
        recipe: The recipe with the best setting's numbers in place of its ranges.
        model: The model that was trained with it.
        lr: The best learning rate, if that was a range.
        trials: A row for each setting, best first. Its validation value chose the model, so it is not a score.
    """

    recipe: Recipe
    model: nn.Module
    lr: float | None
    trials: pd.DataFrame

    def __iter__(self) -> Iterator[Any]:
        return iter((self.recipe, self.model))


def _chosen(setting: dict[str, float], name: str, given: Any) -> Any:
    return setting.get(name, given)


def tune(
    make_model: Callable[[], nn.Module],
    train: Any,
    validation: Any = None,
    *,
    recipe: Regularizer,
    epochs: int = 10,
    n_settings: int = 32,
    lr: float | Range | None = None,
    maximize: bool | None = None,
    groups: Any = None,
    **options: Unpack[TrainingOptions],
) -> Tuned:
    """Try settings spread over the recipe's `Range`s, drop the losers early, and return the best.

    Args:
        make_model: Returns a new model at each call.
        train: As for `fit`.
        validation: As for `fit`. By default 15% of `train`.
        recipe: Regularizers with `Range(low, high)` in place of some strengths.
        epochs: Passes over the data, for the settings that last.
        n_settings: How many to try. The worse half is dropped at 10%, 20% and 40% of the epochs.
        lr: The default optimiser's learning rate, or a range of them.
        maximize: Whether a higher `metric` is better. By default as the recipe's early stopping has it.
        groups: A group for each row. A group's rows are held out together.
        options: See `TrainingOptions`.
    """
    check_options(options)
    check_count("n_settings", n_settings)
    recipe, size, seed = Recipe(recipe), options.get("batch_size"), options.get("seed", 0)
    if len(directions := maximizes(recipe) | ({maximize} if maximize is not None else set())) > 1:
        raise SettingError("maximize and EarlyStopping's mode disagree on whether a higher metric is better.")
    maximize = True in directions
    ranges = {"lr": lr} if isinstance(lr, Range) else {}
    with_choices(recipe, lambda name, span: ranges.setdefault(name, span).low)
    if not ranges:
        raise SettingError(
            "There is nothing to tune. Give a strength as a range, such as Dropout(leanfit.Range(0, 0.5))."
        )
    settings = [
        {name: span.at(u) for (name, span), u in zip(ranges.items(), point, strict=True)}
        for point in spread_points(n_settings, len(ranges))
    ]
    members = [Member(with_choices(recipe, partial(_chosen, own)), seed, _chosen(own, "lr", lr)) for own in settings]

    source = as_source(train, size, renumber=True)
    structure = None if groups is None else structure_of(numbered(source, "They cannot have groups."), groups)
    job = Job(*with_validation(source, validation, True, structure, size, seed), epochs, options)
    best: dict[tuple[bool, float, int], nn.Module] = {}
    records: dict[tuple[bool, float, int], dict[str, Any]] = {}

    def finished(number: int, trained: Trained) -> None:
        curve = trained.curve
        value = dict(zip(curve.steps, curve.validation, strict=True)).get(curve.kept_step or 0, np.nan)
        value = value if trained.settled else np.nan  # Dropped while being pruned: its final weights were never judged.
        rank = (not np.isfinite(value), float(np.nan_to_num(-value if maximize else value)), number)
        records[rank] = settings[number] | {
            "validation": value,
            "epochs": len(curve.steps),
            "diverged": trained.diverged,
        }
        if not best or rank < min(best):
            best.clear()
            best[rank] = trained.model

    with progress_bar(options.get("verbose", True)) as progress:
        report = partial(progress, f"Trying {n_settings} settings")
        train_members(make_model, members, job, report, finished, Halving(_SURVIVORS, maximize=maximize))
    (((failed, _, number), model),) = best.items()
    if failed:
        raise TrainingError("Training diverged in every setting. Lower the learning rate, or look for NaN in the data.")
    return Tuned(
        members[number].recipe, model, members[number].lr, pd.DataFrame([records[rank] for rank in sorted(records)])
    )
