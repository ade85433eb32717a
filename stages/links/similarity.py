"""The nodes most like some others, by an exact search that reads the hops or the graph a block at a time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hopstream.stages.links.adjacency import kernel
from hopstream.stages.links.candidates import best
from hopstream.storage.csr import WINDOW_ENTRIES, Csr
from hopstream.storage.machine.libraries import MIB
from hopstream.storage.rows import CHUNK_BYTES, RowArray

ASKED_TOGETHER = 64  # one bit of a mask for each
BLOCK_ROWS, BLOCK_VALUES = 1 << 13, 1 << 20

# For some nodes, blocks of (the first other, similarities of shape (others, nodes)).
Measure = Callable[[np.ndarray], Iterator[tuple[int, np.ndarray]]]


class Similar(NamedTuple):
    asked: np.ndarray  # a place among the nodes that were asked about
    ranks: np.ndarray
    others: np.ndarray
    scores: np.ndarray


def search_memory(nodes: int, width: int, found: int) -> int:
    """`width` is that of the hops, or 0 to search the graph. `found` is the number of rows of the answer."""
    return (CHUNK_BYTES + 12 * ASKED_TOGETHER * width if width else 8 * nodes) + 128 * found + 48 * MIB


def most_similar(measure: Measure, nodes: np.ndarray, top: int) -> Similar:
    """Each node's `top` others with a similarity above 0. Ties go to the earlier node."""
    groups = []
    for start in range(0, len(nodes), ASKED_TOGETHER):
        found = _search(measure, nodes[start : start + ASKED_TOGETHER], top)
        groups.append(found._replace(asked=start + found.asked))
    return Similar(*map(np.concatenate, zip(*groups, strict=True)))


def _search(measure: Measure, nodes: np.ndarray, top: int) -> Similar:
    nothing = np.empty(0, np.int64)
    found, to_beat = Similar(nothing, nothing, nothing, np.empty(0)), np.zeros(len(nodes))
    for first, scores in measure(nodes):
        rows, asked = np.nonzero(
            (scores > to_beat) & (np.arange(first, first + len(scores))[:, None] != nodes)
        )
        others, values = np.append(found.others, first + rows), np.append(found.scores, scores[rows, asked])
        order = np.argsort(asked := np.append(found.asked, asked), kind="stable")
        kept, ranks = best(asked[order], others[order], values[order], top)
        found = Similar(asked[order[kept]], ranks, others[order[kept]], values[order[kept]])
        to_beat[found.asked[ranks == top]] = found.scores[ranks == top]
    return found


def by_hops(hops: list[RowArray], nodes: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The mean, over the hops, of the cosine of two nodes' rows."""
    rows, width = hops[0].shape
    size = max(1, min(BLOCK_ROWS, BLOCK_VALUES // width))
    asked = [_unit(hop.take(nodes)).T / len(hops) for hop in hops]
    for first in range(0, rows, size):
        blocks = (_unit(hop.read_rows(first, min(rows, first + size))) for hop in hops)
        yield first, np.sum([block @ own for block, own in zip(blocks, asked, strict=True)], axis=0)


def _unit(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float64)
    return rows / np.maximum(np.sqrt(np.einsum("ij,ij->i", rows, rows)), 1e-300)[:, None]


def by_neighbours(csr: Csr, among: range, nodes: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The cosine of two nodes' sets of neighbours. Each set includes its own node."""
    masks, sizes = np.zeros(csr.rows, np.uint64), np.empty(len(nodes))
    for bit, node in enumerate(nodes.tolist()):
        members = np.append(csr.read(*csr.offsets.read_rows(node, node + 2).tolist())[0], node)
        masks[members] |= np.uint64(1 << bit)
        sizes[bit] = len(members)
    for first in range(among.start, among.stop, BLOCK_ROWS):
        offsets = csr.offsets.read_rows(first, min(among.stop, first + BLOCK_ROWS) + 1)
        shared, itself = np.zeros((len(offsets) - 1, len(nodes))), np.arange(len(offsets))
        _count_members(masks, itself, (first + itself).astype(np.uint32), shared)
        for low in range(offsets[0], offsets[-1], WINDOW_ENTRIES):
            columns = csr.read(low, min(int(offsets[-1]), low + WINDOW_ENTRIES))[0]
            _count_members(masks, np.clip(offsets - low, 0, len(columns)), columns, shared)
        yield first, shared / np.sqrt(np.outer(np.diff(offsets) + 1, sizes))


@kernel
def _count_members(masks: np.ndarray, offsets: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """Add to `out[row, bit]` the row's columns whose mask has that bit."""
    for row in range(len(out)):
        for column in columns[offsets[row] : offsets[row + 1]]:
            mask = masks[column]
            if mask:
                for bit in range(out.shape[1]):
                    out[row, bit] += (mask >> np.uint64(bit)) & np.uint64(1)
