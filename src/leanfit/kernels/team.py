"""Running one serial kernel on several threads, without going back to Python for each.

Waking a Python thread takes about 50 µs and then competes with PyTorch's idle threads, which spin. Borrowing those
very threads through their OpenMP runtime takes one or two. `hardware.spread` decides when that is safe.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from leanfit.kernels.compile import helper, kernel
from leanfit.kernels.vectors import INDEX, WORD

_POINTER = ir.IntType(8).as_pointer()
_WORK = ir.FunctionType(ir.VoidType(), [_POINTER])
_GOMP_PARALLEL = ir.FunctionType(ir.VoidType(), [_WORK.as_pointer(), _POINTER, WORD, WORD])
_OMP_GET_THREAD_NUM = ir.FunctionType(WORD, [])
_on_team: Any = None  # Each kernel's copy of `_launch` sees its own.


def _launch(
    start_team: int, thread_number: int, scratch: int, stride: int, thread: int, cursors: Any, *args: Any
) -> None:
    _on_team(start_team, len(cursors), (thread_number, scratch, stride, thread, cursors), args)


def _caller_of(body: Any) -> Any:
    @intrinsic
    def on_team(_: Any, start_team: Any, n_threads: Any, own: Any, args: Any) -> Any:
        compiled = body.get_compile_result(types.void(types.int64, types.int64, own[-1], *args))

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            context.add_linking_libs([compiled.library])
            shared = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, values[2:]))
            work = ir.Function(builder.module, _WORK, builder.module.get_unique_name("work"))
            work.linkage = "internal"

            inner = ir.IRBuilder(work.append_basic_block())
            own_values, arguments = cgutils.unpack_tuple(inner, inner.load(inner.bitcast(work.args[0], shared.type)), 2)
            ask, scratch, stride, given, cursors = cgutils.unpack_tuple(inner, own_values, 5)
            number = cgutils.alloca_once_value(inner, given)
            with inner.if_then(inner.icmp_signed("!=", ask, INDEX(0))):
                inner.store(
                    inner.zext(inner.call(inner.inttoptr(ask, _OMP_GET_THREAD_NUM.as_pointer()), []), INDEX), number
                )
            thread = inner.load(number)
            first = [inner.add(scratch, inner.mul(thread, stride)), thread, cursors]
            passed = [*first, *cgutils.unpack_tuple(inner, arguments, len(args))]
            context.call_internal_no_propagate(inner, compiled.fndesc, compiled.signature, passed)
            inner.ret_void()

            data = builder.bitcast(shared, _POINTER)
            with builder.if_else(builder.icmp_signed("!=", values[0], INDEX(0))) as (together, alone):
                with together:
                    start = builder.inttoptr(values[0], _GOMP_PARALLEL.as_pointer())
                    builder.call(start, [work, data, builder.trunc(values[1], WORD), WORD(0)])
                with alone:
                    builder.call(work, [data])

        return types.void(types.int64, types.int64, own, args), emit

    return on_team


def team_kernel(function: Callable[..., None]) -> Any:
    """Compile `function(scratch, thread, cursors, *args)`, which `claim`s its work, for `hardware.spread`."""
    # The launcher takes the function's name and file, under which numba keeps it on disk.
    own = function.__code__
    code = _launch.__code__.replace(co_name=own.co_name, co_qualname=own.co_qualname, co_filename=own.co_filename)
    names = {"__name__": function.__module__, "__builtins__": __builtins__, "_on_team": _caller_of(helper(function))}
    return kernel(FunctionType(code, names))
