"""How alike two nodes' features and hops are, and the targets that are most like a node."""

import numpy as np

from hopstream.stages.links.adjacency import ABSENT, kernel
from hopstream.storage.rows import RowArray

# Unit rows are rounded to so many levels. Their products are then exact, in whatever order BLAS sums them.
LEVELS = 2048
COMPARED_NODES = 64


@kernel
def _products(
    own: np.ndarray, own_rows: np.ndarray, its: np.ndarray, its_rows: np.ndarray, out: np.ndarray
) -> None:
    for pair in range(len(out)):
        total = np.int32(0)
        for column in range(own.shape[1]):
            total += np.int32(own[own_rows[pair], column]) * np.int32(its[its_rows[pair], column])
        out[pair] = total / LEVELS**2


def _unit_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As multiples of 1 / LEVELS; and their lengths."""
    rows = rows.astype(np.float32)
    lengths = np.sqrt(np.square(rows).sum(axis=1))
    rows *= LEVELS / np.maximum(lengths, 1e-20)[:, None]
    return np.rint(rows, out=rows).astype(np.int16), lengths


class Likeness:
    """`pool` holds the targets among which a node's likes are sought."""

    def __init__(self, tables: list[RowArray], pool: np.ndarray) -> None:
        self.tables, self.pool = tables, pool
        self._pool_profiles = self._profiles(pool)

    def _profiles(self, nodes: np.ndarray) -> np.ndarray:
        """A node's features with its neighbours'. That lets nodes of two types be compared."""
        own, *around = (_unit_rows(table.take(nodes))[0] for table in self.tables[:2])
        return _unit_rows(sum(around, own))[0].astype(np.float32)

    def most_alike(self, nodes: np.ndarray, count: int) -> np.ndarray:
        """For each node, up to `count` of the pool, the best first, padded with ABSENT."""
        found, profiles = np.full((len(nodes), count), ABSENT), self._profiles(nodes)
        count = min(count, len(self.pool))
        for first in range(0, len(nodes), COMPARED_NODES):
            here = slice(first, first + COMPARED_NODES)
            unlikeness = -profiles[here] @ self._pool_profiles.T
            best = np.sort(np.argpartition(unlikeness, count - 1)[:, :count])
            order = np.argsort(np.take_along_axis(unlikeness, best, 1), kind="stable")
            found[here, :count] = self.pool[np.take_along_axis(best, order, 1)]
        found[~profiles.any(axis=1)] = ABSENT
        return found

    def inputs(self, nodes: np.ndarray, at: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Of the pairs of `nodes[at]` and `others`: the lengths of each end's rows, then their cosines."""
        distinct, rows = np.unique(np.concatenate([nodes, others]), return_inverse=True)
        own_rows, its_rows = rows[at], rows[len(nodes) :]
        units, lengths = zip(*(_unit_rows(table.take(distinct)) for table in self.tables), strict=True)
        columns = [np.log1p(each[end]) for end in (own_rows, its_rows) for each in lengths]
        for own in units:
            for its in units:
                columns.append(np.empty(len(at), np.float32))
                _products(own, own_rows, its, its_rows, columns[-1])
        return np.column_stack(columns)
