"""Cores, precision, device, and the threads that kernels run on."""

import ctypes
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import joblib
import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from leanfit.errors import SettingError

_FIRST_PROCESS = os.getpid()
_local = threading.local()
_serial_lock, _serial_users = threading.Lock(), 0
_serial_limit: Any = None


@cache
def _allowed_cores() -> int:
    return int(joblib.cpu_count())  # Follows affinity and a container's quota.


def cores() -> int:
    """How many threads to use: PyTorch's setting, within what the process is allowed."""
    return min(torch.get_num_threads(), _allowed_cores())


@cache
def _worker(number: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, thread_name_prefix=f"leanfit-{number}")


@cache
def _open_mp() -> tuple[int, int] | None:
    """The addresses that start a team of PyTorch's OpenMP threads and number them, where it has GNU's runtime.

    That runtime hangs in a forked child, so only a process that no other Python process started may use it.
    """
    if sys.platform != "linux" or os.getpid() != _FIRST_PROCESS or multiprocessing.parent_process() is not None:
        return None
    library = ctypes.CDLL(torch._C.__file__)
    if not hasattr(library, "GOMP_parallel"):
        return None
    start, number = (
        ctypes.cast(own, ctypes.c_void_p).value for own in (library.GOMP_parallel, library.omp_get_thread_num)
    )
    return start or 0, number or 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_worker.cache_clear)
    os.register_at_fork(after_in_child=_open_mp.cache_clear)


def own_scratch(n_floats: int) -> int:
    """The address of this thread's working memory, on a cache line, and good until its next call."""
    if getattr(_local, "size", -1) < n_floats:
        _local.scratch = np.empty(n_floats + 16, np.float32)
        _local.size, _local.address = n_floats, -(-_local.scratch.ctypes.data // 64) * 64
    return _local.address


def spread(kernel: Callable[..., None], *args: Any, tasks: int, scratch_floats: int = 0) -> None:
    """Run a `team_kernel` on up to `tasks` threads, each with its own scratch."""
    n_threads, stride = min(tasks, cores()) if tasks > 1 else 1, 64 * (scratch_floats // 16 + 1)
    scratch, cursors = own_scratch(n_threads * stride // 4), np.zeros((n_threads, 8), np.int64)
    team = (0, 0) if n_threads == 1 else _open_mp()
    if team is not None:
        kernel(*team, scratch, stride, 0, cursors, *args)
        return
    helpers = [_worker(i).submit(kernel, 0, 0, scratch, stride, i, cursors, *args) for i in range(1, n_threads)]
    try:
        kernel(0, 0, scratch, stride, 0, cursors, *args)
    finally:  # Even on Ctrl-C, no thread may go on writing to memory that the caller frees.
        for helper in helpers:
            if not helper.cancel():
                helper.result()


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """NumPy's products on one thread, so that results do not depend on the cores, and no idle thread spins."""
    global _serial_users, _serial_limit
    with _serial_lock:  # The limit is the whole process's: the first fit in sets it and the last one out lifts it.
        _serial_users += 1
        if _serial_users == 1:
            _serial_limit = _thread_pools().limit(limits=1, user_api="blas")
    try:
        yield
    finally:
        with _serial_lock:
            _serial_users -= 1
            if _serial_users == 0:
                _serial_limit.restore_original_limits()


@dataclass(frozen=True)
class Machine:
    """Where to train, and the `time.monotonic` by which to end."""

    device: torch.device
    bf16: bool
    deadline: float | None = None

    def share(self, fraction: float) -> "Machine":
        """With this fraction of the time that is left."""
        now = time.monotonic()
        return self if self.deadline is None else replace(self, deadline=now + fraction * (self.deadline - now))


def choose_device(device: str | torch.device) -> torch.device:
    """With "auto", a CUDA GPU where there is one."""
    try:
        chosen = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device == "auto" else device)
    except (RuntimeError, TypeError) as error:
        raise SettingError(f"device must be 'auto', 'cpu' or 'cuda', got {device!r}.") from error
    if chosen.type == "cuda" and not torch.cuda.is_available():
        raise SettingError("device is 'cuda', but PyTorch sees no CUDA GPU. Use device='cpu'.")
    return chosen


def use_bf16(precision: str, device: torch.device) -> bool:
    """Whether products run in bf16. Emulated bf16 is far slower than float32, so "auto" needs hardware."""
    if str(precision) not in ("auto", "float32"):
        raise SettingError(f"precision must be 'auto' or 'float32', got {precision!r}.")
    if precision == "float32":
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
