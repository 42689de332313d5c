"""LLVM vector types and instructions, for the loops whose sums must stay in registers."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from leanfit.kernels.compile import LANES

INDEX, WORD, FLOAT = ir.IntType(64), ir.IntType(32), ir.FloatType()
VECTOR, WORDS = ir.VectorType(FLOAT, LANES), ir.VectorType(WORD, LANES)


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def broadcast(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, INDEX(0))
    return builder.shuffle_vector(vector, vector, WORDS(None))


def multiply_add(builder: Any, a: Any, b: Any, total: Any) -> Any:
    return call(builder, f"llvm.fmuladd.v{LANES}f32", VECTOR, a, b, total)


def element(builder: Any, address: Any, kind: Any, number: Any = 0) -> Any:
    """A pointer to element `number` of an array of `kind` at an integer address."""
    return builder.gep(
        builder.inttoptr(address, kind.as_pointer()), [INDEX(number) if isinstance(number, int) else number]
    )
