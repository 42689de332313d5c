"""How far an optimiser moves a weight for a steady gradient of one. A soft threshold must match it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from leanfit.regularizers.site import along_members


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

    def times(self, strength: Any, weight: Tensor) -> Any:
        """The threshold for a `Site.value`, shaped to broadcast against `weight`."""
        rate, strength = along_members(self.rate, weight), along_members(strength, weight)
        if self.second_moment is None:
            return rate * strength
        adaptive = rate * strength / ((self.second_moment * self.unbias).sqrt_() + self.epsilon)
        # Before its first gradient a weight gets ηθ: ηθ/ε would wipe out a layer behind a zero gate.
        return torch.where(self.second_moment > 0, adaptive, rate * strength)


def step_size(optimizer: Any, position: int, weight: Tensor) -> StepSize:
    group, state = optimizer.param_groups[position], optimizer.state.get(weight, {})
    rate = learning_rate(group)
    if "exp_avg_sq" in state and "betas" in group and state["exp_avg_sq"].shape == weight.shape:  # Adam's family.
        unbias = 1 / (1 - float(group["betas"][1]) ** float(state.get("step", np.inf)))
        return StepSize(rate, state.get("max_exp_avg_sq", state["exp_avg_sq"]), unbias, group["eps"])
    if isinstance(optimizer, torch.optim.SGD) and group["momentum"]:
        return StepSize(rate * (1 - group["dampening"]) / (1 - group["momentum"]))
    if isinstance(optimizer, torch.optim.RMSprop) and state and not group["centered"]:
        return StepSize(rate / (1 - group["momentum"]), state["square_avg"], 1.0, group["eps"])
    if isinstance(optimizer, torch.optim.Adagrad) and state:
        return StepSize(rate / (1 + (float(state["step"]) - 1) * group["lr_decay"]), state["sum"], 1.0, group["eps"])
    return StepSize(rate)
