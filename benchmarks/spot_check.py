"""Checks sampled rows of a large run against float64 arithmetic on the source files, without the CSR."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numba import njit

from hopstream.stages.sources.formats.arrays.npy import FileRows

BATCH_EDGES = 1 << 23


@njit(nogil=True, cache=True)
def _touching(edges: np.ndarray, flags: np.ndarray, out: np.ndarray) -> int:
    count = 0
    for index in range(len(edges)):
        for end in (0, 1):
            node, other = edges[index, end], edges[index, 1 - end]
            if flags[node >> 3] >> (node & 7) & 1 and node != other:
                out[count] = np.int64(node) << 32 | other
                count += 1
    return count


def neighbours(edges: Path, nodes: int, of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each distinct pair of a node in `of` and its neighbour, by one scan of the edge list."""
    wanted = np.zeros(nodes, bool)
    wanted[of] = True
    flags, out = np.packbits(wanted, bitorder="little"), np.empty(2 * BATCH_EDGES, np.int64)
    found = [
        out[: _touching(batch, flags, out)].copy() for batch in FileRows.npy(edges).batches(0, BATCH_EDGES)
    ]
    pairs = np.sort(np.concatenate(found))
    pairs = pairs[np.append(True, pairs[1:] != pairs[:-1])]
    return pairs >> 32, pairs & 0xFFFFFFFF


class SpotCheck:
    """One NPA step for some nodes, on the symmetrised graph with one self loop each."""

    def __init__(self, edges: Path, nodes: int, sample: np.ndarray) -> None:
        self.sample = sample
        self.rows, self.columns = neighbours(edges, nodes, sample)
        self.involved = np.union1d(sample, self.columns)
        ends = neighbours(edges, nodes, self.involved)[0]
        self.degrees = (
            1 + np.searchsorted(ends, self.involved, "right") - np.searchsorted(ends, self.involved)
        )

    def step(
        self, previous: Callable[[np.ndarray], np.ndarray], sigma: float, temperature: float
    ) -> np.ndarray:
        values = previous(self.involved).astype(np.float64)
        result = []
        for node in self.sample:
            me = np.searchsorted(self.involved, node)
            near = np.append(np.searchsorted(self.involved, self.columns[self.rows == node]), me)
            factors = np.exp(-np.linalg.norm(values[near] - values[me], axis=1) / (2 * sigma**2))
            gathered = factors / np.sqrt(self.degrees[near] * self.degrees[me]) @ values[near]
            cosine = gathered @ values[me] / np.linalg.norm(gathered) / np.linalg.norm(values[me])
            gate = 1 / (1 + np.exp((2 * cosine - 1) / temperature))
            result.append(gate * gathered + (1 - gate) * values[me])
        return np.array(result)
