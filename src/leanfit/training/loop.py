"""The one training loop. Estimators, the command line, `fit`, `tune`, `bag` and `ablate` all run it."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leanfit.regularizers.recipe import Recipe
from leanfit.regularizers.run import Run
from leanfit.training.checkpoint import Checkpoint, resume
from leanfit.training.history import History
from leanfit.training.population import Population
from leanfit.training.supervision import supervisor

_WARM_UP_STEPS = 20


def flat_then_linear(step: int, steps: int, falling: float = 0.5) -> float:
    """The learning rate's factor: a short warm-up, flat, then a line to zero over this last share of the steps."""
    return min((step + 1) / min(_WARM_UP_STEPS, steps / 10), 1.0, (1 / falling) * (1 - step / steps))


@dataclass(frozen=True)
class Schedule:
    """How long to train.

    Attributes:
        checks: The steps after which to validate, rising. The last is the number of steps.
        rate: The learning rate's factor, from the step and the number of steps.
        deadline: A `time.monotonic` by which to end. Training that would overrun goes through its schedule faster.
    """

    checks: Sequence[int]
    rate: Callable[[int, int], float] = flat_then_linear
    deadline: float | None = None


def train(
    population: Population,
    recipe: Recipe,
    batches: Callable[[int], Iterator[Any]],
    schedule: Schedule,
    *,
    seed: int,
    validate: Callable[[Run], Any] | None = None,
    drop: Callable[[Run, History], np.ndarray] | None = None,
    report: Callable[[History], None] | None = None,
    checkpoint: Checkpoint | None = None,
) -> History:
    """Train until every member has stopped, and leave each one's final weights in `population.model`.

    Args:
        batches: Gives the batches from a step on.
        validate: Gives the validation value of each member in `run.alive`.
        drop: After a validation, says which of those members to give up.
        report: Is shown the history at each check.
    """
    steps = schedule.checks[-1]
    base_rates = [group["lr"] for group in population.optimizer.param_groups]
    run = recipe.attach(population.model, population.optimizer, steps, seed=seed, member_seeds=population.seeds)
    history, above = History(run.size), supervisor()
    checkpoint = checkpoint or above.next_checkpoint()
    saved = None if checkpoint is None else checkpoint.read()
    if saved is not None and "final" in saved:
        population.model.load_state_dict(saved["final"])
        history.load_state_dict(saved["history"])
        return history
    above.has_begun = True
    try:
        with run:
            if saved is not None:
                resume(saved, population, run, history)
            source, position, started = batches(run.step), run.step, time.monotonic()
            population.model.train()
            for check in schedule.checks:
                total: Any = 0.0
                first = run.step
                while position < check and not run.should_stop and not (above.interrupted and run.step):
                    factor = schedule.rate(position, steps)
                    for group, base in zip(population.optimizer.param_groups, base_rates, strict=True):
                        group["lr"] = base * factor
                    total = population.step(next(source), run) + total
                    position = max(position + 1, _paced(steps, started, schedule.deadline))
                if run.step == first:
                    continue
                training = np.array(total.tolist(), float).reshape(-1) / (run.step - first)
                history.add(run, training, None if validate is None else run.validate(lambda: validate(run)))
                history.earlier_progress, history.progress = history.progress, min(position / steps, 1.0)
                run.stopped |= history.diverged[run.alive]
                if drop is not None:
                    run.stopped |= drop(run, history)
                if run.stopped.any() and not run.should_stop:
                    population.retire(run, run.stopped.copy())
                if checkpoint is not None and not above.interrupted:
                    checkpoint.save(population, run, history)
                if report is not None:
                    report(history)
            history.hurried = position > run.step
    finally:
        population.reunite(run.alive)
    history.kept_steps = run.kept_steps
    if checkpoint is not None and not above.interrupted:
        checkpoint.finish(population, history)
    return history


def _paced(steps: int, started: float, deadline: float | None) -> int:
    """The step that training must have reached by now, to end by the deadline."""
    if deadline is None:
        return 0
    return int(steps * (time.monotonic() - started) / max(deadline - started, 1e-9))
