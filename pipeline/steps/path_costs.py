"""What the hops along paths cost."""

from dataclasses import replace

import numpy as np

from hopstream.config.settings import Settings
from hopstream.stages.features import chunk_memory
from hopstream.stages.graph.layout import SortLayout
from hopstream.stages.kernels.interface import HUB_ENTRIES
from hopstream.stages.propagation import masking
from hopstream.stages.propagation.engine.costs import Cost, copying_cost, hop_cost
from hopstream.stages.propagation.engine.tiling import HopShape, Machine, tile
from hopstream.stages.propagation.paths import Link
from hopstream.stages.settings import GraphSettings
from hopstream.steps.estimates import Estimate, Forecast
from hopstream.steps.graph import graph_cost
from hopstream.steps.hop_costs import SCALE_BYTES_PER_NODE
from hopstream.steps.path_series import PathSeries, dtype_of
from hopstream.storage.machine.libraries import PROPAGATING
from hopstream.storage.node_types import TypeSchema
from hopstream.storage.rows import CHUNK_BYTES


class PathCosts:
    """Call `of` for each stage in the order of the run, since later ones reuse the graphs of earlier ones."""

    def __init__(self, settings: Settings, forecast: Forecast, schema: TypeSchema) -> None:
        self.settings, self.forecast, self.schema = settings, forecast, schema
        self.libraries = PROPAGATING | forecast.held_libraries
        self.built: set[Link] = set()

    def of(self, series: list[PathSeries]) -> Estimate:
        forecast, nodes, first = self.forecast, self.schema.nodes, series[0]
        itemsize, start = (
            np.dtype(dtype_of(first, self.settings, forecast.amounts)).itemsize,
            first.path[-1].far,
        )
        columns, slabs, width = self._columns(first)
        tails = {each.path[at:] for each in series for at in range(len(each.path))}
        shapes = [self._shape(tail[0], width, itemsize) for tail in tails]
        graphs = [self._graph(link) for link in {tail[0] for tail in tails} - self.built]
        self.built |= {tail[0] for tail in tails}

        # The masks and folds of the nodes, and the chunks that are read and written between the hops.
        copying = 3 * forecast.sizes.nodes + 4 * min(CHUNK_BYTES, 4 * width * max(nodes.values()))
        worst = (replace(each, chunk_hubs=min(each.height, each.entries // HUB_ENTRIES)) for each in shapes)
        needs = [
            copying,
            2 * chunk_memory(nodes[start], width, itemsize),
            *(each.least_memory() for each in worst),
        ]
        needs += [each.least_memory - forecast.base(self.libraries) for each in graphs]
        room = forecast.runtime.memory - forecast.base(self.libraries)
        machine, row_bytes = Machine.here(forecast.runtime, max(*needs, room)), width * itemsize
        tilings = [tile(shape, machine, False)[0] for shape in shapes]
        memory = forecast.memory(self.libraries, max(needs), max(*needs, *(each.memory for each in tilings)))

        stored = len(series) * forecast.kept * columns * itemsize
        kept = stored + sum(each.kept_disk for each in graphs)
        passing = (
            max(nodes[start] + sum(nodes[link.near] for link in each.path) for each in series) * row_bytes
        )
        peak = (
            kept
            + passing
            + (slabs > 1) * stored // len(series)
            + max([0, *(g.peak_disk - g.kept_disk for g in graphs)])
        )
        hops = Cost().plus(
            *(hop_cost(s, tiling, machine, False, False) for s, tiling in zip(shapes, tilings, strict=True))
        )
        copies = copying_cost(
            machine._replace(threads=1), len(series) * nodes[self.schema.labelled] * row_bytes
        )
        cost = hops.plus(copies).times(slabs).plus(*(Cost(g.seconds or 0, g.reads) for g in graphs))
        # Seeds and masked rows are converted value by value, as features are.
        values = slabs * width * (nodes[start] + len(series) * forecast.kept * (first.of == "labels"))
        seconds = cost.seconds + values * forecast.runtime.speeds.stored_value[f"float{8 * itemsize}"] / 2
        detail = f"{len(series)} path(s) in {len(tails)} hops of {slabs} × {width} columns"
        return Estimate(first.stage, *memory, peak, kept, cost.reads, seconds, detail, stored)

    def _columns(self, series: PathSeries) -> tuple[int, int, int]:
        """Those that are stored, the slabs, and the columns of a slab as it is propagated."""
        if series.of == "features":
            return (width := self.schema.widths[series.path[-1].far]), 1, width
        classes = self.forecast.seed_columns
        slabs = masking.class_slabs(classes, folds := masking.fold_count(None, classes))
        return classes, len(slabs), folds * max(map(len, slabs))

    def _layout(self, link: Link) -> SortLayout:
        relation, repeats = self.schema.relations[link.relation], self.settings.graph.repeats
        settings = GraphSettings.model_validate({"direction": link.direction, "repeats": repeats})
        return SortLayout.of(relation.edges, relation.weighted, settings)

    def _shape(self, link: Link, width: int, itemsize: int) -> HopShape:
        nodes, layout = self.schema.nodes, self._layout(link)
        return HopShape(nodes[link.near], nodes[link.far], width, itemsize, layout.keys, layout.weighted)

    def _graph(self, link: Link) -> Estimate:
        rows, edges = self.schema.nodes[link.near], self.schema.relations[link.relation].edges
        sizes = replace(self.forecast.sizes, nodes=rows, edges=edges)
        cost = graph_cost(self.forecast.altered(sizes=sizes, layout=self._layout(link)))
        scales = SCALE_BYTES_PER_NODE * rows
        return replace(cost, kept_disk=cost.kept_disk + scales, peak_disk=cost.peak_disk + scales)
