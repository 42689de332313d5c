"""`Site`: one part's place in one run, with its state, its random stream and its hooks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from leanfit.errors import SettingError
from leanfit.regularizers.selection import Selector, by_layer, select_parameters
from leanfit.regularizers.strengths import Range

if TYPE_CHECKING:
    from leanfit.regularizers.base import Regularizer
    from leanfit.regularizers.run import Run

_GOLDEN = 0x9E3779B97F4A7C15


def scramble(number: int) -> int:
    """A 64-bit hash, so that neighbouring counters give unrelated seeds."""
    number %= 2**64
    number = (number ^ number >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    number = (number ^ number >> 27) * 0x94D049BB133111EB % 2**64
    return number ^ number >> 31


class Hook:
    """A module hook that does nothing in a copy, so that a model can be copied or pickled during a run."""

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        if function is not None and "torch._dynamo" in sys.modules:
            function = torch.compiler.disable(function)
        self.function = function

    def __call__(self, *args: Any) -> Any:
        return None if self.function is None else self.function(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hook, ()


class Site:
    """What a part's hooks work with.

    Attributes:
        run: The run, with the model, the optimiser and the step count.
        state: All that the part must remember, each tensor with a leading member axis (of length one for a
            single model). It is checkpointed with the run.
        parameters: The parameters that the part touches, by name.
        strengths: The part's strength for each of them.
        layers: The layers that the part touches, by name.
        masks: The latest mask that the part drew, for each name.
        sources: Where each layer's masks come from.
    """

    def __init__(self, name: str, part: Regularizer, run: Run, position: int) -> None:
        self.name, self.part, self.run = name, part, run
        self.state: dict[str, Tensor] = {}
        self.parameters: dict[str, Tensor] = {}
        self.strengths: dict[str, Any] = {}
        self.layers: dict[str, nn.Module] = {}
        self.masks: dict[str, Tensor] = {}
        self.sources: dict[nn.Module, Any] = {}
        self.mask_numbers: dict[str, int] = {}
        self.draws, self.hooked = 0, False
        self._salt = scramble(position + 1)
        for field in part.rules():
            self._check(field, getattr(part, field))

    def _check(self, field: str, strength: Any) -> None:
        where = f"{self.name}'s {field}"
        if isinstance(strength, Mapping):
            for inner in strength.values():
                self._check(field, inner)
        elif isinstance(strength, Range):
            raise SettingError(f"{where} is a range, which only leanfit.tune takes. Give a number.")
        elif isinstance(strength, tuple) and len(strength) != self.run.size:
            raise SettingError(
                f"{where} has {len(strength)} numbers for {self.run.size} member(s). A list gives one number "
                "per member, a tensor one per coefficient, and leanfit.Range a range to search."
            )
        elif callable(strength) and self.run.steps is None:
            raise SettingError(f"{where} follows a schedule, so attach needs steps=.")

    def choose_weights(self, strength: Any, *, stepped: bool = False, frozen: bool = False) -> None:
        """Fill `parameters` and `strengths` from `on=`. With `stepped`, only what the optimiser holds."""

        def select(on: Selector) -> dict[str, nn.Parameter]:
            return select_parameters(self.run.model, on, stacked=self.run.stacked, weights_only=True, frozen=frozen)

        selected = select(self.part.on)
        groups = self.run.optimizer.param_groups if self.run.optimizer is not None else []
        held = {id(parameter) for group in groups for parameter in group["params"]}
        for name, own in by_layer(strength, selected, select).items():
            weight = selected[name]
            if stepped and id(weight) not in held:
                continue
            if isinstance(own, Tensor):
                shape = self.with_members(weight).shape[1:]
                if own.ndim > len(shape) or any(
                    a not in (1, b) for a, b in zip(own.shape[::-1], shape[::-1], strict=False)
                ):
                    raise SettingError(
                        f"{self.name}'s strength has shape {tuple(own.shape)}, which does not fit "
                        f"{name} of shape {tuple(shape)}. Limit the part with on=."
                    )
                own = own.to(weight.device, weight.dtype)
            self.parameters[name], self.strengths[name] = weight, own
        if not self.parameters:
            raise SettingError(f"{self.name} matches no weight that the optimiser trains.")

    def with_members(self, tensor: Tensor) -> Tensor:
        """A view of a parameter or buffer that has the member axis, in a single model too."""
        return tensor if self.run.stacked else tensor.unsqueeze(0)

    def value(self, strength: Any) -> Any:
        """A strength now: a number, an array over the members still training, or a tensor of coefficients."""
        if isinstance(strength, tuple):
            return np.array(strength, float)[self.run.alive]
        return strength(self.run.progress) if callable(strength) else strength

    def per_member(self, strength: Any) -> np.ndarray:
        return np.full(len(self.run.alive), self.value(strength), float)

    def keys(self, draw: int) -> np.ndarray:
        """One 32-bit key per member for a numbered draw. A member gets the same key alone as in company."""
        mixed = self.run.member_keys * np.uint64(scramble(self._salt + draw * _GOLDEN) | 1)
        return (mixed >> np.uint64(32)).astype(np.int64)

    def _next_seed(self) -> int:
        self.draws += 1
        return scramble(self.run.shared_key + self._salt + self.draws * _GOLDEN)

    def generator(self, device: torch.device) -> torch.Generator:
        """A fresh random stream, shared by the members."""
        return torch.Generator(device).manual_seed(self._next_seed())

    def rng(self) -> np.random.Generator:
        """Likewise for NumPy, which draws a few numbers sooner."""
        return np.random.default_rng(self._next_seed())

    def before_forward(self, module: nn.Module, function: Callable[..., Any]) -> None:
        """Call `function(module, args, kwargs)` before each forward pass, until the run ends."""
        self.run.on_detach(module.register_forward_pre_hook(Hook(function), with_kwargs=True).remove)
        self.run.hooked = self.hooked = True

    def after_forward(self, module: nn.Module, function: Callable[..., Any]) -> None:
        """Call `function(module, args, kwargs, output)` after each forward pass, even a failed one."""
        handle = module.register_forward_hook(Hook(function), with_kwargs=True, always_call=True)
        self.run.on_detach(handle.remove)
        self.run.hooked = self.hooked = True


def along_members(value: Any, like: Tensor) -> Any:
    """Shape a `Site.value` so that it multiplies `like`, whose first axis is any members'."""
    if not isinstance(value, np.ndarray):
        return value
    return torch.as_tensor(value, dtype=like.dtype, device=like.device).view(-1, *[1] * (like.ndim - 1))


def copy_members(target: Tensor, source: Tensor, members: np.ndarray) -> None:
    """Copy the members that the boolean mask picks, between tensors with a leading member axis."""
    if target.is_cpu and source.is_cpu and target.dtype is source.dtype is torch.float32:
        # NumPy, because PyTorch's threads would go on spinning on the cores that our kernels need next.
        for member in np.flatnonzero(members):
            target.numpy()[member] = source.numpy()[member]
    elif members.all():
        target.copy_(source)
    elif members.any():
        chosen = torch.from_numpy(members)
        target[chosen] = source[chosen].to(target)
