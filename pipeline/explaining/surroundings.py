"""The nodes around one node, found by reading only their own rows of the CSR."""

from functools import cache, lru_cache
from itertools import repeat
from typing import NamedTuple

import numpy as np

from hopstream.explaining.topics import Leg, Route
from hopstream.stages.graph.build import open_graph
from hopstream.stages.node_types import offsets
from hopstream.storage.csr import Csr
from hopstream.storage.node_types import TypeSchema
from hopstream.storage.schema import StoreSchema
from hopstream.storage.workdir_view import WorkdirView

# A step of a walk goes on from so many nodes at most, and reads so many of their entries in all.
MOST_NODES, MOST_ENTRIES = 512, 1 << 20
# The usual nodes beyond the neighbours are drawn from around so many others, or from so many with more
# than `MOST_NODES`, which cost more and differ less.
USUAL_RINGS, USUAL_LARGE_RINGS = 48, 4


class Reached(NamedTuple):
    nodes: np.ndarray  # ascending
    weights: np.ndarray  # the chance that a random walk ends there
    is_whole: bool = True

    def only(self, mask: np.ndarray) -> "Reached":
        return Reached(self.nodes[mask], self.weights[mask], self.is_whole)

    def heaviest(self) -> "Reached":
        if len(self.nodes) <= MOST_NODES:
            return self
        order = np.lexsort([np.random.default_rng(0).random(len(self.nodes)), -self.weights])
        return self.only(np.sort(order[:MOST_NODES]))._replace(is_whole=False)


class Step(NamedTuple):
    """A CSR whose rows and columns are the merged graph's nodes from `near` and from `far` on."""

    csr: Csr
    near: int = 0
    far: int = 0

    def entries(self, node: int) -> tuple[int, int]:
        start, stop = self.csr.offsets.read_rows(node - self.near, node - self.near + 2).tolist()
        return start, stop

    def taken(self, reached: Reached) -> Reached:
        nodes, weights, is_whole = reached.heaviest()
        ends, chances = [np.empty(0, np.int64)], [np.empty(0)]
        for node, weight in zip(nodes.tolist(), weights, strict=True):
            start, stop = self.entries(node)
            columns, strengths = self.csr.read(start, min(stop, start + MOST_ENTRIES // len(nodes)))
            strengths = strengths if self.csr.weighted else np.ones(len(columns))
            is_whole &= len(columns) == stop - start
            ends.append(self.far + columns.astype(np.int64))
            chances.append(weight * strengths / (strengths.sum() or 1))
        distinct, places = np.unique(np.concatenate(ends), return_inverse=True)
        return Reached(distinct, np.bincount(places, np.concatenate(chances)), is_whole)


class Surroundings:
    """Nodes are numbered as in the merged graph. `home` is the workdir that made the store."""

    def __init__(self, schema: StoreSchema, home: WorkdirView) -> None:
        self.schema, self.home, self.types = schema, home, TypeSchema.of(schema.dataset)
        self._firsts = offsets(self.types.nodes, self.types.nodes) if self.types else {}
        self._whole, self._along = cache(self._open_whole), cache(self._open_along)
        # A node's reasons share their walks, of which each may be large.
        self._walk, self.at = lru_cache(4)(self._take_walk), lru_cache(64)(self._find)

    def _find(self, node: int, route: Route, node_type: str | None) -> Reached | None:
        """The nodes at the end of `route` that no shorter way reaches. None if that cannot be known."""
        steps = self._steps(route)
        shorter = self._steps(Route(route.distance, self.schema.propagation["direction"]))
        if steps is None or shorter is None:
            return None
        nearer = [self._walk(node, shorter[:count]) for count in range(route.distance)]
        if not all(each.is_whole for each in nearer):
            return None
        reached = self._walk(node, steps)
        for each in nearer:
            reached = reached.only(~np.isin(reached.nodes, each.nodes))
        return reached.only(self._are_of(reached.nodes, node_type)).heaviest()

    def _take_walk(self, node: int, steps: tuple[Step, ...]) -> Reached:
        if not steps:
            return Reached(np.array([node]), np.ones(1))
        return steps[-1].taken(self._walk(node, steps[:-1]))

    def usual_nodes(self, starts: np.ndarray, route: Route, node_type: str | None) -> np.ndarray:
        """About one for each of the `starts`. Their mean estimates that of the means of what `at` gives."""
        if route.distance < 2:
            return self._walk_ends(starts, route, node_type)
        # Longer walks would end at hubs far more often.
        rings, random = [], np.random.default_rng(0)
        for start in random.permutation(starts)[:USUAL_RINGS].tolist():
            if (ring := self._find(start, route, node_type)) and len(ring.nodes):
                rings.append(ring)
            if sum(not each.is_whole for each in rings) == USUAL_LARGE_RINGS:
                break
        drawn = (np.resize(random.permutation(each.nodes), -(-len(starts) // len(rings))) for each in rings)
        return np.sort(np.concatenate([starts[:0], *drawn]))

    def _walk_ends(self, starts: np.ndarray, route: Route, node_type: str | None) -> np.ndarray:
        nodes, random = starts, np.random.default_rng(0)
        for step in self._steps(route) or ():
            spans = (step.entries(node) for node in nodes.tolist())
            picks = [int(random.integers(start, stop)) for start, stop in spans if start < stop]
            nodes = np.array([step.far + int(step.csr.read(at, at + 1)[0][0]) for at in picks], np.int64)
        return np.sort(nodes[self._are_of(nodes, node_type)])

    def degrees(self, nodes: np.ndarray, direction: str) -> np.ndarray | None:
        if (step := self._whole(direction)) is None:
            return None
        return np.diff(np.reshape([step.entries(node) for node in nodes.tolist()], (-1, 2)))

    def _are_of(self, nodes: np.ndarray, node_type: str | None) -> np.ndarray:
        if not (self.types and node_type):
            return np.ones(len(nodes), np.bool_)
        first = self._firsts[node_type]
        return (first <= nodes) & (nodes < first + self.types.nodes[node_type])

    def _steps(self, route: Route) -> tuple[Step, ...] | None:
        """None if the workdir no longer holds a graph that it takes."""
        if self.types and route.along:
            nears = [self.types.labelled, *(leg.far for leg in route.along)]
            steps = list(map(self._along, nears, route.along, repeat(route.direction)))
        else:
            steps = [self._whole(route.direction) for _ in range(route.distance)]
        return tuple(filter(None, steps)) if all(steps) else None

    def _open_whole(self, direction: str) -> Step | None:
        graph = open_graph(self.schema.inputs.graph | {"graph.direction": direction}, self.home)
        return Step(graph.csr) if graph else None

    def _open_along(self, near: str, leg: Leg, direction: str) -> Step | None:
        assert self.types and leg.far
        whole, nodes, relations = self.schema.inputs.graph, self.types.nodes, self.types.relations
        edges = whole["source.edges"]["relations"][list(relations).index(leg.relation)][0]
        recipe = whole | {"source.edges": edges, "nodes": nodes[near], "graph.direction": direction}
        if leg.far != near:
            is_forward = near == relations[leg.relation][0]
            recipe |= {"graph.direction": "out" if is_forward else "in", "columns": nodes[leg.far]}
        graph = open_graph(recipe, self.home)
        return Step(graph.csr, self._firsts[near], self._firsts[leg.far]) if graph else None
