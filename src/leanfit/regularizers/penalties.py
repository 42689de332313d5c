"""Penalties on single weights: L1, L2 and decoupled weight decay. The objective is mean loss + θ·Ω(w)."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from leanfit.errors import SettingError
from leanfit.kernels.update import ADAPTIVE_THRESHOLD, SHRINK, THRESHOLD
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.feeding import fed
from leanfit.regularizers.site import Site
from leanfit.regularizers.step_size import StepSize, group_of, learning_rate, step_size, threshold
from leanfit.regularizers.strengths import Strength, strength_field
from leanfit.regularizers.update import Edit, Instruction, Stage


def soft_threshold(values: Tensor, limit: Tensor | float) -> Tensor:
    """Move each value toward zero by `limit`, and stop at zero."""
    return values - values.clamp(-limit, limit)  # type: ignore[arg-type]


class WeightEdit(Edit):
    """An edit that one part makes to one of the weights that it chose."""

    def __init__(self, site: Site, name: str) -> None:
        self.site, self.weight, self._strength = site, site.parameters[name], site.strengths[name]
        self.anchor = site.state[name].view_as(self.weight) if name in site.state else None
        self.group = group_of(site.run.optimizer, self.weight)
        self.simple = self.anchor is None and not isinstance(self._strength, Tensor)
        self._constant = None if callable(self._strength) else site.value(self._strength)

    def strength(self) -> Any:
        return self.site.value(self._strength) if self._constant is None else self._constant

    def step_size(self) -> StepSize:
        return step_size(self.site.run.optimizer, self.group, self.weight)

    def change(self, function: Callable[[Tensor], Tensor]) -> None:
        """Apply `function` to the weight's distance from where it is pulled."""
        anchor = self.anchor
        self.weight.copy_(function(self.weight) if anchor is None else anchor + function(self.weight - anchor))


class _Shrink(WeightEdit):
    stage = Stage.BEFORE_STEP

    def _rate(self) -> Any:
        return learning_rate(self.site.run.optimizer.param_groups[self.group])

    def apply(self) -> None:
        if self.simple:
            self.weight.mul_(fed(lambda: 1 - self._rate() * self.strength(), self.weight))
        else:
            self.change(lambda distance: distance * (1 - fed(self._rate, distance) * fed(self.strength, distance)))

    def instruction(self) -> Instruction | None:
        return Instruction(SHRINK, self._rate() * self.strength()) if self.simple else None


class _Threshold(WeightEdit):
    stage = Stage.THRESHOLD

    def apply(self) -> None:
        limit = threshold(self.step_size, self.strength, self.weight)
        self.change(lambda distance: soft_threshold(distance, limit))

    def instruction(self) -> Instruction | None:
        if not self.simple:
            return None
        size = self.step_size()
        amount = size.rate * self.strength()
        if size.second_moment is None:
            return Instruction(THRESHOLD, amount)
        return Instruction(
            ADAPTIVE_THRESHOLD, amount, [size.second_moment], (size.unbias, size.epsilon, size.idle_epsilon)
        )


@dataclass(frozen=True, repr=False)
class _Penalty(Regularizer):
    strength: Strength = strength_field(per_layer=True, per_coefficient=True)
    _: KW_ONLY
    toward: Literal["zero", "initial"] = "zero"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.toward not in ("zero", "initial"):
            raise SettingError(f"toward must be 'zero' or 'initial', got {self.toward!r}.")

    def replayable(self) -> bool:
        return True

    def stackable(self) -> bool:
        return True

    def start(self, site: Site) -> None:
        site.choose_weights(self.strength, stepped="penalty" not in self.needs())
        if self.toward == "initial":
            site.state.update({name: site.with_members(w.detach()).clone() for name, w in site.parameters.items()})

    def _total(self, site: Site, size: Callable[[Tensor], Tensor]) -> Tensor:
        """Σ θ·size(w) for each member."""
        terms = []
        for name, weight in site.parameters.items():
            distance = site.with_members(weight) - site.state[name] if name in site.state else site.with_members(weight)
            sizes = size(distance.float() if distance.element_size() < 4 else distance)
            strength = site.value(site.strengths[name])
            if isinstance(strength, Tensor):
                terms.append((strength * sizes).flatten(1).sum(1))
            else:
                sums = sizes.flatten(1).sum(1)
                terms.append(fed(partial(site.value, site.strengths[name]), sums) * sums)
        return sum(terms[1:], terms[0])


def _warn_of_double_decay(site: Site) -> None:
    chosen = {id(weight) for weight in site.parameters.values()}
    active = any(not isinstance(strength, float | int) or strength for strength in site.strengths.values())
    for group in site.run.optimizer.param_groups:
        if active and group.get("weight_decay") and any(id(w) in chosen for w in group["params"]):
            message = (
                f"Both {site.name} and the optimiser (weight_decay={group['weight_decay']}) shrink the same "
                "weights. Give the optimiser weight_decay=0."
            )
            warnings.warn(message, stacklevel=4)
            return


@dataclass(frozen=True, repr=False)
class L1(_Penalty):
    """Ω = ‖w‖₁, which drives weights to exactly zero.

    Args:
        strength: θ.
        toward: "initial" pulls to the weights that the model had when it was attached.
        proximal: True applies a soft threshold after each step. False adds θ‖w‖₁ to the loss, so that the
            step is w ← w − η(∇L + θ·sign w), which hovers around zero and never lands on it.
    """

    _: KW_ONLY
    proximal: bool = True

    def needs(self) -> tuple[str, ...]:
        return () if self.proximal else ("penalty",)

    def measure(self, site: Site) -> Tensor:
        return self._total(site, torch.abs)

    def penalty(self, site: Site) -> Tensor | None:
        return None if self.proximal else self.measure(site)

    def edits(self, site: Site) -> Iterable[Edit]:
        return [_Threshold(site, name) for name in site.parameters if self.proximal]


@dataclass(frozen=True, repr=False)
class _SquaredPenalty(_Penalty):
    """Ω = ½‖w‖², however it is applied."""

    def start(self, site: Site) -> None:
        super().start(site)
        _warn_of_double_decay(site)

    def measure(self, site: Site) -> Tensor:
        return self._total(site, torch.square) / 2


@dataclass(frozen=True, repr=False)
class L2(_SquaredPenalty):
    """Ω = ½‖w‖², added to the loss by `run.penalty()`.

    Args:
        strength: θ.
        toward: "initial" pulls to the weights that the model had when it was attached.
    """

    def penalty(self, site: Site) -> Tensor:
        return self.measure(site)


@dataclass(frozen=True, repr=False)
class WeightDecay(_SquaredPenalty):
    """w ← (1 − ηθ)w at each step, apart from the gradient. Under plain SGD it equals `L2`.

    Args:
        strength: θ.
        toward: "initial" pulls to the weights that the model had when it was attached.
    """

    def edits(self, site: Site) -> Iterable[Edit]:
        return [_Shrink(site, name) for name in site.parameters]
