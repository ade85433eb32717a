"""A relation's edges with their times and their own columns."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np

from hopstream.stages.dataset import Edges, EventBatch, Rows
from hopstream.stages.sources.formats.arrays.views import PairEdges


class RelationEvents:
    """`births` has the dates of each end's type, if those say when its nodes came to be."""

    def __init__(self, edges: Edges, births: list[Rows | None]) -> None:
        pairs, self.times, self.values = getattr(edges, "dated", (None, None, None))
        self.edges, self.births = PairEdges(pairs) if pairs else edges, births
        self.name, self.count = self.edges.name, self.edges.count
        self.columns: int = self.values.shape[1] if self.values else 0
        self.identity: Any = {
            "events": self.edges.identity,
            "ends": [each and each.identity for each in births],
        }

    def batches(self, start: int, size: int) -> Iterator[EventBatch]:
        """An edge waits for its ends. One without a date of its own never comes if an end has none."""
        births = [each and next(each.batches(0, each.shape[0]))[:, 0].copy() for each in self.births]
        dated = (rows.batches(start, size) if rows else repeat(None) for rows in (self.times, self.values))
        later = np.fmax if self.times else np.maximum
        for (sources, targets, _), times, values in zip(
            self.edges.batches(start, size), *dated, strict=False
        ):
            times = np.full(len(sources), -np.inf) if times is None else times
            for ends, born in zip((sources, targets), births, strict=True):
                times = times if born is None else later(times, born[ends])
            values = np.empty((len(sources), 0), np.float32) if values is None else values
            yield EventBatch(
                sources,
                targets,
                times if self.times else np.nan_to_num(times, nan=np.inf, posinf=np.inf),
                values,
            )
