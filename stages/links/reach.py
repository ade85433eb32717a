"""How much work goes into a node. It follows from the graph's size alone, so no budget changes a result."""

from dataclasses import dataclass
from typing import Self

from hopstream.storage.machine.libraries import MIB
from hopstream.storage.rows import CHUNK_BYTES

VERSION = 1  # of the method, for recipes
# A walk takes at least FEWEST_STEPS, and goes on to MOST_STEPS while it has followed under SPARSE_ENTRIES.
FEWEST_STEPS, MOST_STEPS, SPARSE_ENTRIES = 4, 16, 1 << 14
MOST_HIDDEN = 64  # of a node's hidden edges become examples
PAIRS_IN_WALK = 1 << 10  # a node with more pairs is walked from again
LEAST_BATCH_PAIRS = 1 << 14
ORDERING_BYTES = 12  # for each node, only while the targets are ordered by popularity


def _within(value: int, least: int, most: int) -> int:
    return max(least, min(value, most))


@dataclass(frozen=True)
class Reach:
    folds: int  # training views, each of which hides a tenth of the training edges
    sources: int  # the most nodes that a view gives examples for
    candidates: int  # of a node
    hard: int  # a node's negatives from its candidates
    random: int  # and from all other targets
    step_entries: int  # the most edges that one step of a walk follows
    row_entries: int  # of a node with more edges, a walk follows so many, evenly spaced
    pool: int  # features are compared with those of so many of the most popular targets

    @classmethod
    def of(cls, nodes: int, edges: int) -> Self:
        step_entries = _within((1 << 31) // nodes, 1 << 12, 1 << 17)
        return cls(
            folds=_within((1 << 21) // max(1, edges), 1, 5),
            sources=1 << 13,
            candidates=100,
            hard=_within(2 * edges // nodes, 4, 24),
            random=4,
            step_entries=step_entries,
            row_entries=step_entries // 8,
            pool=_within((1 << 33) // nodes, 1 << 14, 1 << 15),
        )

    def examples(self, sources: int, hidden: int) -> int:
        """The most examples that so many nodes give, with so many hidden edges among them."""
        return sources * (self.hard + self.random) + min(hidden, sources * MOST_HIDDEN)

    @property
    def walk_entries(self) -> int:
        """The most edges that one walk follows."""
        return SPARSE_ENTRIES + FEWEST_STEPS * self.step_entries

    @property
    def held_entries(self) -> int:
        """The fewest entries of a graph that must be in memory: those of one walk and of its pairs."""
        return 2 * self.walk_entries + PAIRS_IN_WALK * self.row_entries

    def thread_memory(self, nodes: int) -> int:
        return 4 * nodes + (4 * MOST_STEPS + 40) * min(nodes, self.walk_entries) + 8 * self.step_entries

    def memory(self, nodes: int, table_columns: int, graphs: int = 1) -> int:
        """The least bytes of a `Describer`."""
        rows = graphs * (13 * nodes + 4 * min(self.held_entries, nodes * nodes))
        reading = (4 + ORDERING_BYTES) * nodes + min(CHUNK_BYTES, 4 * nodes * table_columns) + 8 * MIB
        pool = min(nodes, self.pool) * (16 * table_columns + 1024 * bool(table_columns))
        batch = LEAST_BATCH_PAIRS * pair_memory(table_columns)
        return rows + reading + pool + batch + self.thread_memory(nodes)

    def seconds(self, sources: int) -> float:
        """Roughly, on one core."""
        return sources * 1e-3


def pair_memory(table_columns: int) -> int:
    """Bytes for each pair of a batch: its inputs, their copies, and rows of the tables."""
    return 1536 + 12 * table_columns
