"""Putting fast layers in the place of a model's own, fused where `torch.fx` can see what follows what."""

import copy
import inspect
import operator
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import fx, nn
from torch.nn import functional
from torch.nn.utils import prune

from leanfit.kernels.sparse_layer import GELU, IDENTITY, LEAKY_RELU
from leanfit.regularizers.topk import KeepLargest
from leanfit.sparse.convolution import FastConv2d, FastMaxPool2d
from leanfit.sparse.linear import FastLinear
from leanfit.sparse.matrix import MAX_OUTPUTS, SparseMatrix

_IDLE = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Identity)


def plain_copy(model: nn.Module) -> nn.Module:
    """A copy in eval mode, in which the masks of `torch.nn.utils.prune` have been applied for good."""
    # A masked weight is the result of a product, and PyTorch refuses to copy those.
    results = [
        value for module in model.modules() for value in vars(module).values() if getattr(value, "grad_fn", None)
    ]
    copied = copy.deepcopy(model, {id(value): value.detach().clone() for value in results})
    for module in copied.modules():
        for hook in list(module._forward_pre_hooks.values()):
            if isinstance(hook, prune.BasePruningMethod):
                prune.remove(module, hook._tensor_name)
    return copied.eval()


def _hooks(module: nn.Module) -> list[Any]:
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def why_unsupported(layer: Any) -> str | None:
    """None for a layer that a fast one can replace."""
    kind = next((kind for kind in (nn.Linear, nn.Conv2d) if isinstance(layer, kind)), None)
    if kind is None or type(layer).forward is not kind.forward or "forward" in vars(layer):
        return f"{type(layer).__name__} is not supported"
    if isinstance(layer, nn.modules.linear.NonDynamicallyQuantizableLinear):
        return "attention reads its weight directly"
    if layer.weight.dtype is not torch.float32 or not 0 < len(layer.weight) <= MAX_OUTPUTS or not layer.weight.numel():
        return f"only float32 layers of up to {MAX_OUTPUTS:,} outputs are supported"
    if any(kind is nn.Conv2d or not isinstance(hook, KeepLargest) for hook in _hooks(layer)):
        return "it has hooks"
    if kind is nn.Conv2d and (layer.groups > 1 or layer.padding_mode != "zeros" or _padding(layer) is None):
        return "grouped convolutions, and padding other than even zeros, are not supported"
    return None


def _padding(layer: Any) -> tuple[int, ...] | None:
    left, right, top, bottom = layer._reversed_padding_repeated_twice
    return (top, left) if (left, top) == (right, bottom) else None


def _matrix(layer: Any, norm: Any = None, activation: tuple[int, float] = (IDENTITY, 0.0)) -> SparseMatrix:
    weight = layer.weight.detach().flatten(1).double()
    bias = torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach()
    if norm is not None:
        factor = (norm.running_var.double() + norm.eps).rsqrt() * (1 if norm.weight is None else norm.weight.detach())
        weight = weight * factor[:, None]
        bias = (bias - norm.running_mean) * factor + (0 if norm.bias is None else norm.bias.detach())
    return SparseMatrix(weight.numpy().astype(np.float32), bias.numpy(), *activation)


def _fast_convolution(name: str, layer: Any, matrix: SparseMatrix) -> FastConv2d:
    fast = FastConv2d(name, matrix, layer)
    fast.padding = _padding(layer)
    return fast


def _fast_pool(layer: nn.Module) -> nn.Module | None:
    if type(layer) is not nn.MaxPool2d or layer.ceil_mode or layer.return_indices or _hooks(layer):
        return None
    size, stride, padding, dilation = (
        set(np.ravel(getattr(layer, name))) for name in ("kernel_size", "stride", "padding", "dilation")
    )
    fits = size in ({2}, {3}) and stride == {2} and padding in ({0}, {1}) and dilation == {1}
    return FastMaxPool2d(int(size.pop()), int(padding.pop())) if fits else None


