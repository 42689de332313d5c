"""The innermost loop of a matrix product, written with LLVM vectors so that the sums stay in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from leanfit.kernels.compile import HAS_BF16, LANES, REGISTERS
from leanfit.kernels.vectors import FLOAT, INDEX, VECTOR, WORDS, broadcast, call, multiply_add

WIDE_ROWS, WIDE_VECTORS = 6, REGISTERS // 8
NARROW_ROWS = 8


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


def _multiply_add(builder: Any, a: Any, b: Any, total: Any, bf16: bool) -> Any:
    if not (bf16 and HAS_BF16):
        return multiply_add(builder, a, b, total)
    pairs = ir.VectorType(_BFloat(), 2 * LANES)
    a, b = builder.bitcast(a, pairs), builder.bitcast(b, pairs)
    return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", VECTOR, total, a, b)


def _tile(rows: int, vectors: int, bf16: bool) -> Any:
    """An intrinsic that writes `rows` × `vectors` vectors of C = A·B.

    It reads 32-bit words: one float, or two bf16 that are neighbours along the sum. B is a packed panel.
    Steps count words. Rows past `n_rows` repeat the last one, and columns past `n_columns` are not stored.
    """

    @intrinsic
    def tile(
        _: Any, a: Any, row_step: Any, sum_step: Any, b: Any, depth: Any, c: Any, c_step: Any,
        n_rows: Any, n_columns: Any
    ) -> Any:  # fmt: skip
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            a, row_step, sum_step, b, depth, c, c_step, n_rows, n_columns = args
            a, b, c = (builder.inttoptr(address, FLOAT.as_pointer()) for address in (a, b, c))

            def vector_at(start: Any, number: int) -> Any:
                return builder.bitcast(builder.gep(start, [INDEX(number * LANES)]), VECTOR.as_pointer())

            last = builder.sub(n_rows, INDEX(1))
            used = [call(builder, "llvm.smin.i64", INDEX, INDEX(row), last) for row in range(rows)]
            sums = [[cgutils.alloca_once_value(builder, VECTOR(None)) for _ in range(vectors)] for _ in used]
            with cgutils.for_range(builder, depth) as loop:
                b_row = builder.gep(b, [builder.mul(loop.index, INDEX(vectors * LANES))])
                right = [builder.load(vector_at(b_row, number), align=4) for number in range(vectors)]
                a_column = builder.gep(a, [builder.mul(loop.index, sum_step)])
                for row, totals in zip(used, sums, strict=True):
                    left = broadcast(builder, builder.load(builder.gep(a_column, [builder.mul(row, row_step)])))
                    for vector, total in zip(right, totals, strict=True):
                        builder.store(_multiply_add(builder, left, vector, builder.load(total), bf16), total)

            width = broadcast(builder, builder.trunc(n_columns, ir.IntType(32)))
            for number in range(vectors):
                columns = WORDS(list(range(number * LANES, (number + 1) * LANES)))
                inside = builder.icmp_signed("<", columns, width)
                for row, totals in zip(used, sums, strict=True):
                    place = vector_at(builder.gep(c, [builder.mul(row, c_step)]), number)
                    store = f"llvm.masked.store.v{LANES}f32.p0"
                    call(builder, store, ir.VoidType(), builder.load(totals[number]), place, ir.IntType(32)(4), inside)

        return types.void(*[types.int64] * 9), emit

    return tile


wide_tile = _tile(WIDE_ROWS, WIDE_VECTORS, bf16=False)
wide_tile_bf16 = _tile(WIDE_ROWS, WIDE_VECTORS, bf16=True)
narrow_tile = _tile(NARROW_ROWS, 1, bf16=False)
narrow_tile_bf16 = _tile(NARROW_ROWS, 1, bf16=True)
