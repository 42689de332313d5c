"""The forms that a strength may take, and the check that refuses a bad one."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import torch

from leanfit.errors import SettingError


@dataclass(frozen=True)
class Range:
    """Strengths for `tune` to choose from. `log=None` takes a log scale where `high` ≥ 10 × `low`."""

    low: float
    high: float
    log: bool | None = None

    def __post_init__(self) -> None:
        if not (math.isfinite(self.high) and 0 <= self.low <= self.high) or (self.log and self.low == 0):
            raise SettingError(f"A range needs 0 <= low <= high, and low > 0 on a log scale; got {self}.")

    def at(self, quantile: float) -> float:
        if self.log or (self.log is None and 0 < 10 * self.low <= self.high):
            return float(self.low * (self.high / self.low) ** quantile)
        return float(self.low + quantile * (self.high - self.low))


@dataclass(frozen=True)
class Ramp:
    """A schedule: a straight line from `start` to `end`, between two fractions of training."""

    start: float
    end: float
    begin: float = 0.0
    until: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.begin < self.until <= 1:
            raise SettingError(f"A ramp needs 0 <= begin < until <= 1; got {self}.")

    def __call__(self, progress: float) -> float:
        done = min(max((progress - self.begin) / (self.until - self.begin), 0.0), 1.0)
        return self.start + done * (self.end - self.start)


# A number; one per member; a function of progress; a range; one per layer; or one per coefficient.
Strength: TypeAlias = (
    float | Sequence[float] | Callable[[float], float] | Range | Mapping[Any, "Strength"] | torch.Tensor
)


@dataclass(frozen=True)
class Rule:
    """What one field of a part accepts."""

    off: float | None  # The value at which the part does nothing.
    high: float
    high_allowed: bool
    per_member: bool
    per_layer: bool
    per_coefficient: bool
    positive: bool

    def checked(self, name: str, value: Any) -> Strength:
        """`value` in its immutable form, or an error that names the field."""
        if isinstance(value, Mapping) and self.per_layer and value:
            return {key: self.checked(f"{name} for {key!r}", inner) for key, inner in value.items()}
        if isinstance(value, torch.Tensor | np.ndarray) and self.per_coefficient:
            value = torch.as_tensor(value).detach().clone()
            numbers = [value.min().item(), value.max().item()]
        elif isinstance(value, list | tuple) and self.per_member and value:
            value = tuple(value)
            numbers = list(value)
        elif isinstance(value, Range):
            numbers = [value.low, value.high]
        elif callable(value):
            numbers = [value(tenth / 10) for tenth in range(11)]
        else:
            numbers = [value]
        for number in numbers:
            if (
                not isinstance(number, Real)
                or not 0 <= float(number) <= self.high
                or (number == self.high and not self.high_allowed)
                or (number == 0 and self.positive)
            ):
                limit = (
                    "" if self.high == math.inf else f" and {'at most' if self.high_allowed else 'below'} {self.high:g}"
                )
                least = "above 0" if self.positive else "0 or more"
                raise SettingError(f"{name} must be a number, {least}{limit}; got {number!r}.")
        return value


def strength_field(
    default: Any = MISSING,
    *,
    off: float | None = 0.0,
    below: float = math.inf,
    at_most: float | None = None,
    per_member: bool = True,
    per_layer: bool = False,
    per_coefficient: bool = False,
    positive: bool = False,
) -> Any:
    """Declare a field of a part as a strength: it is checked, and can be scheduled, searched and stacked."""
    high = below if at_most is None else at_most
    rule = Rule(off, high, at_most is not None, per_member, per_layer, per_coefficient, positive)
    return field(default=default, metadata={"rule": rule})
