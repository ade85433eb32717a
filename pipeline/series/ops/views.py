"""A view of the graph: the CSRs and the features' hops that remain when some edges are held out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hopstream.jobs.costs import graph_cost, mean_cost
from hopstream.jobs.estimates import Estimate, Forecast
from hopstream.jobs.extent import Extent
from hopstream.jobs.recipes import Recipe, Recipes
from hopstream.series.ops.components import Projected
from hopstream.series.ops.op import Op, Shape, Work
from hopstream.stages.dataset import Dataset, Edges
from hopstream.stages.graph.build import Graph, build_graph, graph_pieces, graph_recipe
from hopstream.stages.graph.layout import SortLayout
from hopstream.stages.kernels.interface import Rule
from hopstream.stages.links.holdout import SURVEYED_EDGES, Holdout, ShownEdges, node_keys, surveyed
from hopstream.stages.links.linking import (
    ALL_RELATIONS,
    BATCH_EDGES,
    RECENT,
    TABLES,
    Linking,
    relations_of,
    type_ids,
    type_ranges,
)
from hopstream.stages.links.view import View
from hopstream.stages.node_types import in_columns, offsets
from hopstream.stages.propagation.engine.held import HeldHops
from hopstream.stages.propagation.engine.operator import build_operator
from hopstream.stages.settings import GraphSettings
from hopstream.storage.machine.libraries import MIB, SORTING, Libraries
from hopstream.storage.rows import RowArray

if TYPE_CHECKING:
    from hopstream.stages.links.snapshot import Snapshot

# The walks' kernels, and compiling them.
WALKING: Libraries = SORTING | {"hopstream.stages.links.describing": 96 * MIB}
BOTH_WAYS = GraphSettings()
HIDING_BYTES = 96 * BATCH_EDGES
HIDING_SECONDS_PER_EDGE = 40e-9


def _relations_identity(dataset: Dataset) -> dict[str, Any]:
    relations = relations_of(dataset).items()
    return {name: [each.listed.identity, each.sources.start, each.targets.start] for name, each in relations}


@dataclass(frozen=True)
class Survey(Op):
    """What `surveyed` finds. A saved model brings its own answers as `copies` and `repeat`."""

    linking: Linking
    copies: tuple[str, ...] | None = None
    repeat: bool = False
    kind, is_lasting = "survey", True

    def recipe(self, recipes: Recipes) -> Recipe:
        if self.copies is not None:
            return {"copies": list(self.copies), "repeat": self.repeat}
        asked = {"source.labels.relation": self.linking.relation, "dated": bool(self.linking.span)}
        return asked | {"source.edges": _relations_identity(recipes.dataset)}

    def memory(self, extent: Extent) -> int:
        return HIDING_BYTES + 128 * min(extent.edges, SURVEYED_EDGES)

    def make(self, work: Work) -> None:
        recipe = self.recipe(work.recipes)
        found = surveyed(work.job.dataset, self.linking) if self.copies is None else recipe
        work.workdir.artefact(self.kind, recipe).seal(found)

    def found(self, work: Work) -> dict[str, Any]:
        work.make(self)
        return work.workdir.artefact(self.kind, self.recipe(work.recipes)).info


@dataclass(frozen=True)
class NodeKeys(Op):
    seed: int
    kind = "keys"

    def recipe(self, recipes: Recipes) -> Recipe:
        ranges = type_ranges(recipes.dataset)
        ids = {name: type_ids(recipes.dataset, name) for name in ranges}
        types = [[name, len(ranges[name]), each and each.identity] for name, each in ids.items()]
        return {"keys of": types, "source.seed": self.seed}

    def shape(self, extent: Extent) -> Shape:
        return Shape(extent.nodes, 1, "uint32")

    def make(self, work: Work) -> None:
        work.write(self, (keys[:, None] for keys in node_keys(work.job.dataset, self.seed)))


def keys_in(work: Work, keys: NodeKeys | None) -> np.ndarray:
    return work.read(keys).read_rows()[:, 0] if keys else np.empty(0, np.uint32)


@dataclass(frozen=True)
class ViewGraph(Op):
    """One of `Linking.graph_names`, with the edges that the holdout shows."""

    survey: Survey
    holdout: Holdout
    keys: NodeKeys | None
    name: str = ""
    settings: GraphSettings = BOTH_WAYS
    kind = "graph"

    def _edges(self, recipes: Recipes, work: Work | None = None) -> Edges:
        """Without `work`, they serve only to name the graph."""
        dataset, linking, relations = recipes.dataset, self.survey.linking, relations_of(recipes.dataset)
        if self.holdout == Holdout() and len(relations) == 1 and not dataset.edges.weighted:
            return dataset.edges
        keys = self.keys and self.keys.recipe(recipes)
        shown = [self.name, *self.holdout, linking.relation, linking.directed, linking.span, keys]
        identity = {"shown": shown, "of": _relations_identity(dataset), "survey": self.survey.recipe(recipes)}
        predicted = relations.pop(linking.relation)
        copies = self.survey.found(work)["copies"] if work else ()
        others = [
            each for name, each in relations.items() if name not in copies and self.name == ALL_RELATIONS
        ]
        hashes = keys_in(work, self.keys) if work else np.empty(0)
        return ShownEdges(predicted, others, linking, self.holdout, hashes, identity, self.name == RECENT)

    def recipe(self, recipes: Recipes) -> Recipe:
        return graph_recipe(self._edges(recipes), recipes.dataset.nodes, self.settings)

    def artefacts(self, recipes: Recipes) -> list[Recipe]:
        return graph_pieces(self.recipe(recipes))

    def shape(self, extent: Extent) -> Shape:
        """Its entries and what it keeps for each node, so that the plan knows what deleting it frees."""
        return Shape(SortLayout.of(extent.edges, False, self.settings).keys + 8 * extent.nodes, 1, "uint32")

    def make(self, work: Work) -> None:
        self._built(self._edges(work.recipes, work), work)

    def open(self, work: Work) -> Graph:
        work.make(self)
        return self._built(self._edges(work.recipes), work)

    def _built(self, edges: Edges, work: Work) -> Graph:
        runtime = replace(work.hop_runtime, memory=work.runtime.memory - HIDING_BYTES)
        return build_graph(edges, work.extent.nodes, self.settings, work.workdir, runtime)

    def applied_to(self, forecast: Forecast) -> Forecast:
        layout = SortLayout.of(forecast.sizes.edges, False, self.settings)
        return forecast.altered(layout=layout, libraries=forecast.libraries | WALKING)

    def estimate(self, forecast: Forecast) -> Estimate:
        cost, sizes = graph_cost(self.applied_to(forecast)), forecast.sizes
        least = cost.least_memory + HIDING_BYTES + 4 * sizes.nodes
        seconds = (cost.seconds or 0) + HIDING_SECONDS_PER_EDGE * sizes.edges
        return replace(cost, least_memory=least, memory=max(least, cost.memory), seconds=seconds)


@dataclass(frozen=True)
class PlacedFeatures(Op):
    """Each type's features in columns of their own. The merged hop 0 would not do: it reads every edge."""

    types: tuple[str, ...]
    features: tuple[Projected, ...]

    @property
    def inputs(self) -> tuple[Op, ...]:
        return self.features

    def recipe(self, recipes: Recipes) -> Recipe:
        placed = {name: op.recipe(recipes) for name, op in zip(self.types, self.features, strict=True)}
        return {
            "placed": placed,
            "types": [[name, len(n)] for name, n in type_ranges(recipes.dataset).items()],
        }

    def shape(self, extent: Extent) -> Shape:
        return Shape(extent.nodes, sum(op.shape(extent).columns for op in self.features), "float16")

    def make(self, work: Work) -> None:
        arrays = dict(zip(self.types, map(work.read, self.features), strict=True))
        firsts = offsets(arrays, {name: array.shape[1] for name, array in arrays.items()})

        def rows() -> Iterator[np.ndarray]:
            for name, nodes in type_ranges(work.job.dataset).items():
                batches = (
                    arrays[name].batches() if name in arrays else [np.empty((len(nodes), 0), np.float16)]
                )
                yield from in_columns(batches, firsts.get(name, 0), self.shape(work.extent).columns)

        work.write(self, rows())


