"""What the directions of the edges say of a pair: the columns that `view.DIRECTION_NAMES` names."""

import numpy as np

from hopstream.stages.links.adjacency import Lists, degrees_of, holds, kernel, read_lists
from hopstream.storage.csr import Csr

OTHER_ENTRIES = 128  # of the other end's row are looked at


@kernel
def _count_shared(
    own: Lists, own_rows: np.ndarray, its: Lists, its_rows: np.ndarray, out: np.ndarray
) -> None:
    for pair in range(len(out)):
        row, its_row = own_rows[pair], its_rows[pair]
        neighbours = own.values[own.offsets[row] : own.offsets[row + 1]]
        for neighbour in its.values[its.offsets[its_row] : its.offsets[its_row + 1]]:
            out[pair] += holds(neighbours, neighbour)


class Directions:
    def __init__(self, outward: Csr, inward: Csr) -> None:
        self.graphs = outward, inward
        self.degrees = [degrees_of(graph) for graph in self.graphs]

    def inputs(self, nodes: np.ndarray, at: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Of the pairs of `nodes[at]` and `others`."""
        own = [read_lists(graph, nodes) for graph in self.graphs]
        columns = [degrees[end] for end in (nodes[at], others) for degrees in self.degrees]
        columns.append(own[1].hold(at, others))
        distinct, its_rows = np.unique(others, return_inverse=True)
        for graph, degrees in zip(self.graphs, self.degrees, strict=True):
            its = read_lists(graph, distinct, OTHER_ENTRIES)
            for lists in own:
                shared = np.zeros(len(at))
                _count_shared(lists, at, its, its_rows, shared)
                columns.append(shared * np.maximum(1, degrees[others] / OTHER_ENTRIES))
        return np.log1p(np.column_stack(columns)).astype(np.float32)
