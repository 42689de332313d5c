"""Parameter sharing: `tie` makes two modules' parameters one, and `SoftShare` keeps them near."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from leanfit.errors import SettingError, did_you_mean
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.layers import CONVOLUTIONS
from leanfit.regularizers.selection import Selector, select_parameters
from leanfit.regularizers.site import Site, along_members
from leanfit.regularizers.strengths import Strength, strength_field


class TransposedLinear(nn.Linear):
    """What `tie` turns a linear layer into. A stored transposed view would not survive copying or moving."""

    tied_weight: nn.Parameter

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return self.tied_weight.mT


def _common_names(first: nn.Module, second: nn.Module, on: Selector) -> list[str]:
    ours, theirs = (dict(module.named_parameters(remove_duplicate=False)) for module in (first, second))
    chosen = ours if on is None else select_parameters(first, on, stacked=False, weights_only=False, frozen=True)
    names = [name for name in chosen if name in theirs]
    if not names:
        raise SettingError(f"The modules have no parameter name in common: {list(chosen)} and {list(theirs)}.")
    for name in names:
        if ours[name].shape != theirs[name].shape:
            raise SettingError(
                f"{name} has shape {tuple(ours[name].shape)} in one module and {tuple(theirs[name].shape)} "
                "in the other. Leave it out with on=."
            )
    return names


def _load_in_place(module: nn.Module, _state: Any, _prefix: str, metadata: dict[str, Any], *_: Any) -> None:
    # `load_state_dict(assign=True)` would give each module a parameter of its own.
    if not any(parameter.is_meta for parameter in module.parameters(recurse=False)):
        metadata["assign_to_params_buffers"] = False


def tie(source: nn.Module, target: nn.Module, *, transposed: bool = False, on: Selector = None) -> None:
    """Make `target` use `source`'s parameters. Call it before making the optimiser.

    Args:
        transposed: Tie only the weight, as a decoder does to its encoder: a linear `target` uses its
            transpose, and a transposed convolution uses a convolution's as it is.
        on: Limits the tie to some of `source`'s layers or parameters. By default, all that both have.
    """
    if transposed and not isinstance(target, CONVOLUTIONS):
        weight = source._parameters.get("weight")
        if type(target) is not nn.Linear or weight is None or weight.shape[::-1] != target.weight.shape:
            raise SettingError(f"The weight of {target} cannot be the transpose of that of {source}.")
        del target.weight
        target.__class__ = TransposedLinear
        target.tied_weight = weight
        holders = [source, target]
    else:
        holders = []
        for name in _common_names(source, target, "weight" if transposed else on):
            path, _, leaf = name.rpartition(".")
            setattr(target.get_submodule(path), leaf, source.get_parameter(name))
            holders += [source.get_submodule(path), target.get_submodule(path)]
    for holder in set(holders):
        holder.register_load_state_dict_pre_hook(_load_in_place)


@dataclass(frozen=True, repr=False)
class SoftShare(Regularizer):
    """Ω = ½‖a − b‖² over the parameters that two modules have in common, added by `run.penalty()`.

    Args:
        strength: θ.
        first: A module's name in the attached model, or any module. `on=` picks layers within it.
        second: The same for the other module.
    """

    strength: Strength = strength_field()
    # mypy takes `strength_field()` for a default.
    first: str | nn.Module  # type: ignore[misc]
    second: str | nn.Module  # type: ignore[misc]

    def stackable(self) -> bool:
        return isinstance(self.first, str) and isinstance(self.second, str)

    def start(self, site: Site) -> None:
        known = dict(site.run.model.named_modules(remove_duplicate=False))
        modules = []
        for given in (self.first, self.second):
            if isinstance(given, str) and given not in known:
                raise SettingError(f"The model has no module {given!r}.{did_you_mean(given, known)}")
            modules.append(known[given] if isinstance(given, str) else given)
        first, second = modules
        for name in _common_names(first, second, self.on):
            for label, given, module in (("first", self.first, first), ("second", self.second, second)):
                shown = given if isinstance(given, str) else label
                site.parameters[f"{shown}.{name}"] = module.get_parameter(name)
        if first is second:
            raise SettingError("SoftShare needs two different modules.")

    def penalty(self, site: Site) -> Tensor:
        tensors = list(site.parameters.values())
        terms = [
            site.with_members(a - b).reshape(len(site.run.alive), -1).square().sum(1)
            for a, b in zip(tensors[::2], tensors[1::2], strict=True)
        ]
        total = sum(terms[1:], terms[0]) / 2
        return along_members(site.value(self.strength), total) * total
