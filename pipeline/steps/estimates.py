"""Memory, disk, reads and rough time of each stage, from sizes alone."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import psutil

from hopstream.config.settings import Settings
from hopstream.stages.dataset import Dataset, Sizes
from hopstream.stages.features import chunk_memory
from hopstream.stages.graph.layout import SortLayout
from hopstream.stages.kernels.devices import expects_gpu
from hopstream.stages.kernels.gpu.memory import PINNED_BYTES
from hopstream.stages.kernels.interface import HUB_ENTRIES
from hopstream.stages.propagation.engine.tiling import HopShape, choose_tiling, tiling_seconds
from hopstream.stages.propagation.labels import SLAB_COLUMNS
from hopstream.stages.propagation.pruning import pruned_bytes, pruning_memory
from hopstream.stages.propagation.sigma import sigma_memory
from hopstream.stages.targets import targets_memory
from hopstream.steps.counts import sparse_values
from hopstream.steps.recipes import derives_sigma, label_hops_of
from hopstream.storage.errors import InputError
from hopstream.storage.libraries import PROPAGATING, SORTING, Libraries, torch_libraries
from hopstream.storage.rows import MAX_CHUNK_ROWS
from hopstream.storage.runtime import (
    DRIFT_BYTES,
    GPU_LIBRARY_BYTES,
    MIB,
    Runtime,
    held_bytes,
    planned_resident_bytes,
)
from hopstream.training.data.matrices import OwnMatrix
from hopstream.training.data.opening import open_store
from hopstream.training.data.store import Store
from hopstream.training.models import hyperparameters as defaults
from hopstream.training.models import needs

INDEX_BYTES_PER_ROW = 64
# One thread that reads a table, and the smallest table of ids.
CONVERTING_BYTES = 80 * MIB
# Rough rates of one core and an ordinary SSD and connection.
DOWNLOAD_BYTES_PER_SECOND = 30e6
WRITE_BYTES_PER_SECOND = 500e6
SORT_SECONDS_PER_KEY = 60e-9
FEATURE_SECONDS_PER_VALUE = 8e-9
ENTRY_SECONDS, ENTRY_SECONDS_PER_BYTE = 40e-9, 0.2e-9


@dataclass(frozen=True)
class Stage:
    """Bytes throughout. `peak_disk` and `kept_disk` are on top of what earlier stages left."""

    name: str
    least_memory: int
    memory: int
    peak_disk: int
    kept_disk: int
    reads: int
    seconds: float | None
    detail: str = ""
    published: int = 0  # the store, if the stage ends by publishing it


class Estimator:
    """`propagated`: no kernel is left to run before training. `alternating`: hops follow training too."""

    def __init__(
        self,
        settings: Settings,
        sizes: Sizes,
        dataset: Dataset | None,
        runtime: Runtime,
        propagated: bool = False,
        alternating: bool = False,
    ) -> None:
        self.settings, self.sizes, self.dataset, self.runtime = settings, sizes, dataset, runtime
        self.propagated, self.alternating = propagated, alternating
        self.resident = planned_resident_bytes()
        evaluator = (settings.source.dataset or "").lower().startswith("ogbn")
        self.training_libraries = needs.libraries(settings.train, evaluator)
        self.layout = SortLayout.of(sizes.edges, sizes.weighted, settings.graph)
        self.itemsize = np.dtype(settings.propagate.dtype).itemsize
        self.keeps_all = settings.propagate.keep == "all"
        self.split_rows = sizes.nodes if sizes.split_rows is None else sizes.split_rows
        listed = self.split_rows if settings.propagate.keep == "splits" else sizes.kept_rows or 0
        self.kept = sizes.nodes if self.keeps_all else listed

    def stages(self, until: str = "train") -> list[Stage]:
        stages = [self._source(), self._graph()]
        if until != "graph":
            stages.append(self._features())
        if until in ("propagate", "train"):
            stages += self._hops()
            if self.sizes.labelled and (hops := label_hops_of(self.settings)):
                stages.append(self._label_hops(hops))
            stages[-1] = replace(stages[-1], published=self._store_bytes())
        if until == "train" and self.sizes.labelled:
            stages.append(self._training())
        return stages

    def _store_bytes(self) -> int:
        sizes = self.sizes
        row = (self.settings.propagate.hops + 1) * sizes.width * self.itemsize
        row += 16 + max(4, sizes.tasks)  # id, position in a split, and label
        row += 4 * max(2, sizes.classes, sizes.tasks) * bool(label_hops_of(self.settings))
        return self.kept * row

    def _base(self, libraries: Libraries) -> int:
        """What the process holds when a stage begins, the caller's own memory included."""
        return held_bytes(self.resident, libraries) + DRIFT_BYTES + self.sizes.reader_memory

    def _hop_libraries(self) -> Libraries:
        return PROPAGATING | (self.training_libraries if self.alternating else {})

    def _memory(self, libraries: Libraries, least: int, wanted: float) -> tuple[int, int]:
        """The least that the stage can do with, and the most that it will take."""
        base = self._base(libraries)
        return base + least, int(max(base + least, min(self.runtime.memory, base + wanted)))

    def _source(self) -> Stage:
        sizes = self.sizes
        least = targets_memory(sizes.nodes)
        # Labels and roles of all nodes; then ids, labels and split positions of the kept ones.
        labels = sizes.labelled * max(4, sizes.tasks)
        disk = (
            sizes.nodes * (labels + 2)
            + self.kept * (8 + labels)
            + 8 * sizes.labelled * min(self.kept, self.split_rows)
        )
        disk += sizes.download_bytes + sizes.staged_bytes
        seconds = (
            sizes.download_bytes / DOWNLOAD_BYTES_PER_SECOND
            + 20 * sizes.staged_bytes / WRITE_BYTES_PER_SECOND
        )
        detail = f"downloads {sizes.download_bytes / 1e9:.1f} GB" if sizes.download_bytes > 1e8 else ""
        memory = self._memory({}, least, least)
        if sizes.staged_bytes:
            memory = self._memory(SORTING, max(least, CONVERTING_BYTES), math.inf)
        return Stage("source", *memory, disk, disk, 0, seconds, detail)

    def _graph(self) -> Stage:
        layout, nodes, threads = self.layout, self.sizes.nodes, self.runtime.threads
        index = min(nodes, MAX_CHUNK_ROWS) * INDEX_BYTES_PER_ROW + 16 * min(nodes, layout.run_keys)
        least, wanted = (
            max(index, layout.shared_memory + count * layout.thread_memory) for count in (1, threads)
        )
        kept = layout.entry_bytes + 32 * nodes
        peak = max(kept, layout.spill_bytes + max(self.sizes.edge_scratch_bytes, layout.entry_bytes // 12))
        seconds = (
            layout.keys * SORT_SECONDS_PER_KEY / threads
            + (layout.spill_bytes + kept) / WRITE_BYTES_PER_SECOND
        )
        return Stage(
            "graph",
            *self._memory(SORTING, least, wanted),
            peak,
            kept,
            16 * self.sizes.edges + layout.spill_bytes,
            seconds,
        )

    def _features(self) -> Stage:
        nodes, width = self.sizes.nodes, self.sizes.width
        given = self.dataset.features.dtype.itemsize if self.dataset else 8
        each = chunk_memory(nodes, width, self.itemsize, given)
        sigma = sigma_memory(nodes, width) if self.alternating or derives_sigma(self.settings) else 0
        least, wanted = (max((count + 1) * each, sigma) for count in (1, self.runtime.threads))
        memory = self._memory(self._hop_libraries() if self.alternating else SORTING, least, wanted)
        disk = (nodes + (0 if self.keeps_all else self.kept)) * width * self.itemsize
        seconds = (
            nodes * width * FEATURE_SECONDS_PER_VALUE / self.runtime.threads + disk / WRITE_BYTES_PER_SECOND
        )
        return Stage("features", *memory, disk, disk, nodes * width * 4, seconds)

    def _hops(self) -> Iterator[Stage]:
        hops, row_bytes = self.settings.propagate.hops, self.sizes.width * self.itemsize
        for hop, rows in enumerate(self._rows_by_hop(hops, row_bytes), 1):
            stage = self._hop(f"hop {hop}", rows, self.sizes.width, self.itemsize)
            scales = 12 * self.sizes.nodes * (hop == 1)
            yield replace(stage, peak_disk=stage.peak_disk + scales, kept_disk=stage.kept_disk + scales)

    def _rows_by_hop(self, hops: int, row_bytes: int) -> list[int]:
        """The rows that each hop computes, were the kept nodes' neighbours spread at random."""
        nodes, degree = self.sizes.nodes, self.layout.keys / self.sizes.nodes
        pruned: list[int] = []
        rows, room = float(max(1, self.kept)), float(nodes * row_bytes)
        while not self.keeps_all and len(pruned) < hops:
            if (room := room - pruned_bytes(rows, rows * degree, row_bytes, self.layout.weighted)) < 0:
                break
            pruned.append(int(rows))
            rows = nodes - (nodes - rows) * math.exp(-rows * degree / nodes)
        return [nodes] * (hops - len(pruned)) + pruned[::-1]

    def _worst_hop(self, width: int, itemsize: int) -> tuple[HopShape, int]:
        """A full hop with as many hubs in one chunk as there can be, and the least memory for any hop."""
        nodes = self.sizes.nodes
        full = HopShape(nodes, nodes, width, itemsize, self.layout.keys, self.layout.weighted)
        worst = replace(full, chunk_hubs=min(full.height, full.entries // HUB_ENTRIES))
        pruning = 0 if self.keeps_all else pruning_memory(nodes)
        return worst, max(worst.least_memory(), pruning, min(nodes, MAX_CHUNK_ROWS) * INDEX_BYTES_PER_ROW)

    def _hop(self, name: str, rows: int, width: int, itemsize: int) -> Stage:
        nodes, row_bytes, libraries = self.sizes.nodes, width * itemsize, self._hop_libraries()
        shape = HopShape(rows, nodes, width, itemsize, self.layout.keys * rows // nodes, self.layout.weighted)
        worst, least = self._worst_hop(width, itemsize)
        room = max(least, self.runtime.memory - self._base(libraries))
        threads = shape.threads_within(room, self.runtime.threads)
        unlimited = choose_tiling(worst, 1 << 62, threads).memory
        page_cache = psutil.virtual_memory().available - room
        tiling = choose_tiling(shape, room, threads, page_cache)
        export = 0 if self.keeps_all else self.kept * row_bytes
        if rows == nodes:
            # Rolling: the hop before is deleted before this one's kept rows are copied out.
            peak, kept = nodes * row_bytes, nodes * row_bytes if self.keeps_all else export
        else:
            peak, kept = export + int(pruned_bytes(rows, shape.entries, row_bytes, shape.weighted)), export
        seconds = shape.entries * (ENTRY_SECONDS + ENTRY_SECONDS_PER_BYTE * row_bytes) / threads
        seconds += tiling_seconds(shape, tiling, threads, page_cache)
        reads = tiling.passes(shape) * nodes * row_bytes + shape.entries * shape.entry_bytes
        detail = (
            "in memory"
            if tiling.resident
            else f"{tiling.passes(shape)} bands × {tiling.panels(shape)} panels"
        )
        if expects_gpu(self.runtime):
            # Bands are then cut to the device's free memory, which only the run finds out. `auto` can do
            # without the GPU, so only a named one raises the least.
            detail, unlimited = "on the GPU", self.runtime.memory
            least += 0 if self.runtime.device == "auto" else GPU_LIBRARY_BYTES + PINNED_BYTES
        detail += f", about {rows:,} rows" if rows < nodes else ""
        return Stage(name, *self._memory(libraries, least, unlimited), peak, kept, reads, seconds, detail)

    def _label_hops(self, hops: int) -> Stage:
        classes = max(2, self.sizes.classes, self.sizes.tasks)
        width, slabs = min(classes, SLAB_COLUMNS), -(-classes // SLAB_COLUMNS)
        steps = [self._hop("", rows, width, 4) for rows in self._rows_by_hop(hops, 4 * width)]
        result, scales = 4 * self.kept * classes, 12 * self.sizes.nodes
        return Stage(
            "label hops",
            steps[0].least_memory,
            steps[0].memory,
            scales + result + max(result, 2 * 4 * width * self.sizes.nodes),
            scales + result,
            slabs * sum(step.reads for step in steps),
            slabs * sum(step.seconds or 0 for step in steps),
            f"{hops} hops of {slabs} × {width} columns",
        )

    def _training(self) -> Stage:
        train, sizes = self.settings.train, self.sizes
        rows, extra = min(self.kept, self.split_rows), self._extra_stores()
        depths = [self.settings.propagate.hops, *(len(store.hops) - 1 for store in extra)]
        classes = max(2, sizes.classes, sizes.tasks)
        shape = needs.expected_shape(train, depths, sizes.width, classes, sizes.tasks > 1)
        tuning = defaults.tuning(train, train_rows=min(rows, sizes.train_rows or rows), columns=shape.columns)
        least = self._base(self.training_libraries | ({} if self.propagated else PROPAGATING))
        least += needs.working_bytes(train, tuning, shape, rows, self.runtime.threads)
        least += max([OwnMatrix.reader_memory, *(hop.reader_memory for store in extra for hop in store.hops)])
        if expects_gpu(self.runtime):
            least += GPU_LIBRARY_BYTES - sum(torch_libraries().values())
        if train.model in defaults.END_TO_END:
            least += self._whole_graph(tuning, shape, self.runtime.memory - least)
        elif needs.needs_graph(train):
            # Twice, because rows held in memory take up to half of what is spare.
            hop = max(self._worst_hop(width, 4)[1] for width in (classes, min(classes, SLAB_COLUMNS)))
            least += 2 * max(0, hop - needs.PROPAGATION_BYTES)
        cache = needs.cache_bytes(train, shape, rows, self.itemsize, self.runtime.memory - least)
        reads = self.kept * sizes.width * self.itemsize
        return Stage("train", least, max(least, self.runtime.memory), cache, 0, reads, None, train.model)

    def _extra_stores(self) -> list[Store]:
        train = self.settings.train
        with suppress(InputError):  # the plan's refusal says what is wrong
            return [open_store(store, train.arrays, train.hop_axis) for store in train.extra_stores]
        return []

    def _whole_graph(self, tuning: defaults.Tuning, shape: needs.Shape, room: int) -> int:
        nodes, train = self.sizes.nodes, self.settings.train
        held = partial(
            needs.whole_graph_bytes, train, tuning, shape, nodes=nodes, entries=self.layout.keys + nodes
        )
        if self.dataset is None:  # the run plans again once it has read the source
            return held(sparse_values=0)
        # The features are read only where their sparsity decides whether the budget will do.
        decisive = held(sparse_values=0) <= room < held(sparse_values=None)
        return held(sparse_values=sparse_values(self.dataset.features) if decisive else None)
