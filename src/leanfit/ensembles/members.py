"""Several trainings of a user's model: stacked where that is faster and safe, and otherwise one after another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from leanfit.errors import SettingError
from leanfit.regularizers.recipe import Recipe, stack_recipes
from leanfit.regularizers.run import Run
from leanfit.report.content import Curve
from leanfit.training.history import History
from leanfit.training.job import Job, seeded
from leanfit.training.losses import batch_length
from leanfit.training.modules import ModulePopulation, StackedPopulation, stack_models, unstack_into
from leanfit.training.optimizer import Optimizer
from leanfit.training.sources import Numbered, to_device

# Above this many weights the products take longer than Python does, and stacking gains nothing on a CPU.
_LARGEST_STACKED, _MOST_STACKED_WEIGHTS = 400_000, 20_000_000
_ELEMENTWISE = (
    *(Optimizer, torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW, torch.optim.Adamax, torch.optim.NAdam),
    *(torch.optim.RAdam, torch.optim.RMSprop, torch.optim.Adagrad, torch.optim.Adadelta),
)
# Batch statistics would see rows that a member must not; the others keep or change their weights out of sight.
_UNSAFE = (nn.modules.batchnorm._NormBase, nn.RNNBase, nn.modules.lazy.LazyModuleMixin)
_CONVOLUTION = nn.modules.conv._ConvNd


@dataclass(frozen=True)
class Member:
    """`seed` fixes its initial weights and masks. `counts` says how often it trains on each of the data's rows."""

    recipe: Recipe
    seed: int
    lr: float | None = None
    counts: np.ndarray | None = None


@dataclass(frozen=True)
class Trained:
    model: nn.Module
    curve: Curve
    diverged: bool
    settled: bool


def make_one(make_model: Callable[[], nn.Module], job: Job, seed: int) -> nn.Module:
    if isinstance(make_model, nn.Module) or not callable(make_model):
        raise SettingError("make_model must be a function that returns a new model, such as `lambda: MyNet()`.")
    with seeded(seed):
        return job.placed(make_model())


def _can_stack(models: Sequence[nn.Module], job: Job) -> bool:
    """Whether two copies, stacked, give each row the loss that they give it alone, whatever rows are beside it."""
    model, weights = models[0], list(models[0].parameters())
    slow = sum(map(torch.numel, weights)) > _LARGEST_STACKED or any(
        isinstance(m, _CONVOLUTION) for m in model.modules()
    )
    if (slow and weights[0].is_cpu) or any(isinstance(module, _UNSAFE) for module in model.modules()):
        return False
    optimizer = job.make_optimizer(model, [None])
    if type(optimizer) not in _ELEMENTWISE or len(optimizer.param_groups) > 1:
        return False
    batch = to_device(job.first_batch, weights[0].device)
    try:
        with seeded(0):
            stacked = StackedPopulation(stack_models(models), None, job.loss, False, [0, 1], None)
            before = [buffer.clone() for buffer in stacked.model.buffers()]
            stacked.model.train()
            stacked.row_values(job.loss, batch, None).sum().backward()
            stacked.model.eval()
            together = stacked.row_values(job.loss, batch, None)
            stacked.row_values(job.metric, batch, None)
            alone = torch.stack([job.loss(own.eval(), batch) for own in models])
            fewer = job.loss(
                models[0], torch.utils._pytree.tree_map_only(torch.Tensor, lambda t: t[: len(t) // 2 + 1], batch)
            )
    except (
        RuntimeError,
        ValueError,
        TypeError,
        AssertionError,
    ):  # What vmap cannot run, the plain path runs or explains.
        return False
    if alone.shape != (2, batch_length(batch)) or not all(map(torch.equal, before, stacked.model.buffers())):
        return False
    return torch.allclose(together, alone, 1e-3, 1e-5) and torch.allclose(fewer, alone[0, : len(fewer)], 1e-3, 1e-5)


def _populations(members: Sequence[Member], largest: int) -> list[list[int]]:
    groups: list[list[int]] = []
    for number, member in enumerate(members):
        for group in groups if member.recipe.stackable() else ():
            if len(group) < largest and stack_recipes([members[group[0]].recipe, member.recipe]) is not None:
                group.append(number)
                break
        else:
            groups.append([number])
    return groups


def train_members(
    make_model: Callable[[], nn.Module], members: Sequence[Member], job: Job, report: Callable[[float], None],
    finished: Callable[[int, Trained], None], drop: Callable[[Run, History], np.ndarray] | None = None,
) -> None:  # fmt: skip
    """Hand each member to `finished` when it is done, so that the caller decides which models stay in memory."""
    probes = [make_one(make_model, job, seed) for seed in (0, 1)]
    trainable = [{id(weight) for weight in probe.parameters() if weight.requires_grad} for probe in probes]
    if trainable[0] & trainable[1]:
        raise SettingError("make_model must return a new model at each call, but two of its models share weights.")
    size = sum(weight.numel() for weight in probes[0].parameters())
    weighable = members[0].counts is None or (isinstance(job.data, Numbered) and job.data.keeps_order)
    largest = _MOST_STACKED_WEIGHTS // size if weighable and _can_stack(probes, job) else 1
    del probes

    done = 0
    for group in _populations(members, largest):
        own = [members[number] for number in group]
        models = [make_one(make_model, job, member.seed) for member in own]
        model, data = models[0] if len(own) == 1 else stack_models(models), job.data
        optimizer = job.make_optimizer(model, [member.lr for member in own])
        recipe = stack_recipes([m.recipe for m in own])
        assert recipe is not None
        if len(own) > 1:
            counts = None if own[0].counts is None else np.stack([m.counts for m in own if m.counts is not None])
            seeds = [member.seed for member in own]
            population: ModulePopulation = StackedPopulation(
                model, optimizer, job.loss, job.uses_bf16(model), seeds, counts
            )
        else:
            population = ModulePopulation(model, optimizer, job.loss, job.uses_bf16(model))
            if isinstance(data, Numbered) and own[0].counts is not None:
                data = data.only(np.repeat(np.arange(len(own[0].counts)), own[0].counts))

        def report_share(history: History, done: int = done, size: int = len(own)) -> None:
            report((done + size * history.progress) / len(members))

        history = job.train(population, recipe, data, own[0].seed, report_share, drop)
        if len(own) > 1:
            unstack_into(model, models)
        for position, number in enumerate(group):
            models[position].eval().zero_grad()
            finished(
                number,
                Trained(
                    models[position],
                    history.curve([position]),
                    bool(history.diverged[position]),
                    bool(history.settled[position]),
                ),
            )
        done += len(own)
