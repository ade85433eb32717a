"""Emits LLVM IR for vectors of float32, and for loops along a row.

Numba has no float16, so a pointer's type says how to read it: float32 as it is, uint16 as float16 by the
processor's instructions, int16 as float16 by integer arithmetic for processors that lack them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

F32, I16, I32, I64 = ir.FloatType(), ir.IntType(16), ir.IntType(32), ir.IntType(64)
Values = list[ir.Value]
CACHE_LINE = 64


class Pointer(NamedTuple):
    value: ir.Value
    element: Any  # a Numba type

    @property
    def itemsize(self) -> int:
        return self.element.bitwidth // 8


class Lanes:
    """Instructions on vectors of `count` values."""

    def __init__(self, builder: ir.IRBuilder, count: int) -> None:
        self.builder, self.count = builder, count
        self.floats, self.ints = ir.VectorType(F32, count), ir.VectorType(I32, count)
        self.halves = ir.VectorType(ir.HalfType(), count)

    def constant(self, value: float) -> ir.Value:
        return ir.Constant(self.ints if isinstance(value, int) else self.floats, [value] * self.count)

    def spread(self, scalar: ir.Value) -> ir.Value:
        first = self.builder.insert_element(ir.Constant(self.floats, ir.Undefined), scalar, I32(0))
        return self.builder.shuffle_vector(first, first, self.constant(0))

    def call(self, name: str, *operands: ir.Value) -> ir.Value:
        signature = ir.FunctionType(self.floats, [self.floats] * len(operands))
        function = cgutils.get_or_insert_function(
            self.builder.module, signature, f"llvm.{name}.v{self.count}f32"
        )
        return self.builder.call(function, operands)

    def multiply_add(self, left: ir.Value, right: ir.Value, addend: ir.Value) -> ir.Value:
        return self.call("fmuladd", left, right, addend)

    def one_where(self, condition: ir.Value) -> ir.Value:
        return self.builder.select(condition, self.constant(1.0), self.constant(0.0))

    def load(self, row: Pointer, column: ir.Value) -> ir.Value:
        b, (address, vector) = self.builder, self._at(row, column)
        raw = b.load(address, align=2, typ=vector)
        if row.element == types.float32:
            return raw
        if row.element == types.uint16:
            return b.fpext(b.bitcast(raw, self.halves), self.floats)
        # Sign extension carries the sign to the top; the product corrects the exponent, subnormals too.
        bits = b.and_(b.shl(b.sext(raw, self.ints), self.constant(13)), self.constant(0x8FFFE000))
        return b.fmul(b.bitcast(bits, self.floats), self.constant(2.0**112))

    def store(self, value: ir.Value, row: Pointer, column: ir.Value) -> None:
        b, (address, vector) = self.builder, self._at(row, column)
        if row.element == types.uint16:
            value = b.bitcast(b.fptrunc(value, self.halves), vector)
        elif row.element == types.int16:
            value = b.trunc(self._half_bits(value), vector)
        b.store(value, address, align=2)

    def prefetch(self, row: ir.Value, column: ir.Value, column_bytes: int, is_near: bool = False) -> None:
        """`count` columns of the row at an address."""
        start = self.builder.add(row, self.builder.mul(column, I64(column_bytes)))
        for line in range(0, self.count * column_bytes, CACHE_LINE):
            prefetch(self.builder, self.builder.add(start, I64(line)), is_near)

    def _at(self, row: Pointer, column: ir.Value) -> tuple[ir.Value, ir.Type]:
        element = F32 if row.element == types.float32 else I16
        vector = ir.VectorType(element, self.count)
        address = self.builder.gep(row.value, [column], source_etype=element)
        return self.builder.bitcast(address, vector.as_pointer()), vector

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


def prefetch(builder: ir.IRBuilder, address: ir.Value, is_near: bool = False) -> None:
    """Into the first-level cache if the use `is_near`, and else the second, which can wait for more lines."""
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.inttoptr(address, cgutils.voidptr_t), I32(0), I32(2 + is_near), I32(1)])


def loop(
    builder: ir.IRBuilder,
    span: tuple[ir.Value, ir.Value, int],
    body: Callable[[ir.Value, Values], Values],
    carried: Values,
) -> Values:
    """`for index in range(*span): carried = body(index, carried)`, with `carried` in registers."""
    slots = [cgutils.alloca_once_value(builder, value) for value in carried]
    with cgutils.for_range_slice(builder, span[0], span[1], I64(span[2])) as (index, _):
        for slot, value in zip(slots, body(index, list(map(builder.load, slots))), strict=True):
            builder.store(value, slot)
        block = builder.block
    # LLVM would unroll these short loops and spend more on the remainders than on the work.
    hint = builder.module.add_metadata(
        [builder.module.add_metadata(["llvm.loop.unroll.disable"]), block.name]
    )
    hint.operands = (hint, hint.operands[0])
    block.terminator.set_metadata("llvm.loop", hint)
    return list(map(builder.load, slots))


def along_row(
    builder: ir.IRBuilder,
    width: ir.Value,
    step: Callable[[Lanes, ir.Value, Values], Values],
    totals: int = 0,
    counts: Sequence[int] = (16, 4, 1),
    most_lanes: int = 128,
) -> Values:
    """Emit `step` for each of `counts` columns at a time in turn. It updates `totals` running sums.

    A count above `most_lanes` is emitted as several steps in a line, so that the sums fit in registers.
    """

    def steps(lanes: Lanes, count: int, column: ir.Value, running: Values) -> Values:
        for offset in range(0, count, lanes.count):
            running = step(lanes, builder.add(column, I64(offset)), running)
        return running

    start, running = I64(0), [Lanes(builder, min(counts[0], most_lanes)).constant(0.0)] * totals
    for count in counts:
        lanes, stop = Lanes(builder, min(count, most_lanes)), builder.and_(width, I64(-count))
        running = [_folded(builder, value, lanes.count) for value in running]
        running = loop(builder, (start, stop, count), partial(steps, lanes, count), running)
        start = stop
    return [builder.extract_element(value, I32(0)) for value in running]


def _folded(builder: ir.IRBuilder, vector: ir.Value, count: int) -> ir.Value:
    """Add a vector's halves until `count` lanes are left."""
    while (size := vector.type.count // 2) >= count:
        masks = (ir.Constant(ir.VectorType(I32, size), list(range(at, at + size))) for at in (0, size))
        vector = builder.fadd(*(builder.shuffle_vector(vector, vector, mask) for mask in masks))
    return vector
