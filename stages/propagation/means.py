"""One mean hop between two sets of nodes, on the engine of all other hops."""

from typing import Any, NamedTuple

from hopstream.stages.dataset import Edges
from hopstream.stages.graph.build import build_graph, graph_recipe
from hopstream.stages.kernels.interface import Rule
from hopstream.stages.propagation.engine.operator import build_operator
from hopstream.stages.settings import GraphSettings
from hopstream.storage.column_groups import ZeroRows
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import RowArray
from hopstream.storage.workdir import Workdir


class Gathering(NamedTuple):
    """`rows` nodes gather from `columns` others, or from each other if that is None."""

    edges: Edges
    rows: int
    columns: int | None
    settings: GraphSettings

    @property
    def recipe(self) -> dict[str, Any]:
        return graph_recipe(self.edges, self.rows, self.settings, self.columns)

    def mean(
        self, source: RowArray, recipe: dict[str, Any], title: str, workdir: Workdir, runtime: Runtime
    ) -> RowArray:
        """The hop `recipe`: each node's mean of its neighbours' rows, or zero if it has none."""
        from hopstream.stages.propagation.engine.bands import Hop
        from hopstream.stages.propagation.engine.hop import compute_hop

        out = RowArray.create(
            workdir.artefact("hop", recipe).path, (self.rows, source.shape[1]), source.dtype
        )
        if not out.finished:
            graph = build_graph(self.edges, self.rows, self.settings, workdir, runtime, self.columns)
            own = source if self.columns is None else ZeroRows(out)
            compute_hop(
                Hop(title, build_operator(graph, 0, "keep", workdir), Rule(), source, own, out), runtime
            )
        return out
