"""Which neighbours a node may gather from, where a split by date hides the later nodes from the earlier."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from hopstream.stages.dataset import EdgeBatch, Edges


class Sight(NamedTuple):
    """A dated node sees those that are no later, and any other node those before the `horizon`.

    A node without a date is seen by all.
    """

    times: Callable[[], np.ndarray]  # of the labelled type's nodes, with NaN for none
    horizon: float  # the start of validation
    firsts: tuple[int | None, int | None]  # that type's first number among the sources, and the targets

    def sees(self, gathering: np.ndarray, gathered: np.ndarray, end: int) -> np.ndarray:
        """For each pair of nodes. `end` is that of the former: 0 for sources, and 1 for targets."""
        own, theirs = self._times(gathering, end), self._times(gathered, 1 - end)
        return ~np.where(np.isnan(own), theirs >= self.horizon, theirs > own)

    def early(self, nodes: int) -> np.ndarray:
        """Which of a whole graph's nodes are not dated in validation or later."""
        return ~(self._times(np.arange(nodes), 0 if self.firsts[0] is not None else 1) >= self.horizon)

    def _times(self, nodes: np.ndarray, end: int) -> np.ndarray:
        found, times = np.full(len(nodes), np.nan), self.times()
        if (first := self.firsts[end]) is not None:
            places = nodes.astype(np.int64) - first
            is_labelled = (places >= 0) & (places < len(times))
            found[is_labelled] = times[places[is_labelled]]
        return found


class SightedEdges:
    """Edges, of which the CSR keeps only the entries that `sight` allows. `dates` identify its times."""

    def __init__(self, edges: Edges, sight: Sight, dates: Any) -> None:
        self.edges, self.sight = edges, sight
        self.name, self.count, self.weighted = edges.name, edges.count, edges.weighted
        self.identity = {
            "edges": edges.identity,
            "weighted": edges.weighted,
            "no later than": [dates, sight.horizon],
        }

    def batches(self, start: int, size: int) -> Iterator[EdgeBatch]:
        return self.edges.batches(start, size)


def sight_of(edges: Edges) -> Sight | None:
    return getattr(edges, "sight", None)
