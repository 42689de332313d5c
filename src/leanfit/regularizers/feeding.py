"""Numbers that Python works out afresh for each step, such as rates and random keys, on their way into tensors.

A CUDA graph would freeze a Python number. So a step asks for each through `fed`, and while the step is being
captured gets a slice of a buffer, which the `Feeder` fills again before every replay.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

_CAPACITY = 1 << 16


class Feeder:
    """With `at_once`, each number is also sent as it is asked for, so that the step can run as it is recorded."""

    def __init__(self, device: torch.device, at_once: bool) -> None:
        self._at_once, self._asked = at_once, list[tuple[Callable[[], Any], np.ndarray]]()
        self._here = {dtype: torch.zeros(_CAPACITY, dtype=dtype) for dtype in (torch.float32, torch.int64)}
        self._there = {dtype: own.to(device, copy=True) for dtype, own in self._here.items()}
        self._used = dict.fromkeys(self._here, 0)

    def slot(self, compute: Callable[[], Any], dtype: torch.dtype) -> Tensor:
        values, first = np.ravel(compute()), self._used[dtype]
        self._used[dtype] += len(values)
        with _disable_current_modes():
            self._asked.append((compute, self._here[dtype].numpy()[first : self._used[dtype]]))
            self._asked[-1][1][:] = values
            if self._at_once:
                self.send()
            # As `.data`, or autograd would take the filling of a later slice for a change to this one.
            return self._there[dtype][first : self._used[dtype]].data

    def refill(self) -> None:
        for compute, place in self._asked:
            place[:] = compute()

    def send(self) -> None:
        for dtype, used in self._used.items():  # CUDA has read unpinned memory by the time that this returns.
            self._there[dtype][:used].copy_(self._here[dtype][:used], non_blocking=True)

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _feeder.set(self)
        try:
            yield
        finally:
            _feeder.reset(token)


_feeder: ContextVar[Feeder | None] = ContextVar("feeder", default=None)


def fed_vector(compute: Callable[[], Any], dtype: torch.dtype, device: torch.device) -> Tensor:
    if (feeder := _feeder.get()) is None:
        return torch.as_tensor(np.ravel(compute()), dtype=dtype, device=device)
    return feeder.slot(compute, torch.float32 if dtype.is_floating_point else torch.int64).to(dtype)


def fed(compute: Callable[[], Any], like: Tensor) -> Any:
    """A number, or an array over the members, shaped to multiply `like`. A tensor of coefficients passes through."""
    value = compute()
    if isinstance(value, Tensor) or (_feeder.get() is None and not isinstance(value, np.ndarray)):
        return value
    vector = fed_vector(compute, like.dtype, like.device)
    return vector.view(-1, *[1] * (like.ndim - 1)) if np.ndim(value) else vector[0]
