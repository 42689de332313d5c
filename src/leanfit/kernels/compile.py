"""How kernels are compiled, and what the compiler's target can do."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.registry import cpu_target

# NaN and infinity keep their meaning, so that a diverged member is noticed.
_FAST_MATH = {"contract", "reassoc", "nsz", "arcp"}
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")

LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
REGISTERS = 32 if "+avx512f" in _FEATURES or "+neon" in _FEATURES else 16
HAS_BF16 = "+avx512bf16" in _FEATURES


def is_compiled() -> bool:
    """Whether an earlier process left the training kernel on disk."""
    from leanfit.kernels.perceptron import run_members

    folder = run_members.stats.cache_path
    return folder is not None and any(Path(folder).glob("perceptron.run_members*"))


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only other kernels call."""
    return numba.njit(
        function, error_model="numpy", fastmath=_FAST_MATH, no_cpython_wrapper=True, no_cfunc_wrapper=True
    )


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a serial function that releases the GIL, and keep the machine code on disk."""
    compiled = numba.njit(function, nogil=True, error_model="numpy", fastmath=_FAST_MATH, no_cfunc_wrapper=True)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process.
        compiled.enable_caching()
    return compiled
