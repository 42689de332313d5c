"""What `fit`, `tune`, `bag` and `ablate` share: the options of one training, and how it starts."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np
import torch
from torch import nn

from leanfit.errors import SettingError, check_count, did_you_mean
from leanfit.hardware import choose_device, use_bf16
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.recipe import Recipe
from leanfit.regularizers.run import Run
from leanfit.regularizers.stopping import EarlyStopping
from leanfit.training.checkpoint import Checkpoint
from leanfit.training.history import History
from leanfit.training.loop import Schedule, flat_then_linear, train
from leanfit.training.losses import RowLoss, batch_length, choose_loss, has_classes
from leanfit.training.modules import ModulePopulation
from leanfit.training.optimizer import Optimizer
from leanfit.training.sources import Numbered, Source

LEARNING_RATE = 1e-3
_BF16_PAYS_FROM = 30_000_000  # Weights × rows of a batch. Below that, converting costs more than it saves.


class TrainingOptions(TypedDict, total=False):
    """The keyword arguments that `fit`, `tune`, `bag` and `ablate` all take.

    Attributes:
        loss: From the model and a batch to one loss a row. By default log loss for integer targets and squared
            error for floats, on batches `(x, y)` or dicts with "labels".
        metric: What validation measures: a function like `loss`, or "error", "log_loss", "mse" or "mae". By
            default the loss.
        optimizer: From the parameters to a `torch.optim` optimiser. By default a fused Adam.
        schedule: From the progress (0 to 1) to a factor on the learning rate. By default a given optimiser
            keeps its rate, and the default one warms up, holds to half-way and falls to zero.
        batch_size: 128 by default. A `DataLoader` keeps its own.
        precision: "auto" trains a large classifier in bf16 where the hardware has it; "float32" never does.
        device: Where to move the model: "auto" is a CUDA GPU where there is one. By default it stays where it is.
        seed: Fixes shuffling, splits, masks and the models that `make_model` makes. 0 by default.
        verbose: Whether to show progress. True by default.
    """

    loss: RowLoss | str | None
    metric: RowLoss | str | None
    optimizer: Callable[[Any], torch.optim.Optimizer] | None
    schedule: Callable[[float], float] | None
    batch_size: int | None
    precision: Literal["auto", "float32"]
    device: str | torch.device | None
    seed: int
    verbose: bool


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """PyTorch's global random stream starts from `seed` inside the block, and is as it was afterwards."""
    with torch.random.fork_rng(range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)
        yield


def needs_validation(recipe: Recipe) -> bool:
    return any(type(part).after_validation is not Regularizer.after_validation for part in recipe.parts)


def maximizes(recipe: Recipe) -> set[bool]:
    """What the recipe's parts say on whether a higher validation value is better."""
    return {part.mode == "max" for part in recipe.parts if isinstance(part, EarlyStopping)}


@dataclass
class Job:
    """One set of data and options, for any number of models."""

    data: Source
    validation: Source | None
    epochs: int
    options: TrainingOptions

    def __post_init__(self) -> None:
        check_count("epochs", self.epochs)
        check_options(self.options)
        self.seed = self.options.get("seed", 0)
        with seeded(self.seed):
            self.first_batch = next(self.data.in_order())
        self.loss = choose_loss(self.options.get("loss"), self.first_batch)
        self.metric = choose_loss(self.options.get("metric") or self.loss, self.first_batch)

    def placed(self, model: nn.Module) -> nn.Module:
        if not isinstance(model, nn.Module) or not any(weight.requires_grad for weight in model.parameters()):
            raise SettingError(f"Expected a torch.nn.Module with parameters to train, got a {type(model).__name__}.")
        if any(map(nn.parameter.is_lazy, model.parameters())):
            raise SettingError("The model has lazy layers. Call it once on an example before training it.")
        device = self.options.get("device")
        return model if device is None else model.to(choose_device(device))

    def uses_bf16(self, model: nn.Module) -> bool:
        """Only for classes: three digits are not enough for a number to predict."""
        weights = list(model.parameters())
        large = sum(weight.numel() for weight in weights) * batch_length(self.first_batch) >= _BF16_PAYS_FROM
        suits = has_classes(self.first_batch) and weights[0].dtype is torch.float32
        return (
            use_bf16(self.options.get("precision", "auto"), weights[0].device)
            and suits
            and (large or not weights[0].is_cpu)
        )

    def make_optimizer(self, model: nn.Module, rates: Sequence[float | None]) -> Any:
        trainable = [weight for weight in model.parameters() if weight.requires_grad]
        factory = self.options.get("optimizer")
        if factory is None:
            own = np.array([LEARNING_RATE if rate is None else rate for rate in rates])
            if not (own > 0).all():
                raise SettingError(f"lr must be above 0; got {own.min()}.")
            rate = {"lr": float(own[0])} if len(set(own)) == 1 else {"lr": 1.0, "member_rates": own}
            return Optimizer([{"method": "adam", "params": trainable, **rate}])
        if rates[0] is not None:
            raise SettingError("lr is for the default optimiser. With optimizer=, set the rate there.")
        if isinstance(factory, torch.optim.Optimizer):
            raise SettingError(
                "optimizer takes a function of the parameters, such as `lambda p: torch.optim.SGD(p, 0.1)`."
            )
        return factory(trainable)

    def train(
        self, population: ModulePopulation, recipe: Recipe, data: Source, seed: int, report: Callable[[History], None],
        drop: Callable[[Run, History], np.ndarray] | None = None, checkpoint: str | Path | None = None,
    ) -> History:  # fmt: skip
        own_schedule, per_epoch = self.options.get("schedule"), data.steps_per_epoch

        def rate(step: int, steps: int) -> float:
            if own_schedule is not None:
                return own_schedule(step / steps)
            return 1.0 if self.options.get("optimizer") else flat_then_linear(step, steps)

        described = "" if checkpoint is None else _described(population, recipe, data, seed)
        saved = None if checkpoint is None else Checkpoint(checkpoint, lambda: described)
        validate = None if self.validation is None else population.validation(self.metric, self.validation)
        with seeded(seed):
            return train(
                population, recipe, lambda start: data.training_batches(self.seed, start),
                Schedule(range(per_epoch, per_epoch * self.epochs + 1, per_epoch), rate), seed=seed,
                validate=validate, drop=drop, report=report,
                checkpoint=saved,
            )  # fmt: skip


def _described(population: ModulePopulation, recipe: Recipe, data: Source, seed: int) -> str:
    """What a checkpoint must share with the training that resumes from it."""
    shapes = zlib.crc32(repr([tuple(weight.shape) for weight in population.model.parameters()]).encode())
    rates = [float(group["lr"]) for group in population.optimizer.param_groups]
    targets = data.targets if isinstance(data, Numbered) else None
    labels = "" if targets is None else f", targets {zlib.crc32(targets[:4096].double().numpy(force=True).tobytes()):x}"
    text = f"{recipe!r}, model {shapes:x}, lr {rates}, {data.steps_per_epoch} steps an epoch, seed {seed}{labels}"
    return re.sub(r" at 0x\w+", "", text)


def check_options(options: TrainingOptions) -> None:
    for name in options:
        if name not in TrainingOptions.__annotations__:
            raise TypeError(
                f"Unexpected keyword argument {name!r}.{did_you_mean(name, TrainingOptions.__annotations__)}"
            )
    if options.get("batch_size") is not None:
        check_count("batch_size", options.get("batch_size"))