class Rewriter:
    """Rewrites a private copy of a model. With `fuse`, each module that can be traced is rewritten as a graph."""

    def __init__(self, model: nn.Module, fuse: bool) -> None:
        self._names, self._fuse = {module: name for name, module in model.named_modules()}, fuse
        self._done: dict[nn.Module, nn.Module] = {}

    def rewritten(self, module: nn.Module) -> nn.Module:
        if module not in self._done:
            self._done[module] = self._rewritten(module)
        return self._done[module]

    def _rewritten(self, module: nn.Module) -> nn.Module:
        if why_unsupported(module) is None:
            if isinstance(module, nn.Conv2d):
                return _fast_convolution(self._names[module], module, _matrix(module))
            fast = FastLinear([self._names[module]], [_matrix(module)])
            for hook in _hooks(module):
                fast.register_forward_pre_hook(hook)
            return fast
        if (pool := _fast_pool(module)) is not None:
            return pool
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0  # Else it hands its children's dense weights to one fused call.
        elif self._fuse and (graph := _traced(module)) is not None:
            return self._fused(graph)
        for name, child in module._modules.items():
            if child is not None:
                module._modules[name] = self.rewritten(child)
        return module

    def _fused(self, graph: fx.GraphModule) -> nn.Module:
        for node in list(graph.graph.nodes):
            layer = None if node._erased else _module_of(graph, node)
            if layer is None or why_unsupported(layer) is not None or _hooks(layer) or len(node.args) != 1:
                continue
            fast, nodes, residual = self._longest_run(graph, node)
            graph.add_submodule(f"fast_{node.name}", fast)
            with graph.graph.inserting_after(nodes[-1]):
                nodes[-1].replace_all_uses_with(graph.graph.call_module(f"fast_{node.name}", (node.args[0], *residual)))
            for old in reversed(nodes):
                graph.graph.erase_node(old)
        graph.delete_all_unused_submodules()
        for name in {node.target for node in graph.graph.nodes if node.op == "call_module"}:
            if (leaf := graph.get_submodule(name)) in self._names:
                graph.add_submodule(name, self.rewritten(leaf))
        graph.recompile()
        first, *steps, last = graph.graph.nodes
        is_one_call = (
            len(steps) == 1 and steps[0].op == "call_module" and (steps[0].args, last.args) == ((first,), (steps[0],))
        )
        return graph.get_submodule(steps[0].target) if is_one_call else graph

    def _longest_run(self, graph: fx.GraphModule, node: fx.Node) -> tuple[nn.Module, list[fx.Node], list[Any]]:
        """One fast layer for as many nodes from this one on as it can stand for, those nodes, and any residual."""
        followers, nodes = _followers(graph, node), [node]
        names, matrices, residual = [], [], []
        upcoming = next(followers, None)

        def take() -> fx.Node:
            nonlocal upcoming
            assert upcoming is not None
            *skipped, taken = upcoming
            nodes.extend([*skipped, taken])
            upcoming = next(followers, None)
            return taken

        while True:
            layer, norm, activation = _module_of(graph, nodes[-1]), None, (IDENTITY, 0.0)
            is_convolution = isinstance(layer, nn.Conv2d)
            if upcoming and _can_fold(_module_of(graph, upcoming[-1]), layer):
                norm = _module_of(graph, take())
            if upcoming and is_convolution and _is_sum(upcoming[-1]):
                residual = [term for term in take().args if term not in nodes]
            if upcoming and (found := _activation(graph, upcoming[-1])) is not None:
                activation = found
                take()
            names.append(self._names[layer])
            matrices.append(_matrix(layer, norm, activation))
            if is_convolution:
                return _fast_convolution(names[0], layer, matrices[0]), nodes, residual
            after = _module_of(graph, upcoming[-1]) if upcoming else None
            if (
                not isinstance(after, nn.Linear)
                or why_unsupported(after)
                or _hooks(after)
                or after.in_features != layer.out_features
            ):
                return FastLinear(names, matrices), nodes, residual
            take()


def _traced(module: nn.Module) -> fx.GraphModule | None:
    """Only modules of one argument: tracing would freeze the choices that optional ones make."""
    has_layers = any(why_unsupported(inner) is None for inner in module.modules())
    is_leaf = fx.Tracer().is_leaf_module(module, "")
    hooked = any(_hooks(inner) for inner in module.modules() if inner is module or inner._modules)
    arguments = list(inspect.signature(module.forward).parameters.values())
    if (
        is_leaf
        or hooked
        or not has_layers
        or [own.kind for own in arguments] != [inspect.Parameter.POSITIONAL_OR_KEYWORD]
    ):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return fx.symbolic_trace(module)
    except Exception:  # Tracing runs the user's code on stand-ins, so anything can be raised.
        return None


def _module_of(graph: fx.GraphModule, node: fx.Node) -> Any:
    return graph.get_submodule(str(node.target)) if node.op == "call_module" else None


def _followers(graph: fx.GraphModule, node: fx.Node) -> Iterator[list[fx.Node]]:
    """Each next node that is the only user of the last, after any that do nothing in eval mode."""
    idle: list[fx.Node] = []
    while len(node.users) == 1:
        (node,) = node.users
        module = _module_of(graph, node)
        if type(module) in _IDLE and not _hooks(module):
            idle.append(node)
        else:
            yield [*idle, node]
            idle = []


def _can_fold(norm: Any, layer: Any) -> bool:
    kind = nn.BatchNorm2d if isinstance(layer, nn.Conv2d) else nn.BatchNorm1d
    return (
        type(norm) is kind
        and norm.running_mean is not None
        and norm.num_features == len(layer.weight)
        and not _hooks(norm)
    )


def _is_sum(node: fx.Node) -> bool:
    is_add = node.op == "call_function" and node.target in (operator.add, torch.add)
    return is_add and not node.kwargs and len(node.args) == 2 and node.args[0] is not node.args[1]


def _activation(graph: fx.GraphModule, node: fx.Node) -> tuple[int, float] | None:
    module = _module_of(graph, node)
    if module is not None:
        if _hooks(module):
            return None
        if type(module) in (nn.ReLU, nn.LeakyReLU):
            return LEAKY_RELU, getattr(module, "negative_slope", 0.0)
        return (GELU, 0.0) if type(module) is nn.GELU and module.approximate == "none" else None
    if node.op in ("call_function", "call_method") and node.target in (functional.relu, torch.relu, "relu"):
        return LEAKY_RELU, 0.0
    return (GELU, 0.0) if node.target is functional.gelu and node.kwargs.get("approximate", "none") == "none" else None
