"""A stage's memory, disk, reads and rough time, and what the steps work them out from."""

import shutil
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hopstream.config.settings import Settings
from hopstream.jobs.extent import Extent
from hopstream.stages.dataset import Dataset, Sizes
from hopstream.stages.graph.layout import SortLayout
from hopstream.stages.propagation.engine.costs import copying_cost
from hopstream.stages.propagation.engine.tiling import Machine
from hopstream.storage.labels.coding import label_kind
from hopstream.storage.machine.file_system import nearest_existing
from hopstream.storage.machine.libraries import PROPAGATING, SORTING, Libraries
from hopstream.storage.machine.runtime import DRIFT_BYTES, Runtime, held_bytes, planned_resident_bytes
from hopstream.storage.schema import SeriesInfo

# What indexing a chunk of the graph's rows holds for each.
INDEX_BYTES_PER_ROW = 64


@dataclass(frozen=True)
class Estimate:
    """Bytes throughout. `peak_disk` and `kept_disk` are on top of what earlier stages left."""

    name: str
    least_memory: int
    memory: int
    peak_disk: int
    kept_disk: int
    reads: int
    seconds: float | None
    detail: str = ""
    published: int = 0  # of `kept_disk`, what goes into the store
    memory_advice: str = ""  # for a budget that is too small
    writes: int | None = None  # counted for hops only
    interleaved: bool = False  # it takes turns with its neighbours, as hops in slabs do


def in_sequence(parts: list[Estimate], peak_disk: int, kept_disk: int) -> Estimate:
    """Of doing the `parts` one after another."""
    least = max((part.least_memory for part in parts), default=0)
    memory = max((part.memory for part in parts), default=0)
    reads, seconds = sum(part.reads for part in parts), sum(part.seconds or 0 for part in parts)
    return Estimate("", least, memory, peak_disk, kept_disk, reads, seconds)


class Forecast:
    """`dataset` is None until the source has been read, and `sizes` may then be guesses."""

    def __init__(self, settings: Settings, sizes: Sizes, dataset: Dataset | None, runtime: Runtime) -> None:
        self.sizes, self.dataset, self.runtime = sizes, dataset, runtime
        self.stages: list[Estimate] = []  # those estimated so far
        self.idle: set[str] = set()  # the stages that a run would skip
        self.series: dict[str, SeriesInfo] = {}  # the named ones that the store will have
        self.held_libraries: Libraries = {}  # loaded before the hops, as in a search
        self.libraries = SORTING  # those that the stage being estimated holds
        self.hop_costs: dict[Any, list[Estimate]] = {}  # of each chain of hops that is estimated
        self.scaled_by: dict[Any, Any] = {}  # for each operator, the chain that first needs its scales
        self.advice: list[str] = []
        self.resident = planned_resident_bytes()
        self.layout = SortLayout.of(sizes.edges, sizes.weighted, settings.graph)
        self.itemsize = np.dtype(settings.propagate.dtype).itemsize
        labels = settings.source.labels
        self.amounts = dataset.amounts if dataset else bool(labels and labels.has_amounts)
        self.classes = max(1 if self.amounts else 2, sizes.classes, sizes.tasks)
        self.seed_columns = self.classes * label_kind((), self.amounts).seed_terms
        keep = settings.propagate.keep
        rows = sizes.types.nodes[sizes.types.labelled] if sizes.types else sizes.nodes
        self.keeps_all = keep == "all" and not sizes.types
        self.split_rows = rows if sizes.split_rows is None else sizes.split_rows
        self.kept = rows if keep == "all" else self.split_rows if keep == "splits" else sizes.kept_rows or 0
        self._disk_free = shutil.disk_usage(nearest_existing(settings.workdir)).free
        self._one_thread = Machine.here(runtime, 0)._replace(threads=1)
        self.extent = Extent(
            nodes=sizes.nodes,
            kept=self.kept,
            width=sizes.width,
            label_columns=self.seed_columns * sizes.labelled,
            amounts=self.amounts,
            types=sizes.types,
            is_read=dataset is not None,
            edges=sizes.edges,
            time=sizes.time,
        )

    @property
    def hop_libraries(self) -> Libraries:
        return PROPAGATING | self.held_libraries

    @property
    def disk_left(self) -> int:
        """After the stages that are estimated so far."""
        return self._disk_free - sum(stage.kept_disk for stage in self.stages if stage.name not in self.idle)

    def writing_seconds(self, size: float) -> float:
        return size * self.runtime.speeds.disk_write_byte

    def reading_seconds(self, size: int) -> float:
        """On one thread."""
        return copying_cost(self._one_thread, size).seconds

    def converting_seconds(self, values: int, itemsize: int) -> float:
        """Between stored values and the float32 ones that are computed with, on one thread."""
        return values * self.runtime.speeds.stored_value["float16" if itemsize == 2 else "float32"] / 2

    def altered(self, **changes: Any) -> Self:
        other = copy(self)
        vars(other).update(changes)
        return other

    def base(self, libraries: Libraries) -> int:
        """What the process holds when a stage begins, the caller's own memory included."""
        libraries = libraries | self.sizes.reader_libraries
        return held_bytes(self.resident, libraries) + DRIFT_BYTES + self.sizes.reader_memory

    def memory(self, libraries: Libraries, least: int, wanted: float) -> tuple[int, int]:
        """The least that a stage can do with, and the most that it will take."""
        base = self.base(libraries)
        return base + least, int(max(base + least, min(self.runtime.memory, base + wanted)))