@dataclass(frozen=True)
class ViewHop(Op):
    """One plain hop of a matrix, with the symmetric normalisation and no self loops."""

    graph: ViewGraph
    matrix: Op

    def recipe(self, recipes: Recipes) -> Recipe:
        return {"hop of": self.matrix.recipe(recipes), "over": self.graph.recipe(recipes)}

    def shape(self, extent: Extent) -> Shape:
        return self.matrix.shape(extent)

    def make(self, work: Work) -> None:
        from hopstream.stages.propagation.engine.bands import Hop
        from hopstream.stages.propagation.engine.hop import compute_hop

        source = work.read(self.matrix)
        operator = build_operator(self.graph.open(work), 0.5, "none", work.workdir)
        path = work.workdir.artefact(self.kind, self.recipe(work.recipes)).path
        out = RowArray.create(path, source.shape, source.dtype)
        compute_hop(Hop(work.title, operator, Rule(), source, source, out, HeldHops()), work.hop_runtime)

    def estimate(self, forecast: Forecast) -> Estimate:
        shape, own = self.shape(forecast.extent), self.graph.applied_to(forecast)
        own = own.altered(held_libraries=own.held_libraries | WALKING)
        return mean_cost(own, shape.rows, shape.columns, shape.itemsize, True)


@dataclass(frozen=True)
class ViewOps:
    """All that a `Snapshot` reads."""

    survey: Survey
    holdout: Holdout
    features: Op | None

    @property
    def linking(self) -> Linking:
        return self.survey.linking

    @property
    def keys(self) -> NodeKeys | None:
        return NodeKeys(self.linking.seed) if self.holdout.split and self.holdout.cut is None else None

    @property
    def graphs(self) -> dict[str, ViewGraph]:
        return {
            name: ViewGraph(self.survey, self.holdout, self.keys, name) for name in self.linking.graph_names
        }

    @property
    def directions(self) -> list[ViewGraph]:
        one_way = [GraphSettings(direction="out"), GraphSettings(direction="in")] * self.linking.directed
        return [replace(self.graphs[""], settings=settings) for settings in one_way]

    @property
    def tables(self) -> list[Op]:
        graph = self.graphs.get(ALL_RELATIONS, self.graphs[""])
        tables = [self.features] if self.features else []
        while 0 < len(tables) < len(TABLES):
            tables.append(ViewHop(graph, tables[-1]))
        return tables

    @property
    def ops(self) -> tuple[Op, ...]:
        return self.survey, *self.graphs.values(), *self.directions, *self.tables

    def memory(self, extent: Extent) -> int:
        """The least bytes of its snapshot."""
        width = self.features.shape(extent).columns if self.features else 0
        walking = self.linking.reach.memory(extent.nodes, width, len(self.graphs))
        return walking + self.linking.group_memory(extent.nodes)

    def open(self, work: Work, beside: int = 0, libraries: Libraries = WALKING) -> "Snapshot":
        """`beside` is what the caller will allocate while it uses the snapshot."""
        linking, dataset = self.linking, work.job.dataset
        graphs = {name: graph.open(work).csr for name, graph in self.graphs.items()}
        directions: Any = tuple(graph.open(work).csr for graph in self.directions) or None
        tables = dict(zip(TABLES, map(work.read, self.tables), strict=False))
        targets, repeat = type_ranges(dataset)[linking.target], self.survey.found(work)["repeat"]
        view = View(graphs, targets, linking.two_types, directions, tables, repeat)
        memory = work.runtime.working_memory(work.title, self.memory(work.extent) + beside, libraries)
        memory -= beside + linking.group_memory(dataset.nodes)
        from hopstream.stages.links.snapshot import Snapshot  # after the budget check: it loads Numba

        return Snapshot(view, linking, self.holdout, dataset, memory, work.runtime.threads)
