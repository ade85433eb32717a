"""The fused GPU kernels. A program owns one row, or one piece of a hub, and adds EDGES neighbours at once.

`strip` holds rows `strip_first` to `strip_stop` of the previous hop, and `columns` holds the band's entries
`loaded_first` to `loaded_stop`. Every row and entry number is widened to 64 bits before it is multiplied.
A row wider than BLOCK is done block by block, and each block measures the similarities again.
"""

# Triton reads a parameter's annotation as its type on the device, so only constants have one.
# mypy: disable-error-code="no-untyped-def"

import triton
import triton.language as tl

from hopstream.stages.kernels import interface

UNIFORM = tl.constexpr(interface.UNIFORM)
RBF = tl.constexpr(interface.RBF)
GATE = tl.constexpr(interface.GATE)
RESIDUAL = tl.constexpr(interface.RESIDUAL)
EPSILON = tl.constexpr(interface.NORM_EPSILON)
PIECE = tl.constexpr(interface.HUB_ENTRIES)
MEASURES = tl.constexpr(interface.MEASURES)
COSINE_WITH_PREVIOUS = tl.constexpr(interface.COSINE_WITH_PREVIOUS)
SQUARED_NORM = tl.constexpr(interface.SQUARED_NORM)
NONZERO = tl.constexpr(interface.NONZERO)
FLUSHED = tl.constexpr(interface.FLUSHED)
OVERFLOWED = tl.constexpr(interface.OVERFLOWED)
LARGEST_EXPONENT = tl.constexpr(86.0)  # exp(-86) is still a normal float32
SEARCH = tl.constexpr(64)

# Triton would otherwise compile again whenever one of these is 1 or a multiple of 16.
kernel = triton.jit(
    do_not_specialize=["loaded_first", "loaded_stop", "strip_first", "strip_stop", "partial", "carried"]
)


@triton.jit
def _columns_at(columns, entries, mask):
    return tl.load(columns + entries, mask, 0).to(tl.uint32, bitcast=True).to(tl.int64)


@triton.jit
def _span(columns, begin, end, loaded_first, loaded_stop, strip_first, strip_stop, partial):
    """Of the band's entries `begin` to `end`, the places in `columns` of those that point into the strip."""
    low = tl.maximum(begin, loaded_first) - loaded_first
    high = tl.minimum(end, loaded_stop) - loaded_first
    if partial != 0:
        at, stop = low, high
        high = low
        while at < stop:
            entries = at + tl.arange(0, SEARCH)
            listed = entries < stop
            column = _columns_at(columns, entries, listed)
            low += tl.sum((listed & (column < strip_first)).to(tl.int32))
            high += tl.sum((listed & (column < strip_stop)).to(tl.int32))
            at += SEARCH
    return low, high


