"""The sizes of the sort's runs and pages, and their cost in bytes. They depend on the graph's size alone."""

import math
from dataclasses import dataclass

from hopstream.stages.settings import GraphSettings

SMALLEST_RUN_KEYS = 1 << 21
PAGES_PER_RUN = 1 << 11


@dataclass(frozen=True)
class SortLayout:
    keys: int
    run_keys: int  # also the size of a part of the CSR
    run_edges: int
    runs: int
    page_keys: int
    weighted: bool

    @classmethod
    def of(cls, edges: int, has_weights: bool, settings: GraphSettings) -> "SortLayout":
        keys_per_edge = 2 if settings.direction == "both" else 1
        keys = edges * keys_per_edge
        run_keys = SMALLEST_RUN_KEYS
        # Every part reads a slice of every run. Growing both keeps those slices long.
        while keys > run_keys * math.isqrt(run_keys) // 8:
            run_keys *= 2
        run_edges = run_keys // keys_per_edge
        weighted = has_weights or settings.repeats == "sum"
        runs = -(-edges // run_edges)
        return cls(keys, run_keys, run_edges, runs, max(1, run_keys // PAGES_PER_RUN), weighted)

    @property
    def thread_memory(self) -> int:
        """Bytes to sort a run (edges, 32-bit ids, keys) or to merge a part (keys, columns, summaries)."""
        keys = min(self.keys, self.run_keys + 2 * self.runs * self.page_keys)
        return keys * (52 if self.weighted else 34)

    @property
    def shared_memory(self) -> int:
        """Bytes of the batch being read, doubled for the reader's conversions, and of the runs' indexes."""
        batch_bytes = min(self.keys, self.run_edges) * (24 if self.weighted else 16)
        return 2 * batch_bytes + self.keys // self.page_keys * 40

    @property
    def spill_bytes(self) -> int:
        return self.keys * (12 if self.weighted else 8)

    @property
    def entry_bytes(self) -> int:
        return self.keys * (8 if self.weighted else 4)
