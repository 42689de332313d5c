"""From ranges of strengths to settings that cover them evenly."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from leanfit.regularizers.recipe import Recipe
from leanfit.regularizers.strengths import Range


def spread_points(count: int, dimensions: int, first: int = 0) -> np.ndarray:
    """Evenly spread points in the unit cube: its centre, then a Sobol sequence under a fixed scramble."""
    sobol = (
        torch.quasirandom.SobolEngine(max(dimensions, 1), scramble=True, seed=0).draw(first + count).double().numpy()
    )
    return np.vstack([np.full(dimensions, 0.5), sobol[:, :dimensions]])[first : first + count]


def with_choices(recipe: Recipe, choose: Callable[[str, Range], float]) -> Recipe:
    """The recipe with each range replaced by `choose(name, range)`."""

    def chosen(name: str, strength: Any) -> Any:
        if isinstance(strength, Mapping):
            inner = {key: chosen(f"{name}[{key}]", own) for key, own in strength.items()}
            return strength if all(inner[key] is own for key, own in strength.items()) else inner
        return choose(name, strength) if isinstance(strength, Range) else strength

    parts = []
    for name, part in recipe.named_parts().items():
        values = {field: chosen(f"{name}.{field}", getattr(part, field)) for field in part.rules()}
        changed = {field: value for field, value in values.items() if value is not getattr(part, field)}
        parts.append(replace(part, **changed) if changed else part)
    return Recipe(*parts)
