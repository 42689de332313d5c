"""How far an optimiser moves a weight for a steady gradient of one. A soft threshold must match it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from leanfit.regularizers.feeding import fed

_STEPS_OF_GRACE = 20


def group_of(optimizer: Any, weight: Tensor) -> int:
    """The position of the weight's group: loading a checkpoint replaces the groups themselves."""
    return next(i for i, group in enumerate(optimizer.param_groups) if any(p is weight for p in group["params"]))


def learning_rate(group: dict[str, Any]) -> Any:
    """η: a number, or an array where members have their own rates."""
    return float(group["lr"]) * group.get("member_rates", 1.0)


class StepSize(NamedTuple):
    """`rate` / (√(`second_moment` × `unbias`) + `epsilon`), or `rate` alone with no second moment."""

    rate: Any
    second_moment: Tensor | None = None
    unbias: float = 1.0
    epsilon: float = 0.0
    step: float = 0.0

    @property
    def idle_epsilon(self) -> float:
        """ε for a weight that has had no gradient. Early on it may be behind a zero gate, and must survive."""
        return 1.0 if self.step <= _STEPS_OF_GRACE else max(self.epsilon, 1e-12)


def threshold(size: Callable[[], StepSize], strength: Callable[[], Any], weight: Tensor) -> Any:
    """The step size times a `Site.value`, shaped to broadcast against `weight`."""
    amount, moment = fed(lambda: size().rate, weight) * fed(strength, weight), size().second_moment
    if moment is None:
        return amount
    adaptive = amount / ((moment * fed(lambda: size().unbias, moment)).sqrt_() + size().epsilon)
    return torch.where(moment > 0, adaptive, amount / fed(lambda: size().idle_epsilon, moment))


def step_size(optimizer: Any, position: int, weight: Tensor) -> StepSize:
    group, state = optimizer.param_groups[position], optimizer.state.get(weight, {})
    rate, step = learning_rate(group), float(state.get("step", np.inf))
    if "exp_avg_sq" in state and "betas" in group and state["exp_avg_sq"].shape == weight.shape:  # Adam's family.
        unbias = 1 / (1 - float(group["betas"][1]) ** step)
        return StepSize(rate, state.get("max_exp_avg_sq", state["exp_avg_sq"]), unbias, group["eps"], step)
    if isinstance(optimizer, torch.optim.SGD) and group["momentum"]:
        return StepSize(rate * (1 - group["dampening"]) / (1 - group["momentum"]))
    if isinstance(optimizer, torch.optim.RMSprop) and state and not group["centered"]:
        return StepSize(rate / (1 - group["momentum"]), state["square_avg"], 1.0, group["eps"], step)
    if isinstance(optimizer, torch.optim.Adagrad) and state:
        return StepSize(rate / (1 + (step - 1) * group["lr_decay"]), state["sum"], 1.0, group["eps"], step)
    return StepSize(rate)
