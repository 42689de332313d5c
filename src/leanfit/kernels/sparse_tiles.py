"""The innermost loops of a sparse product.

Activations lie feature by feature in a tile of `TILE` samples. One weight is then broadcast across the samples,
and a zero weight is simply never visited.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from leanfit.kernels.compile import LANES, REGISTERS
from leanfit.kernels.vectors import FLOAT, INDEX, VECTOR, WORD, WORDS, broadcast, element, multiply_add

GROUP = 4  # Outputs that are summed together, so that no sum waits for its own last step.
_VECTORS = REGISTERS // 8
TILE = _VECTORS * LANES
ROW_BYTES = 4 * TILE

_HALVES = ir.VectorType(ir.IntType(16), LANES)


def _group_sum(inputs_a_step: int, vectors: int) -> Any:
    """An intrinsic that adds `steps` weighted inputs to the first `vectors` of each of a group's outputs.

    A step has one weight for each output, and either an input for each or one for all. `offsets` and `outputs`
    hold byte offsets into the two tiles.
    """

    @intrinsic
    def group_sum(_: Any, x: Any, offsets: Any, values: Any, steps: Any, y: Any, outputs: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            x, offsets, values, steps, y, outputs = args

            def row(tile: Any, table: Any, number: Any) -> list[Any]:
                address = builder.add(tile, builder.zext(builder.load(element(builder, table, WORD, number)), INDEX))
                return [element(builder, address, VECTOR, part) for part in range(vectors)]

            places = [row(y, outputs, member) for member in range(GROUP)]
            sums = [[cgutils.alloca_once_value(builder, builder.load(place)) for place in own] for own in places]
            with cgutils.for_range(builder, steps) as loop:

                def numbered(a_step: int, member: int) -> Any:
                    return builder.add(builder.mul(loop.index, INDEX(a_step)), INDEX(member))

                for member, totals in enumerate(sums):
                    if member < inputs_a_step:
                        inputs = [builder.load(place) for place in row(x, offsets, numbered(inputs_a_step, member))]
                    weight = broadcast(builder, builder.load(element(builder, values, FLOAT, numbered(GROUP, member))))
                    for vector, total in zip(inputs, totals, strict=True):
                        builder.store(multiply_add(builder, weight, vector, builder.load(total)), total)
            for own, totals in zip(places, sums, strict=True):
                for place, total in zip(own, totals, strict=True):
                    builder.store(builder.load(total), place)

        return types.void(*[types.int64] * 6), emit

    return group_sum


sum_singles, sum_blocks = _group_sum(GROUP, _VECTORS), _group_sum(1, _VECTORS)
sum_half_singles, sum_half_blocks = _group_sum(GROUP, _VECTORS // 2), _group_sum(1, _VECTORS // 2)
sum_few_singles, sum_few_blocks = _group_sum(GROUP, 1), _group_sum(1, 1)


def _transposition(from_bf16: bool, to_bf16: bool) -> Any:
    """An intrinsic that transposes a square of `LANES` numbers a side. Steps count bytes."""

    @intrinsic
    def transpose(_: Any, source: Any, source_step: Any, target: Any, target_step: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            def row(start: Any, step: Any, number: int, bf16: bool) -> Any:
                address = builder.add(start, builder.mul(step, INDEX(number)))
                return element(builder, address, _HALVES if bf16 else WORDS)

            sixteen, half = WORDS([16] * LANES), LANES // 2
            rows = [builder.load(row(args[0], args[1], number, from_bf16), align=2) for number in range(LANES)]
            if from_bf16:
                rows = [builder.shl(builder.zext(own, WORDS), sixteen) for own in rows]
            zips = [WORDS([first + i // 2 + i % 2 * LANES for i in range(LANES)]) for first in (0, half)]
            for _ in range(LANES.bit_length() - 1):  # That many perfect shuffles make a transposition.
                rows = [builder.shuffle_vector(rows[i], rows[i + half], order) for i in range(half) for order in zips]
            for number, own in enumerate(rows):
                if to_bf16:
                    own = builder.trunc(builder.lshr(builder.add(own, WORDS([0x8000] * LANES)), sixteen), _HALVES)
                builder.store(own, row(args[2], args[3], number, to_bf16), align=2)

        return types.void(*[types.int64] * 4), emit

    return transpose


transpose = _transposition(from_bf16=False, to_bf16=False)
transpose_from_bf16 = _transposition(from_bf16=True, to_bf16=False)
transpose_to_bf16 = _transposition(from_bf16=False, to_bf16=True)
