"""`TopK`: sparse activations."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leanfit.errors import SettingError
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.layers import CONVOLUTIONS, attention_projections
from leanfit.regularizers.selection import by_layer, select_layers
from leanfit.regularizers.site import Site
from leanfit.regularizers.strengths import Strength, strength_field


def top_k(x: Tensor, keep: float, axis: int = -1) -> Tensor:
    """Keep the fraction `keep` of the values along `axis` that are largest in size, and at least one."""
    count = max(round(keep * x.shape[axis]), 1)
    if count >= x.shape[axis]:
        return x
    largest = x.detach().abs().topk(count, axis, sorted=False).indices
    return torch.zeros_like(x).scatter(axis, largest, x.gather(axis, largest))


class KeepLargest:
    """A hook on a layer's input. It is part of the model's function, so it works in a copy too."""

    def __init__(self, keep: float) -> None:
        self.keep = keep

    def __call__(self, layer: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
        axis = -1 - len(layer.kernel_size) if isinstance(layer, CONVOLUTIONS) else -1
        return top_k(args[0], self.keep, axis), *args[1:]


def own_hooks(layer: nn.Module) -> dict[int, KeepLargest]:
    return {key: hook for key, hook in layer._forward_pre_hooks.items() if isinstance(hook, KeepLargest)}


def _remove_hooks(site: Site) -> None:
    for layer in site.layers.values():
        for key in own_hooks(layer):
            del layer._forward_pre_hooks[key]


@dataclass(frozen=True, repr=False)
class TopK(Regularizer):
    """Each layer but the first sees only its largest inputs, in training and in evaluation.

    Args:
        keep: The fraction of the units, or at each position of the channels, to keep for each example.
        permanent: The trained model relies on the selection, so by default it stays when the run ends.
    """

    keep: Strength = strength_field(0.1, off=1.0, at_most=1.0, per_member=False, per_layer=True, positive=True)
    _: KW_ONLY
    permanent: bool = True

    def start(self, site: Site) -> None:
        model = site.run.model

        def select(on: Any) -> dict[str, nn.Module]:
            return select_layers(model, on, (nn.Linear, *CONVOLUTIONS), "linear or convolutional layer")

        chosen, spared = select(self.on), attention_projections(model)
        if self.on is None and not isinstance(self.keep, dict):
            spared.append(next(iter(chosen.values())))
        site.strengths.update(by_layer(self.keep, chosen, select))
        site.layers.update({name: chosen[name] for name in site.strengths if chosen[name] not in spared})
        if not site.layers:
            raise SettingError("TopK found no layer after the first. Name one with on=.")
        _remove_hooks(site)
        for name, layer in site.layers.items():
            if site.strengths[name] != 1:
                layer.register_forward_pre_hook(KeepLargest(site.value(site.strengths[name])), prepend=True)
        site.run.hooked = True
        if any(map(callable, site.strengths.values())):
            site.before_forward(model, lambda *_: self._follow_schedule(site))
        if not self.permanent:
            site.run.on_detach(lambda: _remove_hooks(site))

    def _follow_schedule(self, site: Site) -> None:
        for name, layer in site.layers.items():
            for hook in own_hooks(layer).values():
                hook.keep = site.value(site.strengths[name])

    def finish(self, site: Site, members: np.ndarray) -> None:
        self._follow_schedule(site)
