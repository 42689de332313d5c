"""Trees of dataclasses, lists and arrays as JSON and tensors. Only the types that the caller lists are ever built."""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np
import torch

from leanfit.storage.compact import gaps_of, is_worth_compacting, positions_of
from leanfit.storage.estimators import Foreign

_hints = cache(get_type_hints)
_Builders = Mapping[str, Callable[..., Any]]


def pack(value: Any, tensors: dict[str, np.ndarray], types: _Builders) -> Any:
    """`value` as plain JSON data, with its arrays of numbers moved to `tensors`. Anything else is a TypeError."""

    def inner(part: Any) -> Any:
        return pack(part, tensors, types)

    if type(value) is str:  # A wide model is mostly names.
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [inner(part) for part in value]
    if isinstance(value, tuple):
        return {"tuple": inner(list(value))}
    if isinstance(value, Mapping):
        return {"mapping": [[inner(key), inner(part)] for key, part in value.items()]}
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "fiub":
            return {
                "labels": inner((value.astype(str) if value.dtype.kind in "mMS" else value).tolist()),
                "dtype": value.dtype.str,
            }
        name, kept = str(len(tensors)), value.ravel() != 0
        if value.dtype == np.float32 and is_worth_compacting(int(kept.sum()), value.size):
            tensors.update({name: value.ravel()[kept], f"{name}:gaps": gaps_of(kept)})
            return {"sparse": name, "shape": list(value.shape)}
        tensors[name] = np.require(value, requirements="C")
        return {"tensor": name}
    if isinstance(value, Foreign):
        return {"skops": inner(np.frombuffer(value.to_bytes(), np.uint8))}
    kind = type(value).__name__
    if kind in types and isinstance(value, torch.nn.Module):
        return {
            "module": kind,
            "tensors": {name: inner(tensor.cpu().numpy()) for name, tensor in value.state_dict().items()},
        }
    if kind in types and is_dataclass(value):
        return {"type": kind, "fields": {spec.name: inner(getattr(value, spec.name)) for spec in fields(value)}}
    raise TypeError(f"a {kind} cannot be stored")


def _fits(value: Any, hint: Any) -> bool:
    """Whether a value is what a field's annotation says."""
    if type(value) is hint:
        return True
    kind, inner = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return any(_fits(value, own) for own in inner)
    if kind is Literal:
        return isinstance(value, str) and value in inner
    if kind is Any:
        return True
    accepted: Any = int | float if kind is float else kind
    if not isinstance(value, accepted):
        return False
    if kind is tuple and ... not in inner:
        return len(value) == len(inner) and all(map(_fits, value, inner))
    if kind is dict:
        return all(_fits(key, inner[0]) and _fits(own, inner[1]) for key, own in value.items())
    return kind not in (list, tuple) or all(_fits(own, inner[0]) for own in value)


def unpack(data: Any, tensors: Mapping[str, np.ndarray], types: _Builders) -> Any:
    def inner(part: Any) -> Any:
        return unpack(part, tensors, types)

    if not isinstance(data, list | dict):
        return data
    match data:
        case list():
            return [inner(part) for part in data]
        case {"type": kind, "fields": dict(named)}:
            values, hints = {name: inner(part) for name, part in named.items()}, _hints(types[kind])
            if wrong := [name for name, value in values.items() if not _fits(value, hints[name])]:
                raise ValueError(f"a {kind}'s {wrong[0]} is of the wrong type")
            return types[kind](**values)
        case {"tensor": name}:
            return tensors[name]
        case {"sparse": name, "shape": list(shape)}:
            positions = positions_of(tensors[f"{name}:gaps"], len(tensors[name]), shape)
            whole = np.zeros(shape, np.float32)
            whole.ravel()[positions] = tensors[name]
            return whole
        case {"skops": stored}:
            return Foreign.from_bytes(inner(stored).tobytes())
        case {"float": text}:
            return float(text)
        case {"tuple": parts}:
            return tuple(inner(parts))
        case {"mapping": pairs}:
            return {inner(key): inner(part) for key, part in pairs}
        case {"labels": labels, "dtype": dtype}:
            kind = np.dtype(dtype)
            # The text's own length sets the width, not a number in the file.
            return np.array(inner(labels), kind.kind if kind.kind in "US" else kind if kind.kind in "mM" else object)
        case {"module": kind, "tensors": dict(named)}:
            return types[kind]({name: torch.from_numpy(inner(part)) for name, part in named.items()})
    raise ValueError(f"unknown entry with the keys {list(data)[:5]}")
