"""Methods that treat the weights of one unit or channel as a group: `GroupLasso` and `MaxNorm`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.linalg import vector_norm

from leanfit.errors import SettingError
from leanfit.kernels.units import NEWTON_STEPS
from leanfit.kernels.update import ADAPTIVE_GROUP_THRESHOLD, GROUP_THRESHOLD, MAX_NORM
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.layers import output_axis
from leanfit.regularizers.penalties import WeightEdit
from leanfit.regularizers.site import Site, along_members
from leanfit.regularizers.step_size import threshold
from leanfit.regularizers.strengths import Strength, strength_field
from leanfit.regularizers.update import Edit, Instruction, Stage

_TINY = 1e-30


def group_threshold(weight: Tensor, limit: Tensor | float, axes: Sequence[int] = (1,)) -> Tensor:
    """Shorten each group, which spans `axes`, by `limit`, and stop at zero.

    Where `limit` differs within a group, as under Adam, this is the u that minimises
    Σ (uᵢ − wᵢ)² / (2·limitᵢ) + ‖u‖.
    """
    axes = tuple(axes)
    length = vector_norm(weight, dim=axes, keepdim=True)
    if not isinstance(limit, Tensor) or limit.shape != weight.shape:
        return weight * (1 - limit / length.clamp(min=_TINY)).clamp(min=0)
    # uᵢ = wᵢ·r / (r + limitᵢ), where r = ‖u‖ solves 1 / ‖w / (r + limit)‖ = 1. That is concave and nearly
    # straight in r, so Newton's method climbs to it in a few steps from any lower bound.
    limit = limit.clamp(min=_TINY)
    bounds = length - limit.amax(axes, keepdim=True), (weight.abs() - limit).amax(axes, keepdim=True)
    length = torch.maximum(*bounds).clamp(min=0)
    for _ in range(NEWTON_STEPS):
        divisor = length + limit
        squares = (weight / divisor).square()
        total, slope = squares.sum(axes, keepdim=True), (squares / divisor).sum(axes, keepdim=True)
        length = (length + (total.sqrt() - 1) * total / slope.clamp(min=_TINY)).clamp(min=0)
    return weight * (length / (length + limit))


def max_norm(weight: Tensor, limit: Tensor | float, axes: Sequence[int] = (1,)) -> Tensor:
    """Scale down each group, which spans `axes`, that is longer than `limit`."""
    return weight * (limit / vector_norm(weight, dim=tuple(axes), keepdim=True).clamp(min=_TINY)).clamp(max=1)


def _group_axes(site: Site, name: str, by: str) -> list[int]:
    """The axes of the parameter that one group spans."""
    weight, first = site.parameters[name], int(site.run.stacked)
    if weight.ndim - first < 2:
        raise SettingError(f"{site.name} works on units' weights, but {name} has only one axis.")
    outputs = output_axis(site.run.model, weight)
    across = first + (outputs if by == "outputs" else 1 - outputs)
    return [axis for axis in range(first, weight.ndim) if axis != across]


class _GroupEdit(WeightEdit):
    def __init__(self, site: Site, name: str, by: str) -> None:
        super().__init__(site, name)
        self.axes = _group_axes(site, name, by)
        side_by_side = self.axes == list(range(self.weight.ndim - len(self.axes), self.weight.ndim))
        self.scratch_floats = math.prod(self.weight.shape[self.axes[0] :]) if side_by_side and self.simple else 0

    def precise(self) -> Tensor:
        return self.weight.to(torch.promote_types(self.weight.dtype, torch.float32))


class _GroupThreshold(_GroupEdit):
    stage = Stage.THRESHOLD

    def apply(self) -> None:
        weight = self.precise()
        self.weight.copy_(group_threshold(weight, threshold(self.step_size, self.strength, weight), self.axes))

    def instruction(self) -> Instruction | None:
        if not self.scratch_floats:
            return None
        size = self.step_size()
        amount = size.rate * self.strength()
        numbers = (self.scratch_floats, size.unbias, size.epsilon, size.idle_epsilon)
        if size.second_moment is None:
            return Instruction(GROUP_THRESHOLD, amount, (), numbers)
        return Instruction(ADAPTIVE_GROUP_THRESHOLD, amount, [size.second_moment], numbers)


class _Project(_GroupEdit):
    stage = Stage.PROJECT

    def apply(self) -> None:
        weight = self.precise()
        self.weight.copy_(max_norm(weight, along_members(self.strength(), weight), self.axes))

    def instruction(self) -> Instruction | None:
        return Instruction(MAX_NORM, self.strength(), (), (self.scratch_floats,)) if self.scratch_floats else None


@dataclass(frozen=True, repr=False)
class _ByUnit(Regularizer):
    _: KW_ONLY
    by: Literal["outputs", "inputs"] = "outputs"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.by not in ("outputs", "inputs"):
            raise SettingError(f"by must be 'outputs' or 'inputs', got {self.by!r}.")

    def stackable(self) -> bool:
        return True


@dataclass(frozen=True, repr=False)
class GroupLasso(_ByUnit):
    """Ω = Σ‖w_unit‖₂, applied as a threshold after each step, which drives whole units to exactly zero.

    Args:
        strength: θ.
        by: "outputs" groups the weights into a unit or channel; "inputs" those out of one.
    """

    strength: Strength = strength_field(per_layer=True)

    def start(self, site: Site) -> None:
        site.choose_weights(self.strength, stepped=True)

    def measure(self, site: Site) -> Tensor:
        terms = []
        for name, weight in site.parameters.items():
            lengths = vector_norm(weight, dim=_group_axes(site, name, self.by))
            sums = site.with_members(lengths).sum(1)
            terms.append(along_members(site.value(site.strengths[name]), sums) * sums)
        return sum(terms[1:], terms[0])

    def edits(self, site: Site) -> Iterable[Edit]:
        return [_GroupThreshold(site, name, self.by) for name in site.parameters]


@dataclass(frozen=True, repr=False)
class MaxNorm(_ByUnit):
    """After each step, scale down each unit's weights to a length of at most `limit`.

    Args:
        by: "outputs" groups the weights into a unit or channel; "inputs" those out of one.
    """

    limit: Strength = strength_field(3.0, off=math.inf, at_most=math.inf, per_layer=True, positive=True)

    def start(self, site: Site) -> None:
        site.choose_weights(self.limit, stepped=True)

    def edits(self, site: Site) -> Iterable[Edit]:
        return [_Project(site, name, self.by) for name in site.parameters]
