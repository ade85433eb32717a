"""A relation's edges with their times and their own columns."""

from collections.abc import Iterator
from functools import reduce
from itertools import repeat
from typing import Any

import numpy as np

from hopstream.stages.dataset import Edges, EventBatch, Rows
from hopstream.stages.sources.formats.arrays.views import PairEdges


class RelationEvents:
    """`births` has the dates of each end's type, if those say when its nodes came to be."""

    def __init__(self, edges: Edges, births: list[Rows | None]) -> None:
        dated: tuple[Rows | None, ...] = getattr(edges, "dated", (None, None, None))
        pairs, self.times, self.values = dated
        self.edges, self.births = PairEdges(pairs) if pairs else edges, births
        self.name, self.count = self.edges.name, self.edges.count
        self.columns: int = self.values.shape[1] if self.values else 0
        self.identity: Any = {
            "events": self.edges.identity,
            "ends": [each and each.identity for each in births],
        }

    def batches(self, start: int, size: int) -> Iterator[EventBatch]:
        """An edge waits for its ends. One without a date of its own never comes if an end has none."""
        births = {
            end: next(rows.batches(0, rows.shape[0]))[:, 0] for end, rows in enumerate(self.births) if rows
        }
        dated = (rows.batches(start, size) if rows else repeat(None) for rows in (self.times, self.values))
        for edges, own, values in zip(self.edges.batches(start, size), *dated, strict=False):
            ends = [born[edges[end]] for end, born in births.items()]
            if own is None:
                times = np.nan_to_num(np.maximum.reduce(ends), nan=np.inf)
            else:
                times = reduce(np.fmax, ends, own)
            values = np.empty((len(times), 0), np.float32) if values is None else values
            yield EventBatch(edges.sources, edges.targets, times, values)
