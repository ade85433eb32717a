"""What comes from the edges alone: a CSR, and a sample of each node's neighbours."""

from dataclasses import dataclass, replace
from typing import Self

from hopstream.jobs.costs import graph_cost
from hopstream.jobs.estimates import Estimate, Forecast
from hopstream.jobs.extent import Extent
from hopstream.jobs.recipes import Recipe, Recipes
from hopstream.series.ops.op import Op, Shape, Work
from hopstream.stages.dataset import Dataset
from hopstream.stages.graph.build import Graph, build_graph, graph_pieces
from hopstream.stages.graph.layout import SortLayout
from hopstream.stages.propagation.means import Gathering
from hopstream.stages.propagation.neighbours import Neighbours, neighbours_recipe, sampling_memory
from hopstream.stages.propagation.paths import Link
from hopstream.stages.settings import GraphSettings
from hopstream.storage.schema import SAMPLED_NEIGHBOURS


@dataclass(frozen=True)
class Csr(Op):
    """Of the whole graph, or of one `link` of a typed graph."""

    settings: GraphSettings
    link: Link | None = None
    kind, is_lasting = "graph", True

    @classmethod
    def of(cls, settings: GraphSettings, link: Link | None = None) -> Self:
        """Without the settings that change no CSR."""
        own = {"direction": (link or settings).direction, "repeats": settings.repeats}
        return cls(GraphSettings.model_validate(own), link)

    def gathering(self, dataset: Dataset) -> Gathering:
        if not (self.link and dataset.typed):
            return Gathering(dataset.edges, dataset.nodes, None, self.settings)
        (relation, near, far, _), nodes = self.link, dataset.typed.schema.nodes
        columns = None if near == far else nodes[far]
        return Gathering(dataset.typed.edges[relation], nodes[near], columns, self.settings)

    def recipe(self, recipes: Recipes) -> Recipe:
        return self.gathering(recipes.dataset).recipe

    def artefacts(self, recipes: Recipes) -> list[Recipe]:
        return graph_pieces(self.recipe(recipes))

    def make(self, work: Work) -> None:
        self.open(work)

    def open(self, work: Work) -> Graph:
        edges, rows, columns, settings = self.gathering(work.job.dataset)
        return build_graph(edges, rows, settings, work.workdir, work.runtime, columns)

    def applied_to(self, forecast: Forecast) -> Forecast:
        """`forecast` with this graph's nodes and edges."""
        sizes = forecast.sizes
        if self.link and sizes.types:
            relation, nodes = sizes.types.relations[self.link.relation], sizes.types.nodes[self.link.near]
            sizes = replace(sizes, nodes=nodes, edges=relation.edges, weighted=relation.weighted)
        return forecast.altered(sizes=sizes, layout=SortLayout.of(sizes.edges, sizes.weighted, self.settings))

    def estimate(self, forecast: Forecast) -> Estimate:
        return graph_cost(self.applied_to(forecast))


@dataclass(frozen=True)
class NeighbourSample(Op):
    """The numbers of a few neighbours of each kept node."""

    graph: Csr
    kind = "neighbours"

    def recipe(self, recipes: Recipes) -> Recipe:
        return neighbours_recipe(self.graph.recipe(recipes), recipes.kept)

    def shape(self, extent: Extent) -> Shape:
        return Shape(extent.kept, SAMPLED_NEIGHBOURS, "int64")

    def memory(self, extent: Extent) -> int:
        return sampling_memory(extent.nodes, extent.kept)

    def make(self, work: Work) -> None:
        self.open(work)

    def open(self, work: Work) -> Neighbours:
        return Neighbours.of(self.graph.open(work), work.job.kept, work.workdir)
