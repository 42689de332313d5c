"""scikit-learn estimators as bytes, through skops and a fixed list of types, and never through pickle."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from leanfit.errors import import_extra

# skops trusts scikit-learn's estimators by itself, but not these parts of them.
_TRUSTED = [
    "sklearn.tree._tree.Tree",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.ensemble._hist_gradient_boosting.binning._BinMapper",
]


def _check_nodes(
    left: np.ndarray, right: np.ndarray, feature: np.ndarray, is_leaf: np.ndarray, n_features: int
) -> None:
    """Compiled code follows these indices unchecked. Children must come after their parent, so that it ends."""
    own = np.flatnonzero(~is_leaf)
    inside = all(((children[own] > own) & (children[own] < len(left))).all() for children in (left, right))
    if not (len(left) and inside and ((feature[own] >= 0) & (feature[own] < n_features)).all()):
        raise ValueError("a tree's indices are out of range")


def _check_trees(value: Any, n_features: int, seen: set[int]) -> None:
    kind = type(value).__name__
    if id(value) in seen:
        return
    seen.add(id(value))
    if kind == "Tree":
        _check_nodes(value.children_left, value.children_right, value.feature, value.children_left == -1, n_features)
    elif kind == "TreePredictor":
        nodes = value.nodes
        _check_nodes(nodes["left"], nodes["right"], nodes["feature_idx"], nodes["is_leaf"] > 0, n_features)
        if nodes["is_categorical"].any():
            raise ValueError("boosted trees with categorical splits cannot be stored")
    elif isinstance(value, list | tuple | dict) or (isinstance(value, np.ndarray) and value.dtype == object):
        for inner in value.values() if isinstance(value, dict) else value:
            _check_trees(inner, n_features, seen)
    elif type(value).__module__.startswith("sklearn.") and hasattr(value, "__dict__"):
        for inner in vars(value).values():
            _check_trees(inner, vars(value).get("n_features_in_", n_features), seen)


@dataclass(frozen=True)
class Foreign:
    """Fitted models that are not leanfit's own."""

    objects: list[Any]

    def to_bytes(self) -> bytes:
        skops = import_extra("skops.io", "bags")
        for model in self.objects:
            if not type(model).__module__.startswith("sklearn."):
                raise TypeError(f"a {type(model).__name__} can only be stored by pickling the bag, or by distilling it")
        data = skops.dumps(self.objects)
        if unknown := set(skops.get_untrusted_types(data=data)) - set(_TRUSTED):
            raise TypeError(f"{', '.join(sorted(unknown))} can only be stored by pickling the bag, or by distilling it")
        return bytes(data)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        skops = import_extra("skops.io", "bags")
        try:
            objects = skops.loads(data, trusted=_TRUSTED)
        except Exception as error:  # Its zip, JSON and NumPy readers each have errors of their own.
            raise ValueError(f"its scikit-learn members cannot be read ({error})") from error
        _check_trees(objects, 0, set())
        return cls(list(objects))
