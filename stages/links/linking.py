"""Which relation's links are predicted, and the edges of each relation in the merged numbering."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from hopstream.stages.dataset import Dataset, EdgeBatch, Edges, Events, Rows
from hopstream.stages.links.reach import Reach
from hopstream.stages.links.view import history_names, input_names
from hopstream.stages.node_types import offsets
from hopstream.stages.timeline import ONLY_RELATION, ONLY_TYPE, UNIT_SECONDS, TimeSchema

LINKS = "links"  # the question's name, and the key of its `Linking` in a data set's description
BATCH_EDGES = 1 << 17
GROUP_PAIRS = 1 << 17  # are described and scored together
ALL_RELATIONS, RECENT = "all relations", "recent edges"
TABLES = ("features", "features at 1 hop", "features at 2 hops")
# Examples at the times of edges are mostly of busy pairs. This input keeps their odds from those of a span.
AT_MOMENT = "is asked at the time of an edge"
SPANS_IN_DATA = 20  # if no span is set


@dataclass(frozen=True)
class Linking:
    """It is saved with the store, so that new data is described as the training data was."""

    relation: str
    source: str  # the types of its ends
    target: str
    directed: bool
    has_other_relations: bool
    has_features: bool
    listed_types: tuple[str, ...]  # whose nodes a file lists, so that one may have no edge
    span: float | None  # None if the relation has no dates
    seed: int
    reach: Reach

    @property
    def two_types(self) -> bool:
        return self.source != self.target

    @property
    def is_mutual(self) -> bool:
        """Whether an edge links each of its ends to the other."""
        return not (self.directed or self.two_types)

    @property
    def graph_names(self) -> list[str]:
        return ["", *[ALL_RELATIONS] * self.has_other_relations, *[RECENT] * bool(self.span)]

    @property
    def input_names(self) -> list[str]:
        names = input_names(self.graph_names, self.two_types, self.directed, TABLES * self.has_features)
        return names + ([*history_names(), AT_MOMENT] if self.span else [])

    @property
    def pair_bytes(self) -> int:
        return 16 * len(self.input_names) + 256 + 512 * bool(self.span)

    def group_memory(self, nodes: int) -> int:
        """Bytes for a group of pairs as their inputs are joined, with a few masks of the nodes."""
        return min(GROUP_PAIRS, nodes * max(nodes, self.reach.candidates)) * self.pair_bytes + 4 * nodes

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"listed_types": list(self.listed_types)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        return cls(
            **{**saved, "listed_types": tuple(saved["listed_types"]), "reach": Reach(**saved["reach"])}
        )


def default_span(time: TimeSchema, relation: str) -> float:
    """A twentieth of the time that the edges cover, in whole units as coarse as their times are."""
    first, last = time.relations[relation].first, time.relations[relation].last
    span = (last - first) / SPANS_IN_DATA or 1
    units = [size for name, size in UNIT_SECONDS.items() if name != "week"] if time.clock.has_dates else [1]
    unit = next((unit for unit in units if unit <= span or first % unit == last % unit == 0), None)
    return float(unit * math.ceil(span / unit)) if unit else span


class Ends(NamedTuple):
    """Some edges, as int64 nodes of the merged graph. `times` is None if they are undated."""

    sources: np.ndarray
    targets: np.ndarray
    times: Any


class Relation(NamedTuple):
    listed: Edges | Events
    is_dated: bool
    sources: range  # the nodes of its ends' types
    targets: range

    def batches(self, start: int = 0) -> Iterator[Ends]:
        from hopstream.stages.graph.keys import check_edges

        nodes = max(len(self.sources), len(self.targets))
        batches: Iterator[Any] = self.listed.batches(start, BATCH_EDGES)
        for number, batch in enumerate(batches):
            check_edges(
                EdgeBatch(batch.sources, batch.targets), start + number * BATCH_EDGES, nodes, self.listed.name
            )
            sources = batch.sources.astype(np.int64) + self.sources.start
            targets = batch.targets.astype(np.int64) + self.targets.start
            yield Ends(sources, targets, batch.times if self.is_dated else None)


def type_ranges(dataset: Dataset) -> dict[str, range]:
    counts = dataset.typed.schema.nodes if dataset.typed else {ONLY_TYPE: dataset.nodes}
    return {name: range(first, first + counts[name]) for name, first in offsets(counts, counts).items()}


def type_ids(dataset: Dataset, node_type: str) -> Rows | None:
    """None if the ids are the type's node numbers."""
    return dataset.typed.ids.get(node_type) if dataset.typed else dataset.node_ids


def relations_of(dataset: Dataset) -> dict[str, Relation]:
    """Events of one node are left out."""
    ranges, events = type_ranges(dataset), dataset.timeline.events if dataset.timeline else {}
    edges = dataset.typed.edges if dataset.typed else {ONLY_RELATION: dataset.edges}
    found = {}
    for name, listed in edges.items():
        ends = dataset.typed.schema.relations[name][:2] if dataset.typed else (ONLY_TYPE, ONLY_TYPE)
        is_dated = bool(listed.count and name in events)
        found[name] = Relation(events[name] if is_dated else listed, is_dated, *map(ranges.__getitem__, ends))
    return found
