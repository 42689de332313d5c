"""A population's whole step as one CUDA graph, since launching its many small kernels takes longer than they run.

A step is first watched twice as it runs eagerly. It is captured only if it did the very same both times, never
waited for the GPU, and changed nothing in Python. Any other step goes on eagerly.
"""

import gc
import pickle
import random
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from leanfit.regularizers.feeding import Feeder
from leanfit.regularizers.run import Run

_WATCHED_STEPS, _MOST_FORMS = 2, 8
_RANDOM_STREAMS = random.Random, np.random.Generator, np.random.RandomState
_NEEDS_THE_HOST = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing another graph is not allowed during a capture."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class CudaGraphs:
    """All that replaying asks of CUDA. Steps are watched on the stream that captures them, as PyTorch advises."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)

    @contextmanager
    def aside(self) -> Iterator[None]:
        main = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            main.wait_stream(self._stream)

    def capture(self, work: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        """A function that does the work, and the tensor that its result goes to. Capturing does none of it."""
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize(self._device)
        torch.cuda.empty_cache()
        with self.aside(), _no_collection():
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                result = work()
            finally:
                graph.capture_end()
        return graph.replay, result


def _described(value: Any) -> Any:
    return (tuple(value.shape), str(value.dtype)) if isinstance(value, Tensor | np.ndarray) else repr(value)


class _Watch(TorchDispatchMode):
    """Notes each operation with its arguments, and whether any of them needs the host."""

    def __init__(self, on_device: Tensor) -> None:
        super().__init__()
        self._on_device = on_device
        self.seen: list[Any] = []
        self.needs_host = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first operation would import PyTorch's compiler.

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, given = operation(*args, **kwargs or {}), pytree.tree_leaves((args, kwargs))
        tensors = [own for own in (*given, *pytree.tree_leaves(result)) if isinstance(own, Tensor) and own.numel()]
        by_number = operation is torch.ops.aten.index.Tensor and all(own.dtype is not torch.bool for own in tensors)
        self.needs_host |= (
            operation is torch.ops.aten.lift_fresh.default
            or (not by_number and not _NEEDS_THE_HOST.isdisjoint(operation.tags))
            or any(own.device != self._on_device.device for own in tensors)
        )
        self.seen.append((operation, *map(_described, given)))
        return result


def _python_state(model: nn.Module) -> list[Any]:
    """What a model may change as it runs, and a replay would not: random streams and counters."""
    held = [own for module in model.modules() for own in vars(module).values()]
    counters: list[Any] = [
        own if isinstance(own, Number) else len(own) for own in held if isinstance(own, Number | list | dict)
    ]
    counters += [pickle.dumps(own) for own in held if isinstance(own, _RANDOM_STREAMS)]
    numpy_state = repr(np.random.get_state(legacy=False))  # noqa: NPY002
    return [random.getstate(), numpy_state, torch.get_rng_state().numpy().tobytes(), counters]


@dataclass
class _Form:
    """The step for batches of one shape. It reads its batch from `inputs`."""

    inputs: list[Any]
    watched: list[list[Any]] = field(default_factory=list)
    captured: tuple[Callable[[], None], Tensor, Feeder] | None = None
    is_eager: bool = False


class Replayer:
    """Takes the steps of one run, for as long as its members stay the same."""

    def __init__(self, run: Run, gradients: Callable[[Any, Run], Tensor], device: torch.device) -> None:
        self._run, self._gradients, self._device = run, gradients, device
        self._graphs, self._forms = CudaGraphs(device), dict[Any, _Form]()
        self.n_replayed = 0

    @staticmethod
    def suits(run: Run) -> bool:
        """A process can capture only one graph at a time, so other threads stay eager."""
        is_main = threading.current_thread() is threading.main_thread()
        return is_main and hasattr(run.optimizer, "edits") and all(site.part.replayable() for site in run.sites)

    def step(self, inputs: Any) -> Tensor | None:
        """The members' losses, or None if the step is left to the caller. `inputs` are tensors or arrays, nested."""
        leaves, layout = pytree.tree_flatten(inputs)
        key = (*map(_described, leaves), self._run.optimizer.next_form())
        leaves = [torch.from_numpy(own) if isinstance(own, np.ndarray) else own for own in leaves]
        if key not in self._forms and len(self._forms) < _MOST_FORMS:
            self._forms[key] = _Form(
                pytree.tree_map_only(Tensor, partial(torch.empty_like, device=self._device), leaves)
            )
        if (form := self._forms.get(key)) is None or form.is_eager:
            return None
        for place, own in zip(form.inputs, leaves, strict=True):
            if isinstance(own, Tensor):
                place.copy_(own.detach(), non_blocking=True)
        work = partial(self._gradients, pytree.tree_unflatten(form.inputs, layout), self._run)
        losses = self._watch(form, work) if len(form.watched) < _WATCHED_STEPS else self._replay(form, work)
        self._run.stepper.end()
        return losses

    def _eagerly(self, work: Callable[[], Tensor], has_begun: bool = False) -> Tensor:
        losses = work()
        if not has_begun:
            self._run.stepper.begin()
        self._run.stepper.edit()
        return losses

    def _watch(self, form: _Form, work: Callable[[], Tensor]) -> Tensor:
        weight = next(self._run.model.parameters())
        before, feeder = _python_state(self._run.model), Feeder(self._device, at_once=True)
        with self._graphs.aside(), feeder.recording(), _Watch(weight) as watch:
            losses = self._eagerly(work)
        form.watched.append(watch.seen)
        form.is_eager = watch.needs_host or watch.seen != form.watched[0] or before != _python_state(self._run.model)
        return losses

    def _replay(self, form: _Form, work: Callable[[], Tensor]) -> Tensor:
        self._run.stepper.begin()
        if form.captured is not None:
            form.captured[2].refill()
        else:
            feeder = Feeder(self._device, at_once=False)
            try:
                with feeder.recording():
                    form.captured = (*self._graphs.capture(partial(self._eagerly, work, True)), feeder)
            except RuntimeError as error:  # Something in it, such as a custom kernel, cannot be captured.
                warnings.warn(f"The step runs eagerly, since it cannot be captured: {error}", stacklevel=2)
                form.is_eager = True
                return self._eagerly(work, True)
        replay, losses, feeder = form.captured
        feeder.send()
        replay()
        self.n_replayed += 1
        return losses
