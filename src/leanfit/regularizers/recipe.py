"""`Recipe`: several parts as one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any

from torch import Tensor, nn

from leanfit.errors import SettingError
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.run import Run
from leanfit.regularizers.selection import Selector


@dataclass(frozen=True, init=False, repr=False)
class Recipe(Regularizer):
    """Regularizers to use together. A recipe is a regularizer too, so recipes nest.

    Args:
        parts: Regularizers, or plain functions from a batch to a batch.
        on: The layers for those parts that name none of their own.
    """

    parts: tuple[Regularizer, ...] = ()

    def __init__(self, *parts: Any, on: Selector = None) -> None:
        leaves = [leaf for part in parts for leaf in _as_regularizer(part).leaves()]
        if on is not None:
            leaves = [replace(leaf, on=on) if leaf.on is None else leaf for leaf in leaves]
        object.__setattr__(self, "on", on)
        object.__setattr__(self, "parts", tuple(leaves))

    def __repr__(self) -> str:
        return f"Recipe({', '.join(map(repr, self.parts))})"

    def leaves(self) -> Iterator[Regularizer]:
        return iter(self.parts)

    def stackable(self) -> bool:
        return all(part.stackable() for part in self.parts)

    def named_parts(self) -> dict[str, Regularizer]:
        """Each part under its class's name, numbered where a class comes more than once."""
        kinds = [type(part).__name__ for part in self.parts]
        seen: Counter[str] = Counter()
        named = {}
        for kind, part in zip(kinds, self.parts, strict=True):
            seen[kind] += 1
            named[kind if kinds.count(kind) == 1 else f"{kind} {seen[kind]}"] = part
        return named

    def without(self, *names: str) -> Recipe:
        """This recipe with the named parts turned off."""
        kept = [part.turned_off() if name in names else part for name, part in self.named_parts().items()]
        return Recipe(*[part for part in kept if part is not None])

    def attach(
        self,
        model: nn.Module,
        optimizer: Any,
        steps: int | None = None,
        *,
        seed: int | None = None,
        member_seeds: Sequence[int] | None = None,
    ) -> Run:
        """A run of this recipe on `model`, to use in a `with` block.

        Args:
            model: Any module, also one wrapped by `torch.compile` or `DistributedDataParallel`.
            optimizer: Any `torch.optim` optimiser over the model's parameters. None if nothing is trained.
            steps: How many optimiser steps training will take. Only schedules need it.
            seed: Fixes masks and augmentation. By default they follow `torch.manual_seed`.
            member_seeds: For a model whose parameters have a leading member axis, one seed per member.
        """
        return Run(self.named_parts(), model, optimizer, steps, seed, member_seeds)


def _as_regularizer(part: Any) -> Regularizer:
    from leanfit.regularizers.augment import Augment

    if isinstance(part, Regularizer):
        return part
    if callable(part) and not isinstance(part, type):
        return Augment(part)
    raise SettingError(f"A recipe holds regularizers, such as L2(1e-4), or functions of a batch; got {part!r}.")


def _same(a: Any, b: Any) -> bool:
    return a is b or (not isinstance(a, Tensor | dict) and not isinstance(b, Tensor | dict) and a == b)


def stack_recipes(recipes: Sequence[Recipe]) -> Recipe | None:
    """One recipe with a strength per member, or None where the recipes differ in more than that."""
    if len({tuple(map(type, recipe.parts)) for recipe in recipes}) > 1:
        return None
    stacked = []
    for versions in zip(*(recipe.parts for recipe in recipes), strict=True):
        rules, changes = versions[0].rules(), {}
        for spec in fields(versions[0]):
            values = [getattr(version, spec.name) for version in versions]
            numbers = all(isinstance(value, Real) for value in values)
            if all(_same(value, values[0]) for value in values):
                continue
            if not (numbers and spec.name in rules and rules[spec.name].per_member):
                return None
            changes[spec.name] = tuple(values)
        stacked.append(replace(versions[0], **changes))
    return Recipe(*stacked)
