"""Addresses as arrays, and the counter from which threads claim tasks.

A kernel that works on many tensors takes a table of their addresses, so that one compiled form and
one call serve any number of layers. Whoever builds such a table keeps its tensors alive.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from leanfit.kernels.compile import helper


def _pointer_to(dtype: Any) -> Any:
    pointer = types.CPointer(dtype)

    @intrinsic
    def cast(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(pointer))

        return pointer(types.int64), emit

    return cast


floats_at = _pointer_to(types.float32)
words_at = _pointer_to(types.uint32)
halves_at = _pointer_to(types.uint16)
integers_at = _pointer_to(types.int32)
pairs_at = _pointer_to(types.uint64)


@helper
def after(address: int, n_floats: int) -> int:
    """The first cache line past `n_floats` at `address`."""
    return address + (4 * n_floats + 63) // 64 * 64


@intrinsic
def _count(_: Any, address: Any) -> Any:
    """Add one to the integer at `address` atomically, and give its old value."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integer = ir.IntType(64)
        return builder.atomic_rmw("add", builder.inttoptr(args[0], integer.as_pointer()), integer(1), "seq_cst")

    return types.int64(types.int64), emit


@helper
def claim(thread: int, cursors: np.ndarray, n_tasks: int) -> int:
    """The next task, or −1. `cursors` has a zeroed row for each thread.

    A thread takes its own stretch of the tasks first, whose data is still in its core's cache from the last
    call, and then helps with the others'.
    """
    n_threads = len(cursors)
    for turn in range(n_threads):
        owner = (thread + turn) % n_threads
        task = owner * n_tasks // n_threads + _count(np.int64(cursors.ctypes.data) + owner * cursors.strides[0])
        if task < (owner + 1) * n_tasks // n_threads:
            return task
    return -1
