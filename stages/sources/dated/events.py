"""A relation's edges with their times and their own columns."""

from collections.abc import Iterator
from functools import reduce
from itertools import repeat
from typing import Any

import numpy as np

from hopstream.stages.dataset import Edges, EventBatch, Rows, Timeline
from hopstream.stages.node_types import BATCH_EDGES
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


def labelled_events(timeline: Timeline, relation: str) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The labelled nodes' events: their nodes, times and values. A self loop counts once."""
    ends = timeline.schema.relations[relation].ends_at(timeline.labelled)
    for batch in timeline.events[relation].batches(0, BATCH_EDGES) if ends else ():
        yield batch[ends[0]], batch.times, batch.values
        if len(ends) == 2:
            other = batch.sources != batch.targets
            yield batch.targets[other], batch.times[other], batch.values[other]


def first_times(timeline: Timeline, nodes: range) -> np.ndarray:
    """When each of these labelled nodes came to be or had its first event; infinite if never."""
    first = np.full(len(nodes) + 1, np.inf)
    if timeline.labelled in timeline.schema.dated_types:
        born = next(timeline.node_dates[timeline.labelled].batches(nodes.start, len(nodes)))[:, 0]
        np.fmin(first[:-1], born, out=first[:-1])
    for relation in timeline.events:
        for ends, times, _ in labelled_events(timeline, relation):
            np.minimum.at(first, places_among(ends, nodes), times)
    return first[:-1]


def places_among(ends: np.ndarray, nodes: range) -> np.ndarray:
    """Each node's place in the range, or else the one after its last. A smaller number wraps round."""
    return np.minimum(ends.astype(np.uint32) - np.uint32(nodes.start), len(nodes)).astype(np.intp)