@triton.jit
def _block(row, start, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    across = start + tl.arange(0, BLOCK)
    return tl.load(row + across, across < WIDTH, 0.0).to(tl.float32)


@triton.jit
def _blocks(rows, listed, start, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    across = start + tl.arange(0, BLOCK)[None, :]
    return tl.load(rows[:, None] + across, listed[:, None] & (across < WIDTH), 0.0).to(tl.float32)


@triton.jit
def _cosine(dot, left_square, right_square):
    return dot / ((tl.sqrt(left_square) + EPSILON) * (tl.sqrt(right_square) + EPSILON))


@triton.jit
def _compare(mine, theirs, SIMILARITY: tl.constexpr):
    """Squared distances or inner products, then both squared norms. The compiler drops what is not used."""
    if SIMILARITY == RBF:
        gap = theirs - mine[None, :]
        terms = gap * gap
    else:
        terms = theirs * mine[None, :]
    return tl.sum(terms, 1), tl.sum(mine * mine), tl.sum(theirs * theirs, 1)


@triton.jit
def _gather(
    own_row, start, low, high, columns, weights, strip, strip_scales, strip_first, decay,
    SIMILARITY: tl.constexpr, WEIGHTED: tl.constexpr,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    """One block of the weighted sum over entries `low` to `high`, and the sum of the weights."""
    mine = _block(own_row, start, WIDTH, BLOCK)
    totals = tl.zeros((EDGES, BLOCK), tl.float32)
    masses = tl.zeros((EDGES,), tl.float32)
    while low < high:
        entries = low + tl.arange(0, EDGES)
        listed = entries < high
        place = _columns_at(columns, entries, listed) - strip_first
        rows = strip + place * WIDTH
        theirs = _blocks(rows, listed, start, WIDTH, BLOCK)
        weight = tl.load(strip_scales + place, listed, 0.0)
        if WEIGHTED:
            weight *= tl.load(weights + entries, listed, 0.0)
        if SIMILARITY != UNIFORM:
            joint, my_square, their_squares = _compare(mine, theirs, SIMILARITY)
            if WIDTH > BLOCK:
                for other in range(0, WIDTH, BLOCK):
                    if other != start:
                        more = _compare(
                            _block(own_row, other, WIDTH, BLOCK),
                            _blocks(rows, listed, other, WIDTH, BLOCK),
                            SIMILARITY,
                        )
                        joint += more[0]
                        my_square += more[1]
                        their_squares += more[2]
            if SIMILARITY == RBF:
                exponent = decay * tl.sqrt(joint)
                weight *= tl.where(exponent < LARGEST_EXPONENT, tl.exp(-exponent), 0.0)
            else:
                weight *= tl.maximum(_cosine(joint, my_square, their_squares), 0.0)
        totals += weight[:, None] * theirs
        masses += weight
        low += EDGES
    return tl.sum(totals, 0), tl.sum(masses)


@kernel
def add_hub_pieces(
    pieces, hub_sums, own, offsets, hub_slots, columns, weights, strip, strip_scales,
    loaded_first, loaded_stop, strip_first, strip_stop, partial, decay,
    SIMILARITY: tl.constexpr, WEIGHTED: tl.constexpr,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    """A piece is (row, first entry). Pieces add up in float64 `hub_sums`, whose last column is the mass."""
    piece = pieces + 2 * tl.program_id(0).to(tl.int64)
    row, begin = tl.load(piece), tl.load(piece + 1)
    end = tl.minimum(begin + PIECE, tl.load(offsets + row + 1))
    low, high = _span(columns, begin, end, loaded_first, loaded_stop, strip_first, strip_stop, partial)
    if low < high:
        target = hub_sums + tl.load(hub_slots + row).to(tl.int64) * (WIDTH + 1)
        for start in range(0, WIDTH, BLOCK):
            total, mass = _gather(
                own + row * WIDTH, start, low, high, columns, weights, strip, strip_scales, strip_first,
                decay, SIMILARITY, WEIGHTED, WIDTH, BLOCK, EDGES,
            )  # fmt: skip
            across = start + tl.arange(0, BLOCK)
            tl.atomic_add(target + across, total.to(tl.float64), across < WIDTH, sem="relaxed")
            if start == 0:
                tl.atomic_add(target + WIDTH, mass.to(tl.float64), sem="relaxed")


@kernel
def add_rows(
    sums, masses, carried, own, offsets, hub_slots, columns, weights, strip, strip_scales,
    loaded_first, loaded_stop, strip_first, strip_stop, partial, decay,
    SIMILARITY: tl.constexpr, WEIGHTED: tl.constexpr,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    """Any strip but the band's last. Unless `carried`, `sums` and `masses` hold nothing yet."""
    row = tl.program_id(0).to(tl.int64)
    begin, end = tl.load(offsets + row), tl.load(offsets + row + 1)
    end = tl.where(end - begin > PIECE, begin, end)
    low, high = _span(columns, begin, end, loaded_first, loaded_stop, strip_first, strip_stop, partial)
    if (low < high) | (carried == 0):
        earlier_mass = tl.load(masses + row, carried != 0, 0.0)
        for start in range(0, WIDTH, BLOCK):
            total, mass = _gather(
                own + row * WIDTH, start, low, high, columns, weights, strip, strip_scales, strip_first,
                decay, SIMILARITY, WEIGHTED, WIDTH, BLOCK, EDGES,
            )  # fmt: skip
            across = start + tl.arange(0, BLOCK)
            total += tl.load(sums + row * WIDTH + across, (across < WIDTH) & (carried != 0), 0.0)
            tl.debug_barrier()  # every thread has read what is now overwritten
            tl.store(sums + row * WIDTH + across, total, across < WIDTH)
            tl.store(masses + row, earlier_mass + mass)


@triton.jit
def _write(own_row, start, value, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """Store a block. Returns its squared norm and counts of non-zero, flushed and huge values."""
    across = start + tl.arange(0, BLOCK)
    stored = value.to(own_row.dtype.element_ty)
    tl.debug_barrier()  # every thread has read what is now overwritten
    tl.store(own_row + across, stored, across < WIDTH)
    nonzero, size = value != 0, tl.abs(stored.to(tl.float32))
    return (
        tl.sum(value * value),
        tl.sum(nonzero.to(tl.float32)),
        tl.sum((nonzero & (size == 0)).to(tl.float32)),
        tl.sum(tl.where(size < float("inf"), 0.0, 1.0)),
    )


@kernel
def finish_rows(
    sums, masses, carried, hub_sums, scales, measures, temperature, residual,
    own, offsets, hub_slots, columns, weights, strip, strip_scales,
    loaded_first, loaded_stop, strip_first, strip_stop, partial, decay,
    SIMILARITY: tl.constexpr, WEIGHTED: tl.constexpr, RENORMALIZE: tl.constexpr, MIX: tl.constexpr,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    """The band's last strip, the self loop and the mix. The new rows replace `own`."""
    row = tl.program_id(0).to(tl.int64)
    own_row, sums_row = own + row * WIDTH, sums + row * WIDTH
    begin, end = tl.load(offsets + row), tl.load(offsets + row + 1)
    is_hub = end - begin > PIECE
    end = tl.where(is_hub, begin, end)
    low, high = _span(columns, begin, end, loaded_first, loaded_stop, strip_first, strip_stop, partial)
    hub = hub_sums + tl.load(hub_slots + row, is_hub, 0).to(tl.int64) * (WIDTH + 1)
    scale, loop = tl.load(scales + 2 * row), tl.load(scales + 2 * row + 1)
    total, mine = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    zero = tl.zeros((), tl.float32)
    dot, total_square, own_square = zero, zero, zero
    for start in range(0, WIDTH, BLOCK):
        total, mass = _gather(
            own_row, start, low, high, columns, weights, strip, strip_scales, strip_first, decay,
            SIMILARITY, WEIGHTED, WIDTH, BLOCK, EDGES,
        )  # fmt: skip
        across = start + tl.arange(0, BLOCK)
        mine = _block(own_row, start, WIDTH, BLOCK)
        total += tl.load(sums_row + across, (across < WIDTH) & (carried != 0), 0.0)
        if is_hub:
            total += _block(hub, start, WIDTH, BLOCK)
            mass += tl.load(hub + WIDTH).to(tl.float32)
        if RENORMALIZE:
            mass += tl.load(masses + row, carried != 0, 0.0) + loop
            total = tl.where(mass > 0, (total + loop * mine) / tl.where(mass > 0, mass, 1.0), 0.0)
        else:
            total = (total + loop * mine) * scale
        dot += tl.sum(total * mine)
        total_square += tl.sum(total * total)
        own_square += tl.sum(mine * mine)
        if WIDTH > BLOCK:
            tl.debug_barrier()
            tl.store(sums_row + across, total, across < WIDTH)
    cosine = _cosine(dot, total_square, own_square)
    new, old = zero + 1.0, zero
    if MIX == GATE:
        odds = tl.exp(tl.minimum((2 * cosine - 1) / temperature, LARGEST_EXPONENT))
        new = 1 / (1 + odds)
        old = odds * new
    if MIX == RESIDUAL:
        new, old = zero + residual, zero + 1.0
    square, nonzero, flushed, overflowed = zero, zero, zero, zero
    for start in range(0, WIDTH, BLOCK):
        if WIDTH > BLOCK:
            tl.debug_barrier()
            total, mine = _block(sums_row, start, WIDTH, BLOCK), _block(own_row, start, WIDTH, BLOCK)
        written = _write(own_row, start, new * total + old * mine, WIDTH, BLOCK)
        square += written[0]
        nonzero += written[1]
        flushed += written[2]
        overflowed += written[3]
    tl.store(measures + row * MEASURES + COSINE_WITH_PREVIOUS, cosine)
    tl.store(measures + row * MEASURES + SQUARED_NORM, square)
    tl.store(measures + row * MEASURES + NONZERO, nonzero)
    tl.store(measures + row * MEASURES + FLUSHED, flushed)
    tl.store(measures + row * MEASURES + OVERFLOWED, overflowed)
