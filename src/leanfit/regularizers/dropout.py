"""`Dropout`, put into a model without editing it."""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from leanfit.errors import SettingError
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.layers import CONVOLUTIONS, attention_projections, owners
from leanfit.regularizers.masks import MaskSource
from leanfit.regularizers.run import Run
from leanfit.regularizers.selection import by_layer, select_layers
from leanfit.regularizers.site import Hook, Site
from leanfit.regularizers.strengths import Strength, strength_field


class DropsOwnInput(nn.Module):
    """A layer that asks `input_masks` for its masks, so that a fused kernel can apply them."""

    outputs_last = True  # Its weight is (members, inputs, outputs).
    is_first: bool
    input_masks: MaskSource | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "input_masks": None}


_CHANNEL_DROPOUTS = {nn.Dropout1d: 1, nn.Dropout2d: 2, nn.Dropout3d: 3}
_DROPOUTS = (nn.Dropout, *_CHANNEL_DROPOUTS)
_FOLDABLE = (nn.Linear, *CONVOLUTIONS)
_LAYERS = (*_FOLDABLE, nn.RNNBase, nn.MultiheadAttention, DropsOwnInput)
_WHAT = "linear, convolutional, recurrent, attention or dropout layer"


@dataclass(frozen=True, repr=False)
class Dropout(Regularizer):
    """Drop units afresh for each example. Rates are drop probabilities, as in PyTorch.

    A dropout module that the model already has takes the rate, and the layer after it gets no second mask.
    At a rate of 0 such a module keeps its own.

    Args:
        hidden: The rate on the input of every layer but the first.
        inputs: The rate on the input of the first layer to run.
        inverted: True divides by the keep probability in training. False multiplies by it at test time, and
            folds that factor into the weights when the run ends.
        channels: Drop whole channels before convolutions, but for the first.
    """

    hidden: Strength = strength_field(0.5, below=1.0, per_layer=True)
    inputs: Strength = strength_field(0.0, below=1.0)
    _: KW_ONLY
    inverted: bool = True
    channels: bool = False

    def replayable(self) -> bool:
        rates = [self.inputs, *(self.hidden.values() if isinstance(self.hidden, Mapping) else [self.hidden])]
        return self.inverted and not any(map(callable, rates))

    def stackable(self) -> bool:
        return self.inverted

    def start(self, site: Site) -> None:
        def select(on: Any) -> dict[str, nn.Module]:
            return select_layers(site.run.model, on, (*_LAYERS, *_DROPOUTS), _WHAT)

        everything, chosen = select(None), select(self.on)
        rates = by_layer(self.hidden, chosen, select)
        never_called = attention_projections(site.run.model)
        hooks = _Hooks(site, self)
        site.state["fold"] = torch.ones(site.run.size, len(everything), dtype=torch.float64)
        for position, (name, layer) in enumerate(everything.items()):
            if layer in never_called:
                continue
            source = MaskSource(site, name, rates.get(name, 0.0), self.inverted) if name in chosen else None
            if source is not None:
                source.own_rate = layer.p if isinstance(layer, _DROPOUTS) else 0.0
                site.layers[name], site.sources[layer] = layer, source
            if isinstance(layer, DropsOwnInput):
                if source is not None:
                    source.rate = self.inputs if layer.is_first else source.rate
                    layer.input_masks = source
                    site.run.on_detach(partial(setattr, layer, "input_masks", None))
            elif isinstance(layer, _DROPOUTS):
                hooks.take_over(layer, source)
            else:
                if source is not None and not self.inverted and not _can_fold(site.run.model, layer):
                    raise SettingError(f"Dropout(inverted=False) cannot fold its factor into {name!r}. Use on=.")
                site.before_forward(layer, partial(hooks.before_layer, source, position))
        if site.run.hooked:
            site.before_forward(site.run.model, hooks.before_model)
        if not self.inverted:  # Last of all, after the best or averaged weights are in place.
            site.run.on_detach(partial(_fold, site, list(everything.values())))


def input_masks(run: Run, steps: Sequence[nn.Module]) -> list[MaskSource | None] | None:
    """For modules that run in this order, the masks on each linear layer's input, for a fused kernel to apply.

    None if that is not all that the model's hooks and dropout modules do.
    """
    kinds = ("_forward_pre_hooks", "_forward_hooks", "_backward_hooks", "_backward_pre_hooks")
    hooks = [hook for module in run.model.modules() for kind in kinds for hook in getattr(module, kind).values()]
    sites = [site for site in run.sites if site.hooked]
    part = sites[0].part if sites else Dropout()
    plain = type(part) is Dropout and part.inverted and not isinstance(part.hidden, Mapping)
    if len(sites) > 1 or not plain or not all(isinstance(hook, Hook) for hook in hooks):
        return None
    sources, masks, waiting = sites[0].sources if sites else {}, [], None  # type: ignore[var-annotated]
    for step in steps:
        source = sources.get(step)
        if source is not None and not masks:
            source = MaskSource(source.site, source.name, part.inputs, own_rate=source.own_rate)  # type: ignore[attr-defined]
        if isinstance(step, nn.Dropout):
            if waiting is not None or source is None or source.own_rate == 1:
                return None
            waiting = source
        elif isinstance(step, nn.Linear):
            masks.append(waiting or source)
            waiting = None
    return None if waiting else masks


