"""Cores, precision, device, and the threads that kernels run on."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import joblib
import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from leanfit.errors import SettingError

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


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_worker.cache_clear)


def _with_scratch(kernel: Callable[..., None], n_floats: int, *args: Any) -> None:
    scratch = getattr(_local, "scratch", None)
    if scratch is None or len(scratch) < n_floats + 16:
        scratch = _local.scratch = np.empty(n_floats + 16, np.float32)
        _local.address = -(-scratch.ctypes.data // 64) * 64
    kernel(_local.address, *args)


def spread(kernel: Callable[..., None], *args: Any, tasks: int, scratch_floats: int = 0) -> None:
    """Call `kernel(scratch, thread, cursors, *args)` on up to `tasks` threads, which `claim` their work."""
    cursors = np.zeros((min(tasks, cores()) if tasks > 1 else 1, 8), np.int64)
    helpers = [
        _worker(i).submit(_with_scratch, kernel, scratch_floats, i, cursors, *args) for i in range(1, len(cursors))
    ]
    try:
        _with_scratch(kernel, scratch_floats, 0, cursors, *args)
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


def choose_device(device: str | torch.device) -> torch.device:
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise SettingError(f"device must be 'cpu' or 'cuda', got {device!r}.") from error
    if chosen.type == "cuda" and not torch.cuda.is_available():
        raise SettingError("device is 'cuda', but PyTorch sees no CUDA GPU. Use device='cpu'.")
    return chosen


def use_bf16(precision: str, device: torch.device) -> bool:
    """Whether products run in bf16. Emulated bf16 is far slower than float32, so "auto" needs hardware."""
    if precision not in ("auto", "float32"):
        raise SettingError(f"precision must be 'auto' or 'float32', got {precision!r}.")
    if precision == "float32":
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
