"""The graph behind a store, for the models that need it."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from hopstream.stages.graph.build import Graph, open_graph
from hopstream.stages.propagation.engine.operator import Operator, build_operator
from hopstream.stages.propagation.labels import LabelPropagation, scattered_seeds
from hopstream.stages.selection import Selection
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import RowArray
from hopstream.storage.store import HopStore
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.models import spec_of
from hopstream.training.settings import TrainSettings


def graph_for(
    settings: TrainSettings,
    store: str | Path,
    workdir: Workdir,
    runtime: Runtime,
    home: WorkdirView | None = None,
) -> "StoreGraph | None":
    """The graph, if the model needs it and the store's `home` is given or still holds the store."""
    home = home or WorkdirView.holding(store)
    return (
        StoreGraph(HopStore(Path(store)), home, workdir, runtime)
        if home and spec_of(settings).uses_graph
        else None
    )


class StoreGraph:
    """`home` is the workdir that built the store; what is computed here is cached in `workdir`."""

    def __init__(self, store: HopStore, home: WorkdirView, workdir: Workdir, runtime: Runtime) -> None:
        self.schema, self.home, self.workdir, self.runtime = store.schema, home, workdir, runtime
        self.nodes: int = store.schema.nodes
        self.entries: int = store.schema.graph["entries"] + self.nodes

    @cached_property
    def _graph(self) -> Graph:
        return self._present(open_graph(self.schema.inputs.graph, self.home))

    @cached_property
    def _kept(self) -> Selection | None:
        recipe = self.schema.inputs.rows
        return recipe and self._present(Selection.find(recipe, self.home))

    def _present(self, found: Any) -> Any:
        if found is None:
            raise InputError(
                f"This model needs the graph, which {self.home.path} no longer holds. Repeat its run."
            )
        return found

    def _whole_operator(self) -> Operator:
        if self._kept is not None and self._kept.count < self.nodes:
            raise InputError("This model needs every node's features. Set propagate.keep=all.")
        settings = self.schema.propagation
        return build_operator(self._graph, settings["r"], settings["self_loops"], self.workdir)

    def adjacency(self) -> scipy.sparse.csr_array:
        operator = self._whole_operator()
        columns, weights = operator.csr.read(0, operator.csr.entries)
        values = operator.column_scales.read_rows()[columns] * (weights if operator.csr.weighted else 1)
        matrix = scipy.sparse.csr_array(
            (values, columns, operator.csr.offsets.read_rows()), (self.nodes,) * 2
        )
        row_scales, loops = operator.row_scales.read_rows().T
        scaled = scipy.sparse.diags_array(row_scales) @ (matrix + scipy.sparse.diags_array(loops))
        return scaled.tocsr().astype(np.float32).sorted_indices()

    def propagate_labels(self, seeds: RowArray, hops: int) -> RowArray:
        labels = LabelPropagation(self._graph, self._kept, self.workdir, self.runtime)
        return labels.run(seeds.digest(), partial(scattered_seeds, seeds, self._kept), seeds.shape[1], hops)

    def personalised_pagerank(self, scores: RowArray, alpha: float, steps: int) -> RowArray:
        from hopstream.stages.propagation.pagerank import personalised_pagerank

        name = [self._graph.recipe, self.schema.propagation, scores.digest()]
        return personalised_pagerank(
            self._whole_operator(), scores, name, alpha, steps, self.workdir, self.runtime
        )
