"""A graph with several types of node and edge, and the one graph that merging its types gives.

The merged graph numbers the types one after another, the labelled type first.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from hopstream.stages.dataset import MAX_NODES, MAX_WIDTH, Dataset, EdgeBatch, Edges, TypedGraph
from hopstream.stages.sight import Sight, sight_of
from hopstream.storage.errors import InputError
from hopstream.storage.node_types import TYPE_FEATURES, TYPES
from hopstream.storage.rows import rebatch
from hopstream.storage.schema import FEATURE_KEYS

EDGE_RECORD = np.dtype([("source", np.uint32), ("target", np.uint32), ("weight", np.float32)])
BATCH_EDGES, BATCH_VALUES = 1 << 17, 1 << 19


def offsets(names: Iterable[str], sizes: Mapping[str, int]) -> dict[str, int]:
    """Gives where each begins if they are laid end to end."""
    listed = list(names)
    return dict(zip(listed, accumulate((sizes[name] for name in listed), initial=0), strict=False))


class Placed(NamedTuple):
    """A relation's edges, with what to add to their ends. `flipped` then swaps the two."""

    edges: Edges
    first_source: int
    first_target: int
    flipped: bool = False


class StackedEdges:
    """Several relations as one list of edges. One without weights has weights of 1."""

    def __init__(self, name: str, parts: list[Placed]) -> None:
        self.name, self.parts = name, parts
        self.count = sum(part.edges.count for part in parts)
        self.weighted = any(part.edges.weighted for part in parts)
        listed = [[part.edges.identity, *part[1:]] for part in parts]
        self.identity: Any = {"relations": listed, "weighted": self.weighted}
        self.sight = _stacked_sight(parts)

    def batches(self, start: int, size: int) -> Iterator[EdgeBatch]:
        for batch in rebatch(self._records(start), size):
            yield EdgeBatch(batch["source"], batch["target"], batch["weight"] if self.weighted else None)

    def _records(self, skip: int) -> Iterator[np.ndarray]:
        for edges, first_source, first_target, flipped in self.parts:
            for batch in edges.batches(skip, BATCH_EDGES) if skip < edges.count else ():
                records = np.empty(len(batch.sources), EDGE_RECORD)
                ends = (
                    batch.sources.astype(np.int64) + first_source,
                    batch.targets.astype(np.int64) + first_target,
                )
                records["source"], records["target"] = ends[::-1] if flipped else ends
                records["weight"] = 1 if batch.weights is None else batch.weights
                yield records
            skip = max(0, skip - edges.count)


def _stacked_sight(parts: list[Placed]) -> Sight | None:
    found: Sight | None = None
    firsts: list[int | None] = [None, None]
    for edges, *shifts, flipped in parts:
        if sight := sight_of(edges):
            found = sight
            for end, first in enumerate(sight.firsts):
                if first is not None:
                    firsts[end ^ flipped] = first + shifts[end]
    return found and found._replace(firsts=(firsts[0], firsts[1]))


def in_columns(batches: Iterable[np.ndarray], first: int, width: int) -> Iterator[np.ndarray]:
    """Rows of `width` columns that are zero but for the given ones, which begin at column `first`."""
    height = max(1, BATCH_VALUES // width)
    for batch in batches:
        for at in range(0, len(batch), height):
            rows = batch[at : at + height]
            yield np.pad(rows, ((0, 0), (first, width - first - rows.shape[1])))


class MergedFeatures:
    """Each type's features in its columns. A type without any has zeros here, which hop 0 fills."""

    def __init__(self, graph: TypedGraph, identity: Any, shape: tuple[int, ...]) -> None:
        self.graph, self.identity, self.shape, self.name = graph, identity, shape, "the features of all types"
        self.dtype: np.dtype = np.dtype(np.float32)

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        return rebatch(self._rows(start), size)

    def _rows(self, skip: int) -> Iterator[np.ndarray]:
        schema, width = self.graph.schema, self.shape[1]
        height, columns = max(1, BATCH_VALUES // width), schema.columns
        for name, nodes in schema.nodes.items():
            firsts = range(skip, nodes, height)
            batches: Iterable[np.ndarray] = (np.empty((min(height, nodes - at), 0)) for at in firsts)
            if firsts and name in self.graph.features:
                batches = self.graph.features[name].batches(skip, height)
            yield from (rows.astype(self.dtype) for rows in in_columns(batches, columns[name].start, width))
            skip = max(0, skip - nodes)


def merged(labelled: Dataset, graph: TypedGraph, descriptions: Mapping[str, Any]) -> Dataset:
    """`labelled` has the labelled type's ids, labels and splits. `descriptions` are of the features."""
    schema = graph.schema
    nodes, width = sum(schema.nodes.values()), schema.merged_width
    if nodes > MAX_NODES or width > MAX_WIDTH:
        raise InputError(
            f"The types have {nodes:,} nodes and {width:,} feature columns together, but at most "
            f"{MAX_NODES:,} and {MAX_WIDTH:,} are supported. Leave out a type, or reduce its features."
        )
    first = offsets(schema.nodes, schema.nodes)
    parts = [
        Placed(graph.edges[name], first[each.source], first[each.target])
        for name, each in schema.relations.items()
    ]
    edges = StackedEdges("the edges of all relations", parts)
    own = {name: rows.identity for name, rows in graph.features.items()}
    identity: dict[str, Any] = {"types": [[count, own.get(name)] for name, count in schema.nodes.items()]}
    if schema.shares_columns:
        identity["first columns"] = [each.start for each in schema.columns.values()]
    if len(graph.features) < len(schema.nodes):
        identity["filled along"] = edges.identity
    if all("ones" in each for each in own.values()):
        identity["ones"] = nodes
    description = {key: value for key, value in labelled.description.items() if key not in FEATURE_KEYS}
    about = {
        name: {key: each[key] for key in FEATURE_KEYS if key in each} for name, each in descriptions.items()
    }
    return replace(
        labelled,
        nodes=nodes,
        edges=edges,
        features=MergedFeatures(graph, identity, (nodes, width)),
        description=description | {TYPES: schema.to_json(), TYPE_FEATURES: about},
        typed=graph,
    )
