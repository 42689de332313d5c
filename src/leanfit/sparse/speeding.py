"""`leanfit.speed_up`: a module for inference that skips zeros."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from leanfit.errors import SettingError, TrainingError
from leanfit.hardware import use_bf16
from leanfit.sparse.examples import answers, call, difference, first_answers, typical_difference
from leanfit.sparse.files import Packed, pack_state
from leanfit.sparse.layers import FastLayer, seconds
from leanfit.sparse.rewriting import Rewriter, plain_copy

_EXACT = 1e-4
_CANNOT_TRAIN = "A sped-up model is for inference only. Train the original, then call speed_up again."


class _NoGradient(torch.autograd.Function):
    """Without this, a backward pass would silently stop at the kernels."""

    @staticmethod
    def forward(context: Any, output: Tensor, *inputs: Tensor) -> Tensor:
        return output.clone()

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise TrainingError(_CANNOT_TRAIN)


def _converted(tree: Any, source: torch.dtype, target: torch.dtype) -> Any:
    return pytree.tree_map_only(Tensor, lambda own: own.to(target) if own.dtype is source else own, tree)


class SpedUp(nn.Module):
    """What `speed_up` returns. Call it as you call the original.

    Attributes:
        max_error: How far the example's outputs moved: the largest change, over the largest output.
        rms_error: Likewise, the root mean square of the changes over that of the outputs.
        speed: How many times faster than the original it ran the example.
        in_bf16: Whether the layers around the fast ones run in bf16 too.
        packed: The original's weights in compact form, which `save_sparse` writes.
    """

    def __init__(self, inner: nn.Module, in_bf16: bool, packed: Packed) -> None:
        super().__init__()
        self.inner, self.in_bf16, self.packed = inner.requires_grad_(False), in_bf16, packed
        self.max_error, self.rms_error, self.speed = 0.0, 0.0, 1.0
        self.eval()

    def train(self, mode: bool = True) -> Self:
        if mode:
            raise TrainingError(_CANNOT_TRAIN)
        return super().train(False)

    def load_state_dict(self, *_: Any, **__: Any) -> Any:
        raise SettingError(
            "A sped-up model's weights are fixed. Load them into the original, then call speed_up again."
        )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.in_bf16:
            rough_args, rough_kwargs = _converted((args, kwargs), torch.float32, torch.bfloat16)
            output = _converted(self.inner(*rough_args, **rough_kwargs), torch.bfloat16, torch.float32)
        else:
            output = self._modules["inner"](*args, **kwargs)  # type: ignore[misc]
        if torch.is_grad_enabled():
            tracked = [own for own in (*args, *kwargs.values()) if isinstance(own, Tensor) and own.requires_grad]
            if tracked:
                return pytree.tree_map_only(Tensor, lambda own: _NoGradient.apply(own.detach(), *tracked), output)
        return output

    def extra_repr(self) -> str:
        return f"{self.speed:.1f} times as fast on the example, outputs moved by {self.max_error:.1e} of their size"


def _choose_ways(fast: SpedUp, example: Any, rough: bool) -> None:
    timings: dict[Any, Any] = {}
    layers = [layer for layer in fast.modules() if isinstance(layer, FastLayer)]
    hooks = [
        layer.register_forward_pre_hook(lambda own, inputs: own.choose(inputs, rough, timings)) for layer in layers
    ]
    answers(fast, example)
    for hook in hooks:
        hook.remove()


def _versions(
    model: nn.Module, example: Any, expected: list[Tensor], packed: Packed, tolerance: float | None
) -> Iterator[SpedUp]:
    """One version for each precision: fused if that gives the original's answers, else layer by layer."""
    precisions = [(False, False)]
    if tolerance is not None:
        precisions += [(True, False), *[(True, True)] * use_bf16("auto", torch.device("cpu"))]
    for rough, in_bf16 in precisions:
        for fuse in (True, False):
            copied = plain_copy(model)
            inner = Rewriter(copied, fuse).rewritten(copied)
            fast = SpedUp(inner.to(torch.bfloat16) if in_bf16 else inner, in_bf16, packed)
            try:
                _choose_ways(fast, example, rough)
                found = answers(fast, example)
                fast.max_error = difference(found, expected)
                fast.rms_error = typical_difference(found, expected)
            except (RuntimeError, TypeError, ValueError, AttributeError, LookupError):
                continue  # The model's own code looks inside a module that was replaced, or has no bf16 form.
            if fast.max_error <= _EXACT or (rough and fast.max_error < 1 and fast.rms_error <= (tolerance or 0)):
                yield fast
                break


def speed_up(
    model: nn.Module, example: Any, precision: Literal["float32", "auto"] = "float32", *, tolerance: float = 0.03
) -> SpedUp:
    """A copy of `model` for inference on the CPU, whose `Linear` and `Conv2d` layers skip zero weights.

    Each layer is timed in each way that it can run, and stays dense where that is faster.

    Args:
        model: Any module, pruned in any way. It is left as it is.
        example: A typical input: a tensor, or a tuple or dict of arguments. Other batch sizes work too.
        precision: "float32" agrees with the original to 1e-4. "auto" also uses bf16 or int8 where they are faster.
        tolerance: With "auto", the largest `rms_error` to accept.
    """
    if precision not in ("float32", "auto"):
        raise SettingError(f"precision must be 'float32' or 'auto', got {precision!r}.")
    if not isinstance(model, nn.Module) or isinstance(model, SpedUp):
        raise SettingError(f"speed_up takes an ordinary torch.nn.Module, not a {type(model).__name__}.")
    original = plain_copy(model)
    expected, packed = first_answers(original, example), pack_state(original)
    versions = [
        SpedUp(original, False, packed),
        *_versions(model, example, expected, packed, tolerance if precision == "auto" else None),
    ]
    with torch.no_grad():
        times = seconds({number: partial(call, version, example) for number, version in enumerate(versions)})
    # A version must earn what it costs in precision.
    best = min(times, key=lambda number: times[number] * (1.1 if versions[number].max_error > _EXACT else 1))
    versions[best].speed = times[0] / times[best]
    return versions[best]
