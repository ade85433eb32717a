"""Operations on whole rows, for use inside Numba functions.

The order of every sum is spelt out here, so a result depends on its operands alone and never on how the
compiler or the caller cut up the work.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core.registry import cpu_target

from hopstream.stages.kernels.cpu import lanes as emit
from hopstream.stages.kernels.cpu.lanes import I64, Lanes, Pointer, Values, along_row, loop

# Callers leave out an intrinsic's first argument, which Numba's own types do not allow for.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic

GROUP = 16  # neighbours that are weighed, and then added, together
# A neighbour is prefetched twice, so many places before its turn: a busy processor drops some requests.
FAR, NEAR = 32, 8
LARGEST_HALF = 65520.0  # anything from here up rounds to infinity
SMALLEST_HALF = 2.0**-25  # anything up to here rounds to zero
# The columns of a sum that fill eight registers.
HELD_COLUMNS = 128 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 64


def _generator(body: Callable[..., Any]) -> Callable[..., Any]:
    """An intrinsic's code from `body(builder, *arguments)`, which gets `Pointer`s and may return a list."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        given = (
            Pointer(value, kind.dtype) if isinstance(kind, types.CPointer) else value for value, kind in pairs
        )
        result = body(builder, *given)
        return (
            context.make_tuple(builder, signature.return_type, result) if isinstance(result, list) else result
        )

    return generate


def _item(builder: ir.IRBuilder, items: ir.Value, index: ir.Value, ahead: int = 0) -> ir.Value:
    return builder.load(builder.gep(items, [builder.add(index, I64(ahead))]))


