"""One mean hop between two sets of nodes, on the engine of all other hops."""

from dataclasses import replace
from typing import Any, NamedTuple

from hopstream.stages.dataset import Edges
from hopstream.stages.graph.build import build_graph, graph_recipe
from hopstream.stages.kernels.interface import Rule
from hopstream.stages.propagation.engine.held import HeldHops
from hopstream.stages.propagation.engine.operator import build_operator
from hopstream.stages.settings import GraphSettings
from hopstream.storage.column_groups import ZeroRows
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import RowArray
from hopstream.storage.unsaved_rows import UnsavedRows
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
        out = RowArray.create(
            workdir.artefact("hop", recipe).path, (self.rows, source.shape[1]), source.dtype
        )
        if not out.finished:
            self._compute(source, out, title, workdir, runtime)
        return out

    def unsaved_mean(
        self, source: RowArray, recipe: dict[str, Any], title: str, workdir: Workdir, runtime: Runtime
    ) -> UnsavedRows:
        """As `mean`, but in memory."""
        from hopstream.stages.kernels.cpu.kernel import aligned_empty

        values = aligned_empty((self.rows, source.shape[1]), source.dtype)
        out = UnsavedRows(workdir.locate("hop", recipe), values)
        # Its pages do not count as used until they are written.
        self._compute(source, out, title, workdir, replace(runtime, memory=runtime.memory - values.nbytes))
        return out

    def _compute(
        self, source: RowArray, out: RowArray, title: str, workdir: Workdir, runtime: Runtime
    ) -> None:
        from hopstream.stages.propagation.engine.bands import Hop
        from hopstream.stages.propagation.engine.hop import compute_hop

        graph = build_graph(self.edges, self.rows, self.settings, workdir, runtime, self.columns)
        own, held = source if self.columns is None else ZeroRows(out), HeldHops()
        if isinstance(source, UnsavedRows):
            held.adopt(source, source.values)
        operator = build_operator(graph, 0, "keep", workdir)
        compute_hop(Hop(title, operator, Rule(), source, own, out, held), runtime)
