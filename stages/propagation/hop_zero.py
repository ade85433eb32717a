"""Hop 0 of a data set. In a typed graph, a type without features takes the mean of its neighbours'."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hopstream.stages.dataset import Dataset, TypedGraph
from hopstream.stages.features import features_recipe, store_features
from hopstream.stages.graph.build import graph_pieces
from hopstream.stages.node_types import BATCH_VALUES, Placed, StackedEdges, in_columns, offsets
from hopstream.stages.propagation.means import Gathering
from hopstream.stages.settings import GraphSettings, HopSettings
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.node_types import TypeSchema
from hopstream.storage.rows import RowArray
from hopstream.storage.workdir import Workdir


def hop_zero(dataset: Dataset, settings: HopSettings, workdir: Workdir, runtime: Runtime) -> RowArray:
    if dataset.typed is None:
        return store_features(dataset.features, settings, workdir, runtime)
    recipe = features_recipe(dataset.features, settings)
    if (found := workdir.artefact("hop", recipe)).finished:
        return RowArray(found.path)
    return _Filler(dataset.typed, recipe, settings, workdir, runtime).merged()


def filling_order(schema: TypeSchema) -> list[list[str]]:
    """The types with features, then those next to them, and so on. Types that these never reach stay zero."""
    pairs = {pair for each in schema.relations.values() for pair in (each[:2], each[1::-1])}
    levels = [[name for name, width in schema.widths.items() if width]]
    while True:
        done = {name for level in levels for name in level}
        nearest = [
            name for name in schema.nodes if name not in done and any((name, x) in pairs for x in done)
        ]
        if not nearest:
            return levels
        levels.append(nearest)


class _Filler:
    def __init__(
        self,
        graph: TypedGraph,
        recipe: dict[str, Any],
        settings: HopSettings,
        workdir: Workdir,
        runtime: Runtime,
    ) -> None:
        self.graph, self.schema, self.recipe, self.dtype = graph, graph.schema, recipe, settings.dtype
        self.workdir, self.runtime, self.width = workdir, runtime, graph.schema.merged_width
        columns = graph.schema.columns
        # For each type that has values: their array, their first row there, and their first merged column.
        self.known = {
            name: (store_features(rows, settings, workdir, runtime), 0, columns[name].start)
            for name, rows in graph.features.items()
        }

    def merged(self) -> RowArray:
        spent = [self._fill(level) for level in filling_order(self.schema)[1:]]
        whole = self._stacked(list(self.schema.nodes), self.recipe)
        self.workdir.discard(*(array.path for array in spent))
        return whole

    def _fill(self, level: list[str]) -> RowArray:
        known, recipe, nodes = list(self.known), self.recipe | {"filled": level}, self.schema.nodes
        rows, columns = offsets(level, nodes), offsets(known, nodes)
        parts = []
        for name, (source, target, *_) in self.schema.relations.items():
            if source in columns and target in rows:
                parts.append(Placed(self.graph.edges[name], columns[source], rows[target]))
            elif source in rows and target in columns:
                parts.append(Placed(self.graph.edges[name], rows[source], columns[target], flipped=True))
        sizes = (sum(nodes[name] for name in names) for names in (level, known))
        edges, title = StackedEdges("the relations", parts), f"features of {', '.join(level)}"
        gathering = Gathering(edges, next(sizes), next(sizes), GraphSettings(direction="in"))
        if (found := self.workdir.artefact("hop", recipe)).finished:
            filled = RowArray(found.path)
        elif len(known) == 1:
            filled = gathering.mean(self.known[known[0]][0], recipe, title, self.workdir, self.runtime)
        else:
            before = self._stacked(known, self.recipe | {"known": known})
            filled = gathering.mean(before, recipe, title, self.workdir, self.runtime)
            self.workdir.discard(before.path)
        self.workdir.discard(
            *(self.workdir.locate("graph", piece) for piece in graph_pieces(gathering.recipe))
        )
        self.known |= {name: (filled, first, 0) for name, first in rows.items()}
        return filled

    def _stacked(self, types: list[str], recipe: dict[str, Any]) -> RowArray:
        shape = sum(self.schema.nodes[name] for name in types), self.width
        array = RowArray.create(self.workdir.artefact("hop", recipe).path, shape, self.dtype)
        if not array.finished:
            array.fill(self._rows(types, start := array.first_missing_row()), start)
            array.seal()
        return array

    def _rows(self, types: list[str], skip: int) -> Iterator[np.ndarray]:
        height = max(1, BATCH_VALUES // self.width)
        for name in types:
            count, (array, first, column) = self.schema.nodes[name], self.known.get(name, (None, 0, 0))
            for start in range(skip, count, height):
                stop = min(count, start + height)
                rows = array.read_rows(first + start, first + stop) if array else np.empty((stop - start, 0))
                yield from in_columns([rows.astype(self.dtype, copy=False)], column, self.width)
            skip = max(0, skip - count)