def _can_fold(model: nn.Module, layer: Any) -> bool:
    """A factor folded into a tied weight would change the other layer too."""
    return isinstance(layer, _FOLDABLE) and len(list(owners(model, layer.weight))) == 1


def _fold(site: Site, layers: list[Any]) -> None:
    for layer, keep in zip(layers, site.state["fold"][0].tolist(), strict=True):
        if keep != 1:
            layer.weight.detach().mul_(keep)


class _Hooks:
    """Follows each forward pass, to know which layer is first and which input has been dropped already."""

    def __init__(self, site: Site, part: Dropout) -> None:
        self._site, self._part = site, part
        self._first: nn.Module | None = None
        self._on_inputs: set[nn.Module] = set()
        self._just_dropped = False
        self._follows_dropout: dict[nn.Module, bool] = {}
        self._last_input: Any = None

    def before_model(self, *_: Any) -> None:
        self._just_dropped, self._last_input = False, None

    def _rate(self, module: nn.Module, source: MaskSource) -> Any:
        named = isinstance(self._part.hidden, Mapping) and source.rate != 0
        return self._part.inputs if module in self._on_inputs and not named else source.rate

    def before_layer(self, source: MaskSource | None, position: int, layer: Any, args: Any, kwargs: Any) -> Any:
        if self._first is None:
            self._first = layer
            self._on_inputs.add(layer)
        keys = [key for key in ("input", "query", "key", "value") if key in kwargs]
        count = min(len(args), 3 if isinstance(layer, nn.MultiheadAttention) else 1)
        inputs = [*args[:count], *(kwargs[key] for key in keys)]
        first = inputs[0].data if isinstance(inputs[0], PackedSequence) else inputs[0]
        if layer not in self._follows_dropout:
            # Layers that read one tensor, such as query, key and value, follow the same dropout module.
            shares_input = self._last_input is not None and self._last_input() is first
            self._follows_dropout[layer] = self._just_dropped or shares_input
        self._just_dropped = False
        if self._follows_dropout[layer]:
            self._last_input = weakref.ref(first)
            return None
        if source is None or (not layer.training and self._part.inverted):
            return None
        rates = self._site.per_member(self._rate(layer, source))
        if not rates.any():
            return None
        if not self._part.inverted:
            self._site.state["fold"][0, position] = 1 - rates[0]
        by_channel = self._part.channels and isinstance(layer, CONVOLUTIONS) and layer is not self._first
        spatial = len(layer.kernel_size) if by_channel else 0
        dropped: dict[int, Any] = {}
        for x in inputs:
            if id(x) not in dropped:
                dropped[id(x)] = _drop(x, source, rates, spatial) if layer.training else x * (1 - rates[0])
        new = [dropped[id(x)] for x in inputs]
        return (*new[:count], *args[count:]), kwargs | dict(zip(keys, new[count:], strict=True))

    def take_over(self, module: Any, source: MaskSource | None) -> None:
        """Mask in the module's place, so that masks come from the run's stream and can differ by member."""
        own_rate, silenced = module.p, False
        self._site.run.on_detach(partial(setattr, module, "p", own_rate))
        spatial = _CHANNEL_DROPOUTS.get(type(module), 0)
        if source is not None:
            source.inverted = True  # The module has no weight to fold a factor into.
            if self._site.per_member(source.rate).all():
                module.p = float(self._site.per_member(source.rate)[0])

        def before(_: nn.Module, args: Any, kwargs: Any) -> Any:
            nonlocal silenced
            if self._first is None:
                self._on_inputs.add(module)
            if source is None:
                self._just_dropped = self._just_dropped or own_rate > 0
                return None
            rates = source.rates(self._rate(module, source))
            module.p, self._just_dropped = float(rates[0]), True
            if not (module.training and args and 0 < rates.max() < 1):
                return None
            module.training, silenced = False, True
            return (_drop(args[0], source, rates, spatial),), kwargs

        def after(*_: Any) -> None:
            nonlocal silenced
            module.training, silenced = module.training or silenced, False

        self._site.before_forward(module, before)
        self._site.after_forward(module, after)


def _drop(x: Tensor | PackedSequence, source: MaskSource, rates: np.ndarray, spatial_axes: int) -> Any:
    if isinstance(x, PackedSequence):
        return x._replace(data=_drop(x.data, source, rates, 0))
    return x * source.mask((*x.shape[: x.ndim - spatial_axes], *[1] * spatial_axes), x, rates)
