"""`WeightAverage`: validate and keep a moving average of the weights."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leanfit.errors import SettingError
from leanfit.kernels.update import AVERAGE
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.feeding import fed
from leanfit.regularizers.selection import select_parameters
from leanfit.regularizers.site import Site, copy_members
from leanfit.regularizers.strengths import Strength, strength_field
from leanfit.regularizers.update import Edit, Instruction, Stage


class _Average(Edit):
    stage = Stage.AVERAGE

    def __init__(self, weight: Tensor, average: Tensor, share: "_Share") -> None:
        self.weight, self._average, self._share = weight, average.view_as(weight), share

    def apply(self) -> None:
        self._average.lerp_(self.weight.to(self._average.dtype), fed(self._share, self._average))

    def instruction(self) -> Instruction:
        return Instruction(AVERAGE, self._share(), [self._average])


class _Share:
    """The newest weights' share of the average, worked out once a step."""

    def __init__(self, site: Site, part: "WeightAverage") -> None:
        self._site, self._decay, self._step = site, part.decay, -1
        self._first = round(part.begin * (site.run.steps or 0))

    def __call__(self) -> Any:
        if self._step != self._site.run.step:
            self._step = self._site.run.step
            # A plain mean at first, so that the random initial weights do not linger.
            share = np.maximum(1 - self._site.value(self._decay), 1 / max(self._step + 1 - self._first, 1))
            self._share = share if share.ndim else float(share)
        return self._share


@dataclass(frozen=True, repr=False)
class WeightAverage(Regularizer):
    """average ← decay·average + (1 − decay)·w after each step. BatchNorm's statistics are averaged too.

    Args:
        decay: The average spans about 1 / (1 − decay) steps. 1 gives the plain mean of all steps.
        begin: The fraction of training that passes before averaging starts.
        keep_zeros: Make the average zero wherever the weight is zero now. Without it, the average blurs the
            zeros of `L1` and `GroupLasso`.
    """

    decay: Strength = strength_field(0.99, at_most=1.0)
    begin: float = 0.0
    keep_zeros: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.begin < 1:
            raise SettingError(f"WeightAverage's begin must be 0 or more and below 1; got {self.begin!r}.")

    def replayable(self) -> bool:
        return True

    def stackable(self) -> bool:
        return True

    def start(self, site: Site) -> None:
        run = site.run
        if self.begin and run.steps is None:
            raise SettingError("WeightAverage's begin is a fraction of training, so attach needs steps=.")
        site.parameters.update(select_parameters(run.model, self.on, stacked=run.stacked, weights_only=False))
        averaged = {id(weight) for weight in site.parameters.values()}
        for path, norm in run.model.named_modules():
            chosen = self.on is None or id(getattr(norm, "weight", None)) in averaged
            if chosen and getattr(norm, "running_mean", None) is not None:
                site.parameters.update(
                    {f"{path}.{name}": getattr(norm, name) for name in ("running_mean", "running_var")}
                )
        for name, weight in site.parameters.items():
            # In half precision, a hundredth of a step would round away.
            precision = torch.promote_types(weight.dtype, torch.float32)
            site.state[name] = site.with_members(weight.detach()).to(precision, copy=True)

    def edits(self, site: Site) -> Iterable[Edit]:
        share = _Share(site, self)
        return [_Average(weight, site.state[name], share) for name, weight in site.parameters.items()]

    @contextmanager
    def evaluating(self, site: Site) -> Iterator[None]:
        everyone = np.ones(len(site.run.alive), bool)
        weights = [site.with_members(weight.detach()) for weight in site.parameters.values()]
        live = [torch.empty_like(weight) for weight in weights]
        for copy, weight in zip(live, weights, strict=True):
            copy_members(copy, weight, everyone)
        try:
            self.finish(site, everyone)
            yield
        finally:
            for copy, weight in zip(live, weights, strict=True):
                copy_members(weight, copy, everyone)

    def finish(self, site: Site, members: np.ndarray) -> None:
        if site.run.step:
            for name, weight in site.parameters.items():
                live, average = site.with_members(weight.detach()), site.state[name]
                copy_members(live, average * (live != 0) if self.keep_zeros else average, members)
