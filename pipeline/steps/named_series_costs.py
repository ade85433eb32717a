"""What named series cost. Those that come later reuse the graphs and arrays of earlier ones."""

from typing import Any

import numpy as np

from hopstream.config.settings import Settings
from hopstream.stages.features import chunk_memory
from hopstream.stages.graph.layout import SortLayout
from hopstream.stages.propagation.neighbours import sampling_memory
from hopstream.stages.propagation.sigma import derives_sigma, sigma_memory
from hopstream.steps.estimates import Estimate, Forecast
from hopstream.steps.graph import graph_cost
from hopstream.steps.hop_costs import SCALE_BYTES_PER_NODE, series_costs
from hopstream.steps.one_series import stage_name
from hopstream.steps.origins import Origin
from hopstream.storage.machine.libraries import PROPAGATING
from hopstream.storage.schema import SAMPLED_NEIGHBOURS


class NamedSeriesCosts:
    """Call `of` for each series in the order of the run."""

    def __init__(self, settings: Settings, forecast: Forecast) -> None:
        self.forecast, self.nodes = forecast, forecast.sizes.nodes
        self.default_graph = settings.graph.direction, settings.graph.repeats
        self.graphs: set[Any] = set()  # the others that are counted already
        self.shared: dict[Any, int] = {}  # bytes on disk that stay until the last series is made
        # The features' stage counts hop 0 of all nodes, unless it is finished and kept only some rows.
        has_hop_0 = forecast.keeps_all or "features" not in forecast.idle
        self.counted = {(settings.propagate.normalize, settings.propagate.dtype)} if has_hop_0 else set()

    def of(self, origin: Origin) -> Estimate:
        forecast, settings, sizes = self.forecast, origin.settings, self.forecast.sizes
        info = origin.describe(sizes.width, forecast.seed_columns)
        slabs = len(origin.stored_widths(sizes.width, forecast.seed_columns))
        width = max(origin.widths(sizes.width, forecast.seed_columns)) * origin.copies(forecast.seed_columns)
        rows = min(self.nodes, forecast.kept * SAMPLED_NEIGHBOURS) if settings.sampled else forecast.kept

        own = forecast.altered(layout=SortLayout.of(sizes.edges, sizes.weighted, settings), kept=rows)
        graph = [graph_cost(own)] if self._builds_graph(origin) else []
        parts = graph + slabs * series_costs(own, settings.depth, width, origin.itemsize, settings)

        stored = forecast.kept * info.width * origin.itemsize * len(info.hops)
        # With pruning, each hop also leaves a byte a node, which says whether that was needed.
        by_node = SCALE_BYTES_PER_NODE + (0 if forecast.keeps_all else settings.depth + 1)
        kept = stored + by_node * self.nodes + sum(each.kept_disk for each in graph)
        passing = self._passing_disk(origin, rows, width) + (stored if slabs > 1 else 0)
        peak = kept + self._shared_disk(origin) + max([passing, *(part.peak_disk for part in parts)])

        hop_0 = slabs * self.nodes * width * origin.itemsize
        reads = hop_0 + sum(part.reads for part in parts)
        seconds = forecast.writing_seconds(hop_0 + stored) + sum(part.seconds or 0 for part in parts)
        detail = f"{info.hops[-1]} {settings.method} hops of {slabs} × {width} columns"
        memory = self._memory(origin, width, parts)
        return Estimate(stage_name(origin.name), *memory, peak, kept, reads, seconds, detail, stored)

    def _builds_graph(self, origin: Origin) -> bool:
        graph = origin.settings.direction, origin.settings.repeats
        # A finished series is not run, so it builds nothing for an unfinished one.
        key = graph, stage_name(origin.name) in self.forecast.idle
        is_new = graph != self.default_graph and key not in self.graphs
        self.graphs.add(key)
        return is_new

    def _memory(self, origin: Origin, width: int, parts: list[Estimate]) -> tuple[int, int]:
        """The least that the stage can do with, and the most that it will take."""
        forecast, settings, features = self.forecast, origin.settings, self.forecast.sizes.width
        needs = [origin.memory(self.nodes, features)]
        if settings.of != "labels":
            given = forecast.dataset.features.dtype.itemsize if forecast.dataset else 8
            needs.append(
                2 * chunk_memory(self.nodes, features, np.dtype(origin.reading.dtype).itemsize, given)
            )
        if derives_sigma(settings):
            needs.append(sigma_memory(self.nodes, width))
        if settings.sampled:
            needs.append(sampling_memory(self.nodes, forecast.kept))
        # Sampling takes what is spare, and reading the features takes as much again for each thread.
        wanted = forecast.runtime.memory if settings.sampled else max(needs) * forecast.runtime.threads
        least, most = forecast.memory(PROPAGATING | forecast.held_libraries, max(needs), wanted)
        folds = forecast.kept if settings.of == "labels" else 0  # a byte a row, held throughout
        least = folds + max([least, *(part.least_memory for part in parts)])
        return least, max([least, most, *(part.memory for part in parts)])

    def _passing_disk(self, origin: Origin, rows: int, width: int) -> int:
        """The hop that is read and the one that is written, and `rows` of each that is wanted."""
        settings = origin.settings
        whole = min(2, settings.depth + (settings.of == "labels"))  # any other hop 0 is shared
        cut = 0 if self.forecast.keeps_all else len(settings.stored_hops or ())
        return (whole * self.nodes + cut * rows) * width * origin.itemsize

    def _shared_disk(self, origin: Origin) -> int:
        self.shared |= origin.shared_disk(self.nodes, self.forecast.sizes.width)
        if (settings := origin.settings).sampled:
            picks = 8 * SAMPLED_NEIGHBOURS * self.forecast.kept
            self.shared["neighbours", settings.direction, settings.repeats] = picks
        return sum(size for key, size in self.shared.items() if key not in self.counted)
