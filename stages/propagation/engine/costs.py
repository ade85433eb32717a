"""The time, reads and writes of one hop on this machine's processor."""

from typing import NamedTuple

from hopstream.stages.parallel import PENDING_COMMITS
from hopstream.stages.propagation.engine.tiling import HopShape, Machine, Tiling, tiling_seconds

# Finishing a row takes as long as this many entries.
ROW_ENTRIES = 3
# For each row, its offsets are read twice and its scales once; for each row of a panel, one scale.
ROW_BYTES, PANEL_ROW_BYTES = 24, 4


class Cost(NamedTuple):
    seconds: float = 0
    reads: int = 0
    writes: int = 0

    def plus(self, *others: "Cost") -> "Cost":
        seconds, reads, writes = zip(self, *others, strict=True)
        return Cost(sum(seconds), int(sum(reads)), int(sum(writes)))

    def times(self, count: int) -> "Cost":
        return Cost(count * self.seconds, count * self.reads, count * self.writes)


def copying_cost(machine: Machine, reads: int, writes: int = 0, files: int = 0) -> Cost:
    """Of reading an array once, and writing some of it again in `files` chunks."""
    speeds, uncached = machine.speeds, reads * (reads > machine.page_cache)
    processor = reads * speeds.copied_byte + uncached * speeds.uncached_byte + writes * speeds.written_byte
    disk = uncached * speeds.disk_read_byte + writes * speeds.disk_write_byte + files * speeds.disk_commit
    return Cost(max(processor / machine.threads, disk), reads, writes)


def hop_cost(
    shape: HopShape, tiling: Tiling, machine: Machine, attention: bool, is_held: bool, groups: int = 1
) -> Cost:
    """`is_held`: the source is in memory already. The result is written as `groups` arrays."""
    speeds, passes = machine.speeds, tiling.passes(shape)
    source, writes = shape.source_rows * shape.row_bytes, shape.rows * shape.row_bytes
    own = 0 if tiling.resident and shape.rows == shape.source_rows else writes
    streamed = own + shape.entries * shape.entry_bytes + shape.rows * ROW_BYTES
    entry = speeds.entry_seconds(attention, shape.itemsize, shape.row_bytes)
    kernel = (shape.entries + ROW_ENTRIES * shape.rows) * entry
    uncached = streamed * (source + streamed > machine.page_cache)
    copying = streamed * speeds.copied_byte + uncached * speeds.uncached_byte + writes * speeds.written_byte
    processor, panels_disk = tiling_seconds(shape, tiling, machine)
    reading = uncached * speeds.disk_read_byte
    writing = writes * speeds.disk_write_byte + groups * shape.chunks * speeds.disk_commit
    processor += (kernel + copying) / machine.threads
    scales = passes * shape.source_rows * PANEL_ROW_BYTES
    if not tiling.resident:  # panels and entries are read ahead, but a tall band is written all at once
        waited = writing * max(0, 1 - PENDING_COMMITS / tiling.band_chunks)
        seconds = max(processor + waited, panels_disk + reading + writing)
        return Cost(seconds, passes * source + streamed + scales, writes)
    loading = copying_cost(machine, 0 if is_held else source)
    return Cost(max(processor, reading + writing), streamed + scales, writes).plus(loading)