@intrinsic
def pointer(context: Any, like: Any, address: Any) -> Any:
    """`address` as a pointer to the element type of the array `like`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[1], context.get_value_type(signature.return_type))

    return types.CPointer(like.dtype)(like, types.int64), generate


@intrinsic
def itemsize(context: Any, array: Any) -> Any:
    """`array.itemsize`, but as a constant."""
    return types.int64(array), lambda *_: I64(array.dtype.bitwidth // 8)


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    return types.void(types.int64), _generator(emit.prefetch)


@intrinsic
def copy(context: Any, out: Any, row: Any, width: Any) -> Any:
    """Also converts."""

    def body(builder: ir.IRBuilder, out: Pointer, row: Pointer, width: ir.Value) -> None:
        def step(lanes: Lanes, column: ir.Value, _: Values) -> Values:
            lanes.store(lanes.load(row, column), out, column)
            return []

        along_row(builder, width, step)

    return types.void(out, row, types.int64), _generator(body)


@intrinsic
def squared_distance(context: Any, left: Any, right: Any, coming: Any, width: Any) -> Any:
    """Of the rows at the addresses `coming`, it prefetches the NEAR one and half of the FAR one."""

    def body(builder: ir.IRBuilder, left: Pointer, right: Pointer, coming: Pointer, width: Any) -> ir.Value:
        near, far = (_item(builder, coming.value, I64(0), ahead) for ahead in (NEAR, FAR))

        def step(lanes: Lanes, column: ir.Value, totals: Values) -> Values:
            lanes.prefetch(near, column, right.itemsize, is_near=True)
            lanes.prefetch(far, column, right.itemsize // 2)
            gap = builder.fsub(lanes.load(right, column), lanes.load(left, column))
            return [lanes.multiply_add(gap, gap, totals[0])]

        return along_row(builder, width, step, 1, (128, 32, 4, 1), most_lanes=64)[0]

    return types.float32(left, right, coming, types.int64), _generator(body)


@intrinsic
def inner_products(context: Any, left: Any, right: Any, width: Any) -> Any:
    """left·right, left·left and right·right."""

    def body(builder: ir.IRBuilder, left: Pointer, right: Pointer, width: ir.Value) -> Values:
        def step(lanes: Lanes, column: ir.Value, totals: Values) -> Values:
            x, y = lanes.load(left, column), lanes.load(right, column)
            return list(map(lanes.multiply_add, (x, x, y), (y, x, y), totals))

        return along_row(builder, width, step, 3)

    return types.UniTuple(types.float32, 3)(left, right, types.int64), _generator(body)


def _adding_rows(fetches_all: bool) -> Callable[..., Any]:
    """total += Σ weights[i] × the row at addresses[i], in order, with `total` in registers meanwhile.

    It also prefetches the later rows: all of the NEAR and FAR ones, or only the FAR ones' second halves.
    """

    @intrinsic
    def add_rows(context: Any, total: Any, like: Any, group: Any, count: Any, width: Any) -> Any:
        def body(
            builder: ir.IRBuilder, total: Pointer, like: Pointer, group: Any, count: Any, width: Any
        ) -> None:
            weights, addresses = (builder.extract_value(group, field) for field in range(2))

            def step(lanes: Lanes, column: ir.Value, _: Values) -> Values:
                def add(index: ir.Value, sums: Values) -> Values:
                    weight = _item(builder, weights, index)
                    address, near, far = (_item(builder, addresses, index, ahead) for ahead in (0, NEAR, FAR))
                    if fetches_all:
                        lanes.prefetch(near, column, like.itemsize, is_near=True)
                        lanes.prefetch(far, column, like.itemsize)
                    else:
                        lanes.prefetch(far, builder.add(width, column), like.itemsize // 2)
                    row = like._replace(value=builder.inttoptr(address, like.value.type))
                    return [lanes.multiply_add(lanes.spread(weight), lanes.load(row, column), sums[0])]

                (sums,) = loop(builder, (I64(0), count, 1), add, [lanes.load(total, column)])
                lanes.store(sums, total, column)
                return []

            along_row(builder, width, step, counts=(HELD_COLUMNS, 32, 16, 4, 1))

        return types.void(total, like, group, types.int64, types.int64), _generator(body)

    return add_rows


add_rows, add_compared_rows = _adding_rows(fetches_all=True), _adding_rows(fetches_all=False)


@intrinsic
def add_scaled(context: Any, total: Any, weight: Any, row: Any, width: Any) -> Any:
    def body(builder: ir.IRBuilder, total: Pointer, weight: ir.Value, row: Pointer, width: ir.Value) -> None:
        def step(lanes: Lanes, column: ir.Value, _: Values) -> Values:
            sums = lanes.multiply_add(
                lanes.spread(weight), lanes.load(row, column), lanes.load(total, column)
            )
            lanes.store(sums, total, column)
            return []

        along_row(builder, width, step)

    return types.void(total, types.float32, row, types.int64), _generator(body)


@intrinsic
def blend(context: Any, out: Any, a: Any, x: Any, b: Any, y: Any, width: Any) -> Any:
    """out = a × x + b × y. Returns its squared norm and counts of non-zero, flushed and huge values."""
    smallest, largest = (0.0, float("inf")) if out.dtype == types.float32 else (SMALLEST_HALF, LARGEST_HALF)

    def body(
        builder: ir.IRBuilder, out: Pointer, a: Any, x: Pointer, b: Any, y: Pointer, width: Any
    ) -> Values:
        def step(lanes: Lanes, column: ir.Value, totals: Values) -> Values:
            second = builder.fmul(lanes.spread(b), lanes.load(y, column))
            value = lanes.multiply_add(lanes.spread(a), lanes.load(x, column), second)
            lanes.store(value, out, column)
            size = lanes.call("fabs", value)
            nonzero = builder.fcmp_ordered(">", size, lanes.constant(0.0))
            flushed = builder.and_(nonzero, builder.fcmp_ordered("<=", size, lanes.constant(smallest)))
            huge = builder.fcmp_unordered(">=", size, lanes.constant(largest))
            counts = map(builder.fadd, totals[1:], map(lanes.one_where, (nonzero, flushed, huge)))
            return [lanes.multiply_add(value, value, totals[0]), *counts]

        return along_row(builder, width, step, 4)

    signature = types.UniTuple(types.float32, 4)(out, types.float32, x, types.float32, y, types.int64)
    return signature, _generator(body)


@intrinsic
def rbf_group(context: Any, weights: Any, squares: Any, decay: Any) -> Any:
    """Multiply GROUP weights by exp(−decay × √square). Every lane takes the same instructions."""

    def body(builder: ir.IRBuilder, weights: Pointer, squares: Pointer, decay: ir.Value) -> None:
        lanes = Lanes(builder, GROUP)
        c, multiply_add = lanes.constant, lanes.multiply_add
        x = builder.fmul(lanes.call("sqrt", lanes.load(squares, I64(0))), lanes.spread(builder.fneg(decay)))
        # x = n ln 2 + r. Adding 1.5 × 2^23 rounds to n and leaves it in the low bits.
        shifted = multiply_add(x, c(1.4426950408889634), c(12582912.0))
        n = builder.fsub(shifted, c(12582912.0))
        r = multiply_add(n, c(2.12194440e-4), multiply_add(n, c(-0.693359375), x))
        series = c(1 / 5040)
        for coefficient in (1 / 720, 1 / 120, 1 / 24, 1 / 6, 0.5, 1.0, 1.0):
            series = multiply_add(series, r, c(coefficient))
        exponent = builder.shl(builder.bitcast(shifted, lanes.ints), c(23))
        result = builder.bitcast(builder.add(builder.bitcast(series, lanes.ints), exponent), lanes.floats)
        result = builder.select(builder.fcmp_ordered(">", x, c(-86.0)), result, c(0.0))
        lanes.store(builder.fmul(lanes.load(weights, I64(0)), result), weights, I64(0))

    return types.void(weights, squares, types.float32), _generator(body)
