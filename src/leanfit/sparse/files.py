"""Any model's weights in one safetensors file, with the zeros left out."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from leanfit.errors import ModelFileError
from leanfit.regularizers.topk import KeepLargest, own_hooks
from leanfit.sparse.rewriting import plain_copy
from leanfit.storage.atomic import replacing
from leanfit.storage.compact import gaps_of, is_worth_compacting, positions_of

_KEY, _VERSION = "leanfit sparse weights", 1
_Model = TypeVar("_Model", bound=nn.Module)
_SIZES: dict[type, tuple[str, ...]] = {
    nn.Linear: ("out_features", "in_features"),
    nn.modules.conv._ConvNd: ("out_channels", "in_channels"),
    nn.modules.batchnorm._NormBase: ("num_features",),
    nn.PReLU: ("num_parameters",),
}


@dataclass(frozen=True)
class Packed:
    """A sparse tensor is `NAME` (its values) and `NAME:gaps`, and has its shape in `shapes`."""

    tensors: dict[str, Tensor]
    shapes: dict[str, list[int]]
    aliases: dict[str, str]
    top_k: dict[str, float]

    def bytes_of(self, name: str) -> int:
        return sum(self.tensors[own].nbytes for own in (name, f"{name}:gaps") if own in self.tensors)

    def unpacked(self) -> dict[str, Tensor]:
        state = {name: tensor for name, tensor in self.tensors.items() if not name.endswith(":gaps")}
        for name, shape in self.shapes.items():
            positions = positions_of(self.tensors[f"{name}:gaps"].numpy(), len(state[name]), shape)
            whole = state[name].new_zeros(shape)
            whole.view(-1)[torch.from_numpy(positions)] = state[name]
            state[name] = whole
        return state | {alias: state[name] for alias, name in self.aliases.items()}


def pack_state(model: nn.Module) -> Packed:
    packed, first_name = Packed({}, {}, {}, {}), {}  # type: ignore[var-annotated]
    for name, tensor in model.state_dict(keep_vars=True).items():
        if not isinstance(tensor, Tensor):
            raise ModelFileError(f"{name} is not a tensor, so it cannot be stored without pickle.")
        if first_name.setdefault(id(tensor), name) != name:
            packed.aliases[name] = first_name[id(tensor)]
            continue
        values = tensor.detach().cpu().contiguous()
        kept = values.flatten() != 0
        if values.is_floating_point() and is_worth_compacting(int(kept.sum()), len(kept)):
            packed.shapes[name] = list(values.shape)
            packed.tensors.update(
                {name: values.flatten()[kept], f"{name}:gaps": torch.from_numpy(gaps_of(kept.numpy()))}
            )
        else:
            packed.tensors[name] = values.clone()
    for name, layer in model.named_modules():  # TopK's selection is part of what the model computes.
        for hook in own_hooks(layer).values():
            packed.top_k[name] = hook.keep
    return packed


def save_sparse(model: nn.Module, path: str | Path) -> None:
    """Write the weights of a model, pruned in any way or sped up, to one file. It is replaced in one step."""
    packed = getattr(model, "packed", None)
    packed = packed if isinstance(packed, Packed) else pack_state(plain_copy(model))
    about = json.dumps({"version": _VERSION, "shapes": packed.shapes, "aliases": packed.aliases, "top_k": packed.top_k})
    with replacing(Path(path)) as draft:
        draft.write_bytes(safetensors.torch.save(packed.tensors, {_KEY: about}))


def _read(path: Path) -> tuple[dict[str, Tensor], Packed]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            about, tensors = (file.metadata() or {}).get(_KEY), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if about is None:
            raise ValueError("save_sparse did not write it")
        described = json.loads(about)
        if described["version"] != _VERSION:
            raise ValueError(f"it has format version {described['version']!r}, and this leanfit reads {_VERSION}")
        top_k = {name: float(keep) for name, keep in described["top_k"].items()}
        packed = Packed(tensors, described["shapes"], described["aliases"], top_k)
        return packed.unpacked(), packed
    except (
        OSError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RuntimeError,
        safetensors.SafetensorError,
    ) as error:
        raise ModelFileError(f"Cannot load {path}: {error}.") from error


def _can_resize(module: nn.Module, own: Tensor, saved: Tensor) -> bool:
    narrower = saved.ndim == own.ndim and all(1 <= a <= b for a, b in zip(saved.shape, own.shape, strict=True))
    return isinstance(module, tuple(_SIZES)) and narrower and saved.shape[2:] == own.shape[2:]


def _record_sizes(module: Any, weight: Tensor) -> None:
    names = next(names for kind, names in _SIZES.items() if isinstance(module, kind))
    if getattr(module, "groups", 1) > 1 and weight.shape[1] == 1:  # A depthwise convolution.
        module.groups = len(weight) * module.in_channels // module.out_channels
    sizes = (len(weight), weight.shape[1] * getattr(module, "groups", 1)) if len(names) == 2 else weight.shape
    for name, size in zip(names[::-1] if getattr(module, "transposed", False) else names, sizes, strict=True):
        setattr(module, name, size)


def load_sparse(model: _Model, path: str | Path) -> _Model:
    """Load a file from `save_sparse` into `model`, and return it. Layers are narrowed to fit a shrunk model's."""
    (state, packed) = _read(Path(path))
    own = model.state_dict(keep_vars=True)
    layers = dict(model.named_modules())
    for name in state.keys() - own.keys():  # `shrink` gives a bias to a layer that takes over a constant.
        layer = layers.get(name.rpartition(".")[0])
        if name.rpartition(".")[2] == "bias" and isinstance(layer, nn.Linear | nn.modules.conv._ConvNd):
            own[name] = nn.Parameter(layer.weight.new_zeros(state[name].shape))
    if own.keys() != state.keys() or packed.top_k.keys() - layers.keys():
        missing, extra = sorted(own.keys() - state.keys())[:5], sorted(state.keys() - own.keys())[:5]
        raise ModelFileError(f"{path} is from another model. It lacks {missing}, and has {extra} besides.")
    places = {name: (model.get_submodule(name.rpartition(".")[0]), name.rpartition(".")[2]) for name in state}
    resized = [name for name in state if state[name].shape != own[name].shape]
    for name in resized:
        if not _can_resize(places[name][0], own[name], state[name]):
            raise ModelFileError(
                f"{name} has shape {tuple(state[name].shape)} in {path}, and {tuple(own[name].shape)} in the model."
            )
    for name in resized:
        own[name].grad, own[name].data = None, own[name].new_empty(state[name].shape)
        if places[name][1] in ("weight", "running_mean"):
            _record_sizes(places[name][0], state[name])
    for name in state:
        setattr(*places[name], own[packed.aliases.get(name, name)])
    for name, keep in packed.top_k.items():
        if not own_hooks(layers[name]):
            layers[name].register_forward_pre_hook(KeepLargest(keep), prepend=True)
    model.load_state_dict(state)
    return model
