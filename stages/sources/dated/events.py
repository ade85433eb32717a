"""A relation's edges with their times and their own columns, and what they show of the labelled nodes."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from hopstream.stages.dataset import Edges, EventBatch, Rows, Timeline
from hopstream.stages.node_types import BATCH_EDGES
from hopstream.stages.sources.formats.arrays.views import PairEdges


class ExampleBatch(NamedTuple):
    """Labelled nodes at dates, in the order of node and date."""

    nodes: np.ndarray
    dates: np.ndarray
    labels: np.ndarray
    previous: np.ndarray
    roles: np.ndarray


class RelationEvents:
    """`births` has the dates of each end's type, if those say when its nodes came to be.

    Without them, the edges are undated, and come before every date.
    """

    def __init__(self, edges: Edges, births: Sequence[Rows | None] = ()) -> None:
        dated: tuple[Rows | None, ...] = getattr(edges, "dated", (None, None, None))
        pairs, self.times, self.values = dated
        self.edges, self.births = PairEdges(pairs) if pairs else edges, births
        self.name, self.count, identity = self.edges.name, self.edges.count, self.edges.identity
        self.columns: int = self.values.shape[1] if self.values else 0
        ends = [each and each.identity for each in births]
        self.identity: Any = {"events": identity, "ends": ends} if births else {"undated": identity}

    def batches(self, start: int, size: int) -> Iterator[EventBatch]:
        """An edge waits for its ends. One without a date of its own never comes if an end has none."""
        births = {
            end: next(rows.batches(0, rows.shape[0]))[:, 0] for end, rows in enumerate(self.births) if rows
        }
        dated = (rows.batches(start, size) if rows else repeat(None) for rows in (self.times, self.values))
        for edges, own, values in zip(self.edges.batches(start, size), *dated, strict=False):
            ends = [born[edges[end]] for end, born in births.items()]
            if own is None:
                times = reduce(np.maximum, ends, np.full(len(edges.sources), -np.inf))
                times[np.isnan(times)] = np.inf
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
