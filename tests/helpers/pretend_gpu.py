"""A GPU for machines without one. It computes on the CPU, and keeps the rules that code for a GPU must keep.

Tensors on it cannot meet tensors on the host, nor become NumPy arrays. Its graphs replay the recorded operations
with the recorded arguments, so a Python number is frozen in them as it is in CUDA's. It says nothing about speed,
streams or memory.
"""

from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

GPU = torch.device("cuda", 0)
_MAY_MIX = {"copy_", "__getitem__", "_has_compatible_shallow_copy_type", "view_as", "__set__"}


def _tensors(tree):
    return [own for own in pytree.tree_leaves(tree) if isinstance(own, Tensor)]


def _is_there(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _put(tree):
    for tensor in _tensors(tree):
        tensor.untyped_storage().on_gpu = True
    return tree


def _moved(tensor, there):
    if _is_there(tensor) == there:
        return tensor
    return _put(tensor.clone()) if there else tensor.clone()


class _Rules(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        given = _tensors((args, kwargs))
        there = [_is_there(own) for own in given]
        if name == "__get__" and there[0]:
            facts, asked = {"device": GPU, "is_cpu": False, "is_cuda": True}, function.__self__.__name__
            if asked in facts:
                return facts[asked]
        if name in ("numpy", "__array__") and there[0] and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name == "cpu":
            return _moved(args[0], False)
        if name == "to":
            target = kwargs.pop("device", args[1] if len(args) > 1 else None)
            if isinstance(target, Tensor):
                return _moved(args[0].to(target.dtype) if not there[0] else _put(args[0].to(target.dtype)), there[1])
            if isinstance(target, str | torch.device):
                converted = function(args[0], "cpu", *args[2:], **kwargs)
                return _moved(_put(converted) if there[0] else converted, torch.device(target).type == "cuda")
        if kwargs.get("device") is not None:
            wanted = torch.device(kwargs.pop("device")).type
            made = function(*args, **kwargs, device="cpu" if wanted == "cuda" else wanted)
            return _moved(made, True) if wanted == "cuda" else made
        on_host = [own for own, flag in zip(given, there, strict=True) if not flag and own.ndim]
        if name == "__setitem__" and there[0]:
            on_host = [own for own in on_host if own is args[2]]
        if any(there) and on_host and (name not in _MAY_MIX or (name == "__getitem__" and not there[0])):
            raise RuntimeError(f"Expected all tensors to be on the same device in {name}")
        result = function(*args, **kwargs)
        return _put(result) if any(there) and (there[0] or name not in _MAY_MIX) else result


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.overwritten = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        for argument, value in zip(operation._schema.arguments, args, strict=False):
            changes = argument.alias_info is not None and argument.alias_info.is_write
            if changes or argument.name.startswith("running_"):
                self.overwritten += [(own, own.clone()) for own in _tensors(value)]
        result = operation(*args, **kwargs or {})
        self.operations.append((operation, args, kwargs or {}, result))
        return result


class Graphs:
    """Stands in for `replay.CudaGraphs`."""

    def __init__(self, device):
        self.aside = nullcontext

    def capture(self, work):
        with _Recorder() as recorder:
            result = work()
        with torch._C.DisableTorchFunction():
            for tensor, before in reversed(recorder.overwritten):
                tensor.data.copy_(before)
            # A CUDA graph holds memory, and not autograd's history.
            operations = pytree.tree_map_only(Tensor, lambda own: own.data, recorder.operations)

        def replay():
            with torch._C.DisableTorchFunction(), torch.no_grad():
                for operation, args, kwargs, recorded in operations:
                    for place, new in zip(_tensors(recorded), _tensors(operation(*args, **kwargs)), strict=True):
                        if place.data_ptr() != new.data_ptr():
                            place.data.copy_(new)

        return replay, result


@contextmanager
def pretend_gpu(monkeypatch):
    from leanfit.training import replay

    class Generator(torch.Generator):
        def __new__(cls, device="cpu"):
            return super().__new__(cls)

    with monkeypatch.context() as patch:
        patch.setattr(replay, "CudaGraphs", Graphs)
        patch.setattr(torch, "Generator", Generator)
        patch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "_lazy_init", lambda: None)
        patch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
        with _Rules():
            yield
