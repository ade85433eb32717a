"""The nodes around one node, found by reading only their own rows of the CSR."""

from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from hopstream.explaining.tracing import Route
from hopstream.stages.graph.build import open_graph
from hopstream.stages.node_types import offsets
from hopstream.storage.csr import Csr
from hopstream.storage.node_types import TypeSchema
from hopstream.storage.schema import StoreSchema
from hopstream.storage.workdir_view import WorkdirView

# A step of a walk goes on from so many nodes at most, and reads so many of their entries in all.
MOST_NODES, MOST_ENTRIES = 512, 1 << 20


class Step(NamedTuple):
    """A CSR whose rows and columns are the merged graph's nodes from `near` and from `far` on."""

    csr: Csr
    near: int = 0
    far: int = 0

    def entries(self, node: int) -> tuple[int, int]:
        start, stop = self.csr.offsets.read_rows(node - self.near, node - self.near + 2).tolist()
        return start, stop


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


class Surroundings:
    """Nodes are numbered as in the merged graph. `home` is the workdir that made the store."""

    def __init__(self, schema: StoreSchema, home: WorkdirView) -> None:
        self.schema, self.home, self.types = schema, home, TypeSchema.of(schema.dataset)
        self.steps = cache(self._steps)

    @cached_property
    def firsts(self) -> dict[str, int]:
        """The first node of each type."""
        return offsets(self.types.nodes, self.types.nodes) if self.types else {}

    def at(self, node: int, route: Route, node_type: str | None) -> Reached | None:
        """The nodes at the end of `route` that no shorter way reaches. None if that cannot be known."""
        steps, direction = self.steps(route), self.schema.propagation["direction"]
        shorter = self.steps(Route(max(0, route.distance - 1), direction))
        if steps is None or shorter is None:
            return None
        nearer = _walk(node, shorter)
        if not nearer[-1].is_whole:
            return None
        reached = _walk(node, steps)[-1]
        if route.distance:
            reached = reached.only(~np.isin(reached.nodes, np.concatenate([each.nodes for each in nearer])))
        return reached.only(self._are_of(reached.nodes, node_type)).heaviest()

    def walk_ends(self, starts: np.ndarray, route: Route, node_type: str | None) -> np.ndarray:
        """Where random walks along `route` end. Their mean estimates that of a hop over the `starts`."""
        nodes, random = starts, np.random.default_rng(0)
        for step in self.steps(route) or ():
            spans = (step.entries(node) for node in nodes.tolist())
            picks = [int(random.integers(start, stop)) for start, stop in spans if start < stop]
            nodes = np.array([step.far + int(step.csr.read(at, at + 1)[0][0]) for at in picks], np.int64)
        return np.sort(nodes[self._are_of(nodes, node_type)])

    def degrees(self, nodes: np.ndarray, direction: str) -> np.ndarray | None:
        if (steps := self.steps(Route(1, direction))) is None:
            return None
        return np.diff(np.reshape([steps[0].entries(node) for node in nodes.tolist()], (-1, 2)))

    def _are_of(self, nodes: np.ndarray, node_type: str | None) -> np.ndarray:
        if not (self.types and node_type):
            return np.ones(len(nodes), np.bool_)
        return (self.firsts[node_type] <= nodes) & (
            nodes < self.firsts[node_type] + self.types.nodes[node_type]
        )

    def _steps(self, route: Route) -> list[Step] | None:
        """None if the workdir no longer holds a graph that it takes."""
        if not route.distance:
            return []
        whole = self.schema.inputs.graph | {"graph.direction": route.direction}
        if not (self.types and route.along):
            graph = open_graph(whole, self.home)
            return None if graph is None else [Step(graph.csr)] * route.distance
        steps, near, nodes = [], self.types.labelled, self.types.nodes
        listed = dict(zip(self.types.relations, whole["source.edges"]["relations"], strict=True))
        for name in route.along:
            source, target = self.types.relations[name][:2]
            far = target if near == source else source
            recipe: dict[str, Any] = whole | {"source.edges": listed[name][0], "nodes": nodes[near]}
            if far != near:
                recipe |= {"graph.direction": "out" if near == source else "in", "columns": nodes[far]}
            if (graph := open_graph(recipe, self.home)) is None:
                return None
            steps.append(Step(graph.csr, self.firsts[near], self.firsts[far]))
            near = far
        return steps


def _walk(node: int, steps: list[Step]) -> list[Reached]:
    """What is reached at the start, and after each step."""
    walk = [Reached(np.array([node]), np.ones(1))]
    for step in steps:
        nodes, weights, is_whole = walk[-1].heaviest()
        ends, chances = [np.empty(0, np.int64)], [np.empty(0)]
        for each, weight in zip(nodes.tolist(), weights, strict=True):
            start, stop = step.entries(each)
            columns, strengths = step.csr.read(start, min(stop, start + MOST_ENTRIES // len(nodes)))
            strengths = strengths if step.csr.weighted else np.ones(len(columns))
            is_whole &= len(columns) == stop - start
            ends.append(step.far + columns.astype(np.int64))
            chances.append(weight * strengths / (strengths.sum() or 1))
        distinct, places = np.unique(np.concatenate(ends), return_inverse=True)
        walk.append(Reached(distinct, np.bincount(places, np.concatenate(chances)), is_whole))
    return walk
