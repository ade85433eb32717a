"""Vector operations on whole rows, written as LLVM IR for use inside Numba functions.

The order of every sum is spelt out here, so a result depends on its operands alone and never on how
the compiler or the caller cut up the work. Numba has no float16, so a pointer's type says how to read
it: float32 as it is, uint16 as float16 by the processor's instructions, int16 as float16 by integer
arithmetic for processors that lack them.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target

# Callers leave out an intrinsic's first argument, which Numba's own types do not allow for.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic

F32, I16, I32, I64 = ir.FloatType(), ir.IntType(16), ir.IntType(32), ir.IntType(64)
GROUP = 8
LARGEST_HALF = 65520.0  # anything from here up rounds to infinity
SMALLEST_HALF = 2.0**-25  # anything up to here rounds to zero
# An Intel core can have few cache misses pending, so a burst of prefetches stalls it: there they are
# interleaved with the arithmetic. AMD's cores do not stall.
SPREAD_PREFETCH = not cpu_target.target_context.codegen().magic_tuple()[1].startswith("znver")


class Lanes:
    """Emits instructions on vectors of `count` values."""

    def __init__(self, builder: ir.IRBuilder, count: int) -> None:
        self.builder, self.count = builder, count
        self.floats, self.ints = ir.VectorType(F32, count), ir.VectorType(I32, count)

    def constant(self, value: float) -> ir.Value:
        return ir.Constant(self.ints if isinstance(value, int) else self.floats, [value] * self.count)

    def spread(self, scalar: ir.Value) -> ir.Value:
        first = self.builder.insert_element(ir.Constant(self.floats, ir.Undefined), scalar, I32(0))
        return self.builder.shuffle_vector(first, first, self.constant(0))

    def call(self, name: str, *operands: ir.Value) -> ir.Value:
        signature = ir.FunctionType(self.floats, [self.floats] * len(operands))
        name = f"llvm.{name}.v{self.count}f32"
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, signature, name), operands
        )

    def _at(self, pointer: ir.Value, index: ir.Value, kind: Any) -> tuple[ir.Value, ir.Type]:
        element = F32 if kind.dtype == types.float32 else I16
        vector = ir.VectorType(element, self.count)
        address = self.builder.gep(pointer, [index], source_etype=element)
        return self.builder.bitcast(address, vector.as_pointer()), vector

    def load(self, pointer: ir.Value, index: ir.Value, kind: Any) -> ir.Value:
        b = self.builder
        address, vector = self._at(pointer, index, kind)
        raw = b.load(address, align=2, typ=vector)
        if kind.dtype == types.float32:
            return raw
        if kind.dtype == types.uint16:
            return b.fpext(b.bitcast(raw, ir.VectorType(ir.HalfType(), self.count)), self.floats)
        # Sign extension carries the sign to the top; the product corrects the exponent, subnormals too.
        bits = b.and_(b.shl(b.sext(raw, self.ints), self.constant(13)), self.constant(0x8FFFE000))
        return b.fmul(b.bitcast(bits, self.floats), self.constant(2.0**112))

    def store(self, value: ir.Value, pointer: ir.Value, index: ir.Value, kind: Any) -> None:
        b = self.builder
        address, vector = self._at(pointer, index, kind)
        if kind.dtype == types.uint16:
            value = b.bitcast(b.fptrunc(value, ir.VectorType(ir.HalfType(), self.count)), vector)
        elif kind.dtype == types.int16:
            value = b.trunc(self._half_bits(value), vector)
        b.store(value, address, align=2)

    def _half_bits(self, value: ir.Value) -> ir.Value:
        """Round to the nearest float16, ties to even."""
        b, c = self.builder, self.constant
        size = self.call("fabs", value)
        bits = b.bitcast(size, self.ints)
        odd = b.and_(b.lshr(bits, c(13)), c(1))
        normal = b.lshr(b.add(b.add(bits, c(0xFFF - (112 << 23))), odd), c(13))
        # Floats near 0.5 are spaced like float16 subnormals, so adding it does the rounding.
        subnormal = b.sub(b.bitcast(b.fadd(size, c(0.5)), self.ints), c(0x3F000000))
        sign = b.and_(b.lshr(b.bitcast(value, self.ints), c(16)), c(0x8000))
        return b.or_(sign, b.select(b.fcmp_ordered("<", size, c(2.0**-14)), subnormal, normal))

    def fetch_ahead(self, rows: ir.Value, index: ir.Value, kind: Any) -> None:
        """Prefetch column `index` of each of a tuple of row addresses."""
        if SPREAD_PREFETCH and self.count > 1:
            offset = self.builder.mul(index, I64(kind.dtype.bitwidth // 8))
            for row in cgutils.unpack_tuple(self.builder, rows):
                _emit_prefetch(self.builder, self.builder.add(row, offset))

    def one_where(self, condition: ir.Value) -> ir.Value:
        return self.builder.select(condition, self.constant(1.0), self.constant(0.0))


def _emit_prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.inttoptr(address, cgutils.voidptr_t), I32(0), I32(3), I32(1)])


def _fold(builder: ir.IRBuilder, vector: ir.Value, count: int) -> ir.Value:
    """Add a vector's halves until `count` lanes are left."""
    while (size := vector.type.count // 2) >= count:
        lanes = ir.VectorType(I32, size)
        low, high = (ir.Constant(lanes, list(range(first, first + size))) for first in (0, size))
        halves = (builder.shuffle_vector(vector, vector, half) for half in (low, high))
        vector = builder.fadd(*halves)
    return vector


def _along_row(
    builder: ir.IRBuilder,
    width: ir.Value,
    step: Callable[[Lanes, ir.Value, list[ir.Value]], list[ir.Value]],
    totals: int = 0,
) -> list[ir.Value]:
    """Emit `step` for 16, then 4, then single columns. It updates and returns `totals` running sums."""
    start: ir.Value = I64(0)
    running = [Lanes(builder, 16).constant(0.0)] * totals
    for count in (16, 4, 1):
        lanes = Lanes(builder, count)
        slots = [cgutils.alloca_once(builder, lanes.floats) for _ in running]
        for slot, value in zip(slots, running, strict=True):
            builder.store(_fold(builder, value, count), slot)
        stop = builder.and_(width, I64(-count))
        with cgutils.for_range_slice(builder, start, stop, I64(count)) as (index, _):
            updated = step(lanes, index, [builder.load(slot) for slot in slots])
            for slot, value in zip(slots, updated, strict=True):
                builder.store(value, slot)
            body = builder.block
        # LLVM would unroll these short loops and spend more on the remainders than on the work.
        loop = builder.module.add_metadata(
            [builder.module.add_metadata(["llvm.loop.unroll.disable"]), body.name]
        )
        loop.operands = (loop, loop.operands[0])
        body.terminator.set_metadata("llvm.loop", loop)
        start, running = stop, [builder.load(slot) for slot in slots]
    return [builder.extract_element(value, I32(0)) for value in running]


@intrinsic
def pointer(context: Any, like: Any, address: Any) -> Any:
    """`address` as a pointer to the element type of the array `like`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[1], context.get_value_type(signature.return_type))

    return types.CPointer(like.dtype)(like, types.int64), emit


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        _emit_prefetch(builder, arguments[0])

    return types.void(types.int64), emit


@intrinsic
def squared_distances(context: Any, left: Any, rights: Any, width: Any, coming: Any) -> Any:
    """From one row to each of a tuple of rows, fetching the `coming` ones meanwhile."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        others = cgutils.unpack_tuple(builder, arguments[1])

        def step(lanes: Lanes, index: ir.Value, totals: list[ir.Value]) -> list[ir.Value]:
            lanes.fetch_ahead(arguments[3], index, left)
            mine = lanes.load(arguments[0], index, left)
            gaps = (builder.fsub(mine, lanes.load(other, index, left)) for other in others)
            return [lanes.call("fmuladd", gap, gap, total) for gap, total in zip(gaps, totals, strict=True)]

        totals = _along_row(builder, arguments[2], step, len(others))
        return context.make_tuple(builder, signature.return_type, totals)

    return types.UniTuple(types.float32, len(rights))(left, rights, types.int64, coming), emit


@intrinsic
def inner_products(context: Any, left: Any, right: Any, width: Any) -> Any:
    """left·right, left·left and right·right."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        def step(lanes: Lanes, index: ir.Value, totals: list[ir.Value]) -> list[ir.Value]:
            x, y = lanes.load(arguments[0], index, left), lanes.load(arguments[1], index, right)
            pairs = zip(((x, y), (x, x), (y, y)), totals, strict=True)
            return [lanes.call("fmuladd", *pair, total) for pair, total in pairs]

        return context.make_tuple(builder, signature.return_type, _along_row(builder, arguments[2], step, 3))

    return types.UniTuple(types.float32, 3)(left, right, types.int64), emit


@intrinsic
def add_scaled(context: Any, sums: Any, weights: Any, rows: Any, width: Any, coming: Any) -> Any:
    """sums += weight × row, for each of two tuples in turn, fetching the `coming` rows meanwhile."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        terms = list(zip(*(cgutils.unpack_tuple(builder, given) for given in arguments[1:3]), strict=True))

        def step(lanes: Lanes, index: ir.Value, totals: list[ir.Value]) -> list[ir.Value]:
            lanes.fetch_ahead(arguments[4], index, rows.dtype)
            total = lanes.load(arguments[0], index, sums)
            for weight, row in terms:
                total = lanes.call("fmuladd", lanes.spread(weight), lanes.load(row, index, rows.dtype), total)
            lanes.store(total, arguments[0], index, sums)
            return []

        _along_row(builder, arguments[3], step)

    return types.void(sums, types.UniTuple(types.float32, len(rows)), rows, types.int64, coming), emit


@intrinsic
def blend(context: Any, out: Any, a: Any, x: Any, b: Any, y: Any, width: Any) -> Any:
    """out = a × x + b × y. Returns its squared norm and counts of non-zero, flushed and huge values."""
    half = out.dtype != types.float32

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        def step(lanes: Lanes, index: ir.Value, totals: list[ir.Value]) -> list[ir.Value]:
            second = builder.fmul(lanes.spread(arguments[3]), lanes.load(arguments[4], index, y))
            value = lanes.call(
                "fmuladd", lanes.spread(arguments[1]), lanes.load(arguments[2], index, x), second
            )
            lanes.store(value, arguments[0], index, out)
            size = lanes.call("fabs", value)
            nonzero = builder.fcmp_ordered(">", size, lanes.constant(0.0))
            tiny = builder.fcmp_ordered("<=", size, lanes.constant(SMALLEST_HALF if half else 0.0))
            large = builder.fcmp_unordered(">=", size, lanes.constant(LARGEST_HALF if half else float("inf")))
            counts = zip(totals[1:], (nonzero, builder.and_(nonzero, tiny), large), strict=True)
            return [
                lanes.call("fmuladd", value, value, totals[0]),
                *(builder.fadd(total, lanes.one_where(condition)) for total, condition in counts),
            ]

        return context.make_tuple(builder, signature.return_type, _along_row(builder, arguments[5], step, 4))

    return types.UniTuple(types.float32, 4)(out, types.float32, x, types.float32, y, types.int64), emit


@intrinsic
def rbf_group(context: Any, values: Any, decay: Any) -> Any:
    """Replace GROUP squared distances d² by exp(−decay × d). Every lane takes the same instructions."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        lanes = Lanes(builder, GROUP)
        c = lanes.constant
        distance = lanes.call("sqrt", lanes.load(arguments[0], I64(0), values))
        x = builder.fmul(distance, lanes.spread(builder.fneg(arguments[1])))
        # x = n ln 2 + r. Adding 1.5 × 2^23 rounds to n and leaves it in the low bits.
        shifted = lanes.call("fmuladd", x, c(1.4426950408889634), c(12582912.0))
        n = builder.fsub(shifted, c(12582912.0))
        r = lanes.call("fmuladd", n, c(2.12194440e-4), lanes.call("fmuladd", n, c(-0.693359375), x))
        series = c(1 / 5040)
        for coefficient in (1 / 720, 1 / 120, 1 / 24, 1 / 6, 0.5, 1.0, 1.0):
            series = lanes.call("fmuladd", series, r, c(coefficient))
        exponent = builder.shl(builder.bitcast(shifted, lanes.ints), c(23))
        result = builder.bitcast(builder.add(builder.bitcast(series, lanes.ints), exponent), lanes.floats)
        in_range = builder.fcmp_ordered(">", x, c(-86.0))
        lanes.store(builder.select(in_range, result, c(0.0)), arguments[0], I64(0), values)

    return types.void(values, types.float32), emit
