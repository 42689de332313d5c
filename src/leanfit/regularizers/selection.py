"""Which layers and parameters a part's `on=` means."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeAlias, TypeVar

from torch import nn

from leanfit.errors import SettingError, did_you_mean

Selector: TypeAlias = str | type | nn.Module | nn.Parameter | Sequence["Selector"] | None
_NORMS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)
_Found = TypeVar("_Found")


def unwrap(model: nn.Module) -> nn.Module:
    """The user's module inside `torch.compile` and data-parallel wrappers, whose prefixes spoil names."""
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return unwrap(model.module)
    return unwrap(model._orig_mod) if isinstance(getattr(model, "_orig_mod", None), nn.Module) else model  # type: ignore[arg-type]


def _matches(selector: Any, name: str, thing: Any) -> bool:
    if isinstance(selector, str):
        return fnmatchcase(name, selector)
    return isinstance(thing, selector) if isinstance(selector, type) else selector is thing


def _modules_under(model: nn.Module, selector: Any) -> Iterator[tuple[str, nn.Module, bool]]:
    """Every module, and whether it or a module around it matches."""
    inside: dict[str, bool] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        around = bool(name) and inside[name.rpartition(".")[0]]
        inside[name] = around or selector is None or _matches(selector, name, module)
        yield name, module, inside[name]


def _each(model: nn.Module, on: Selector, what: str, find: Callable[[Any], dict[str, _Found]]) -> dict[str, _Found]:
    found: dict[int, tuple[str, _Found]] = {}
    for selector in (on or [()]) if isinstance(on, list | tuple) else [on]:
        matched = find(selector)
        if not matched:
            names = [name for name, _ in (*model.named_modules(), *model.named_parameters()) if name]
            hint = did_you_mean(selector, set(names) - {selector}) if isinstance(selector, str) else ""
            where = "The model has" if selector is None else f"on={selector!r} matches"
            raise SettingError(f"{where} no {what}.{hint}")
        for name, thing in matched.items():
            found.setdefault(id(thing), (name, thing))  # A tied parameter or a reused layer counts once.
    return dict(found.values())


def select_layers(model: nn.Module, on: Selector, kinds: tuple[type, ...], what: str) -> dict[str, nn.Module]:
    def find(selector: Any) -> dict[str, nn.Module]:
        under = _modules_under(model, selector)
        return {name: module for name, module, inside in under if inside and isinstance(module, kinds)}

    return _each(model, on, what, find)


def select_blocks(model: nn.Module, on: Selector) -> dict[str, nn.Module]:
    """The outermost modules that match, in the model's order. A list of modules stands for its entries."""

    def find(selector: Any) -> dict[str, nn.Module]:
        found: dict[str, nn.Module] = {}
        for name, module, inside in _modules_under(model, selector):
            nested = any(not outer or name.startswith(f"{outer}.") for outer in found)
            if inside and not nested and not isinstance(module, nn.ModuleList | nn.ModuleDict):
                found[name] = module
        return found

    chosen = _each(model, on, "module", find)
    return {name: module for name, module in model.named_modules() if name in chosen}


def select_parameters(
    model: nn.Module, on: Selector, *, stacked: bool, weights_only: bool, frozen: bool = False
) -> dict[str, nn.Parameter]:
    """Trainable parameters, and with `frozen` the others too.

    With `weights_only`, biases and gains count only for a selector that matches no weight.
    """

    def find(selector: Any) -> dict[str, nn.Parameter]:
        matched, weights = {}, {}
        for path, module, inside in _modules_under(model, selector):
            for leaf, parameter in module.named_parameters(recurse=False):
                name = f"{path}.{leaf}" if path else leaf
                if (frozen or parameter.requires_grad) and (inside or _matches(selector, name, parameter)):
                    matched[name] = parameter
                    if parameter.ndim - stacked > 1 and not isinstance(module, _NORMS) and "bias" not in leaf:
                        weights[name] = parameter
        return weights if weights_only and (weights or selector is None) else matched

    return _each(model, on, "trainable weight", find)


def by_layer(
    strength: Any, selected: Mapping[str, _Found], select: Callable[[Any], Mapping[str, _Found]]
) -> dict[str, Any]:
    """Each selected thing's strength. In a mapping, later keys win, and what none matches is left out."""
    if not isinstance(strength, Mapping):
        return dict.fromkeys(selected, strength)
    given = {id(thing): value for key, value in strength.items() for thing in select(key).values()}
    return {name: given[id(thing)] for name, thing in selected.items() if id(thing) in given}
