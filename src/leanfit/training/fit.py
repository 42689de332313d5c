"""`leanfit.fit`: the loop, written for you."""

import warnings
from numbers import Real
from pathlib import Path
from typing import Any, Unpack

from torch import nn

from leanfit.errors import TrainingError
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.recipe import Recipe
from leanfit.report.progress import progress_bar
from leanfit.training.history import History
from leanfit.training.holdout import with_validation
from leanfit.training.job import Job, TrainingOptions, check_options, needs_validation
from leanfit.training.modules import ModulePopulation
from leanfit.training.sources import as_source


def fit(
    model: nn.Module,
    train: Any,
    validation: Any = None,
    *,
    recipe: Regularizer | None = None,
    epochs: int = 10,
    lr: float | None = None,
    checkpoint: str | Path | None = None,
    **options: Unpack[TrainingOptions],
) -> History:
    """Train `model` in place, and leave it in eval mode with its final weights.

    Args:
        model: Any module.
        train: Tensors or arrays such as `(x, y)`, a dict of them, a `Dataset` or a `DataLoader`.
        validation: Data of the same kind, checked after each epoch, or a share of `train` to hold out. If the
            recipe stops early and there is none, 15% is held out.
        recipe: The regularizers.
        epochs: Passes over the data, at most.
        lr: The default optimiser's learning rate, 0.001 if not given.
        checkpoint: A file that is written after each epoch. If it exists, training goes on from it.
        options: See `TrainingOptions`.
    """
    check_options(options)
    recipe, size = Recipe() if recipe is None else Recipe(recipe), options.get("batch_size")
    splits = isinstance(validation, Real) or (validation is None and needs_validation(recipe))
    data = with_validation(
        as_source(train, size, renumber=splits), validation, splits, None, size, options.get("seed", 0)
    )
    job = Job(*data, epochs, options)
    model = job.placed(model)
    population = ModulePopulation(model, job.make_optimizer(model, [lr]), job.loss, job.uses_bf16(model))

    with progress_bar(options.get("verbose", True)) as progress:

        def report(history: History) -> None:
            validated = "" if job.validation is None else f", validation {history.validation[-1, 0]:.4g}"
            progress(
                f"Training: epoch {len(history.steps)}, loss {history.training[-1, 0]:.4g}{validated}", history.progress
            )

        progress("Training", 0)
        history = job.train(population, recipe, job.data, job.seed, report, checkpoint=checkpoint)
    model.eval().zero_grad()
    if history.diverged[0]:
        message = (
            f"Training diverged in epoch {len(history.steps)}. Lower the learning rate, or look for NaN, "
            "or a class out of range, in the data."
        )
        if not all(weight.isfinite().all() for weight in model.parameters()):
            raise TrainingError(message)
        warnings.warn(f"{message} The model has its last good weights.", stacklevel=2)
    return history
