"""How fast a machine is. This steers the plan's times and how the work is cut, never a result."""

from typing import NamedTuple

# The rows, in bytes, at which a hop's speed is known. Others are interpolated.
NARROW_ROW, WIDE_ROW = 64, 512
# The size of the hop from which those rows are gathered: far more than a processor's cache.
PROBED_BYTES = 384 << 20


def kernel_name(attention: bool, itemsize: int) -> str:
    return f"{'attention' if attention else 'plain'} float{8 * itemsize}"


class Speeds(NamedTuple):
    """Seconds of one thread while all are busy, or else of the disk. The defaults are a workstation's."""

    entry: dict[str, list[float]] = {  # by `kernel_name`: for an entry of the graph, at both sizes of row
        "plain float16": [20e-9, 85e-9],
        "plain float32": [18e-9, 80e-9],
        "attention float16": [30e-9, 105e-9],
        "attention float32": [28e-9, 95e-9],
    }
    maps_huge_pages: bool = False  # whether the page cache holds files in them
    sorted_key: float = 110e-9
    stored_value: dict[str, float] = {"float16": 8e-9, "float32": 4e-9}  # of hop 0
    inflated_byte: float = 4e-9
    copied_byte: float = 0.2e-9  # out of the page cache, with its checksum
    written_byte: float = 0.4e-9  # into the page cache
    disk_read_byte: float = 1e-9
    disk_write_byte: float = 2e-9
    disk_commit: float = 1e-3

    @property
    def uncached_byte(self) -> float:
        """What reading from the disk adds for the processor, which must find the pages as for a write."""
        return 0.7 * self.written_byte

    def entry_seconds(self, attention: bool, itemsize: int, row_bytes: int) -> float:
        narrow, wide = self.entry[kernel_name(attention, itemsize)]
        return narrow + (wide - narrow) * max(0, row_bytes - NARROW_ROW) / (WIDE_ROW - NARROW_ROW)
