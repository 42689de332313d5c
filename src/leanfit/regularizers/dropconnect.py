"""`DropConnect`: drop edges in place of units."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from leanfit.errors import SettingError
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.dropout import DropsOwnInput
from leanfit.regularizers.layers import attention_projections, owners
from leanfit.regularizers.masks import MaskSource
from leanfit.regularizers.site import Site
from leanfit.regularizers.strengths import Strength, strength_field


class _MaskedWeight:
    """Stands a masked copy in for a parameter during one call, so the parameter and its name never change."""

    def __init__(self, layer: nn.Module, leaf: str, source: MaskSource) -> None:
        self._layer, self._leaf, self._source = layer, leaf, source
        self._weight: Tensor | None = None

    def put_in(self, *_: Any) -> None:
        if self._layer.training and (rates := self._source.rates()).any():
            parameters: dict[str, Any] = self._layer._parameters
            self._weight = weight = parameters[self._leaf]
            parameters[self._leaf] = weight * self._source.mask(weight.shape, weight, rates)

    def take_out(self, *_: Any) -> None:
        if self._weight is not None:
            parameters: dict[str, Any] = self._layer._parameters
            parameters[self._leaf], self._weight = self._weight, None
            if isinstance(self._layer, nn.RNNBase):  # It keeps its own list of its weights.
                self._layer._init_flat_weights()


@dataclass(frozen=True, repr=False)
class DropConnect(Regularizer):
    """In training, zero each weight with probability `rate` and divide the rest by 1 − rate.

    One mask serves a whole batch, and every time step of a recurrent layer.
    """

    rate: Strength = strength_field(0.5, below=1.0, per_layer=True)

    def stackable(self) -> bool:
        return True

    def start(self, site: Site) -> None:
        model = site.run.model
        site.choose_weights(self.rate)
        projections = attention_projections(model)
        for name, weight in site.parameters.items():
            for path, layer, leaf in owners(model, weight):
                if isinstance(layer, DropsOwnInput):
                    raise SettingError(f"DropConnect cannot reach {name}, which a fused kernel reads.")
                never_called = layer in projections or isinstance(layer, nn.ParameterList | nn.ParameterDict)
                caller = model.get_submodule(path.rpartition(".")[0]) if never_called else layer
                source = MaskSource(site, f"{path}.{leaf}".lstrip("."), site.strengths[name])
                masked = _MaskedWeight(layer, leaf, source)
                site.before_forward(caller, masked.put_in)
                site.after_forward(caller, masked.take_out)
