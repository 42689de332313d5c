"""How far an optimiser moves a weight for a steady gradient of one. A soft threshold must match it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from leanfit.regularizers.site import along_members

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

    def times(self, strength: Any, weight: Tensor) -> Any:
        """The threshold for a `Site.value`, shaped to broadcast against `weight`."""
        rate, strength = along_members(self.rate, weight), along_members(strength, weight)
        if self.second_moment is None:
            return rate * strength
        adaptive = rate * strength / ((self.second_moment * self.unbias).sqrt_() + self.epsilon)
        return torch.where(self.second_moment > 0, adaptive, rate * strength / self.idle_epsilon)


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
