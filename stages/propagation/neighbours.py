"""A seeded sample of each kept node's neighbours, and their rows of a matrix."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hopstream.stages.graph.build import Graph
from hopstream.stages.sampling import entries_at, node_draws
from hopstream.stages.selection import Selection
from hopstream.storage.csr import Csr
from hopstream.storage.rows import CHUNK_BYTES, RowArray
from hopstream.storage.schema import SAMPLED_NEIGHBOURS
from hopstream.storage.workdir import Workdir

BATCH_ROWS = 1 << 15
NO_NEIGHBOUR = -1


def neighbours_recipe(graph: dict[str, Any], kept: Any) -> dict[str, Any]:
    return {"sampled neighbours": SAMPLED_NEIGHBOURS, "graph": graph, "of": kept}


def sampling_memory(nodes: int, kept: int) -> int:
    """Bytes for a mask, the numbers of the sampled nodes unless all are kept, and some chunks."""
    numbers = 0 if kept == nodes else 8 * min(nodes, SAMPLED_NEIGHBOURS * kept)
    return 2 * nodes + numbers + 4 * min(CHUNK_BYTES, 4096 * nodes)


@dataclass(frozen=True)
class Neighbours:
    picks: RowArray  # (kept rows, SAMPLED_NEIGHBOURS) node numbers, padded with NO_NEIGHBOUR
    reached: Selection | None  # the nodes among them; None if all nodes are kept

    @classmethod
    def of(cls, graph: Graph, kept: Selection | None, workdir: Workdir) -> Self:
        recipe, csr = neighbours_recipe(graph.recipe, kept and kept.recipe), graph.csr
        shape = (kept.count if kept else csr.rows, SAMPLED_NEIGHBOURS)
        picks = workdir.array("neighbours", recipe, shape, np.int64, lambda: _sampled(csr, kept))
        if kept is None:
            return cls(picks, None)
        if (reached := Selection.reuse({"reached": recipe}, workdir)) is None:
            mask = np.zeros(csr.rows, np.bool_)
            mask[0] = True  # so that no array is empty
            for batch in picks.batches(size=BATCH_ROWS):
                mask[batch[batch != NO_NEIGHBOUR]] = True
            reached = Selection.save({"reached": recipe}, mask, workdir)
        return cls(picks, reached)

    def rows_of(self, source: RowArray, start: int, memory: int) -> Iterator[np.ndarray]:
        """(kept rows, neighbours, columns) from `start` on, with zeros for missing neighbours.

        `source` has the rows of `reached`. It is read once for each band that fits in `memory` bytes.
        """
        numbers = np.flatnonzero(self.reached.mask()) if self.reached else None
        band = max(1, memory // (SAMPLED_NEIGHBOURS * (3 * source.row_bytes + 64)))
        for picks in self.picks.batches(start, band):
            nodes = picks.clip(0).ravel()
            values = source.take(nodes if numbers is None else np.searchsorted(numbers, nodes))
            values[picks.ravel() == NO_NEIGHBOUR] = 0
            yield values.reshape(*picks.shape, -1)


def _sampled(csr: Csr, kept: Selection | None) -> Iterator[np.ndarray]:
    """Evenly spaced among a node's entries, from a random start, so that none is drawn twice."""
    slots = np.arange(SAMPLED_NEIGHBOURS)
    for first in range(0, csr.rows, BATCH_ROWS):
        stop = min(csr.rows, first + BATCH_ROWS)
        rows = np.flatnonzero(kept.flags.read_rows(first, stop)) if kept else np.arange(stop - first)
        offsets = csr.offsets.read_rows(first, stop + 1)
        degrees = np.diff(offsets)[rows, None]
        span, present = np.maximum(degrees, SAMPLED_NEIGHBOURS), slots < degrees
        start = (node_draws(first + rows, purpose=1)[:, None] * span).astype(np.int64)
        entries = offsets[rows, None] + (start + slots * span) // SAMPLED_NEIGHBOURS
        picks = np.full(present.shape, NO_NEIGHBOUR)
        picks[present] = entries_at(csr, entries[present])[0]
        yield picks
