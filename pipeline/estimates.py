"""Memory, disk, reads and rough time of each stage, from sizes alone."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import psutil

from hopstream.recipes import derives_sigma, label_hops_of
from hopstream.settings import Settings
from hopstream.stages.features import chunk_memory
from hopstream.stages.graph.layout import SortLayout
from hopstream.stages.kernels.devices import TORCH_BYTES, expects_gpu
from hopstream.stages.kernels.gpu_memory import PINNED_BYTES
from hopstream.stages.kernels.interface import HUB_ENTRIES
from hopstream.stages.propagation.labels import SLAB_COLUMNS
from hopstream.stages.propagation.pruning import pruned_bytes, pruning_memory
from hopstream.stages.propagation.sigma import sigma_memory
from hopstream.stages.propagation.tiling import HopShape, choose_tiling, tiling_seconds
from hopstream.stages.sources.base import Dataset, Rows, Sizes
from hopstream.stages.targets import targets_memory
from hopstream.storage.rows import MAX_CHUNK_ROWS
from hopstream.storage.runtime import SLACK_BYTES, STARTUP_BYTES, Runtime
from hopstream.training import needs

BASE_BYTES = STARTUP_BYTES + SLACK_BYTES
INDEX_BYTES_PER_ROW = 64
COUNTING_ROWS = 1 << 16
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


def with_kept_rows_counted(sizes: Sizes, dataset: Dataset) -> Sizes:
    """How many nodes a mask or a label file names shows only when it is read."""

    def count(rows: Rows, named: Callable[[np.ndarray], Any]) -> int:
        return sum(int(np.count_nonzero(named(batch))) for batch in rows.batches(0, COUNTING_ROWS))

    def listed(rows: Rows) -> int:
        return count(rows, np.asarray) if rows.dtype == np.bool_ else rows.shape[0]

    if dataset.kept and sizes.kept_rows is None:
        sizes = replace(sizes, kept_rows=listed(dataset.kept))
    if sizes.split_rows is None and dataset.splits:
        return replace(sizes, split_rows=sum(map(listed, dataset.splits.values())))
    if sizes.split_rows is None and dataset.labels:
        labelled = count(dataset.labels, lambda labels: (labels >= 0).reshape(len(labels), -1).any(axis=1))
        return replace(sizes, split_rows=labelled)
    return sizes


class Estimator:
    def __init__(self, settings: Settings, sizes: Sizes, runtime: Runtime) -> None:
        self.settings, self.sizes, self.runtime = settings, sizes, runtime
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
        if until == "train" and self.sizes.labelled:
            stages.append(self._training())
        return stages

    def _memory(self, least: int, wanted: float) -> tuple[int, int]:
        """The least that the stage can do with, and the most that it will take."""
        base = BASE_BYTES + self.sizes.reader_memory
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
        memory = self._memory(least, math.inf if sizes.staged_bytes else least)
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
            *self._memory(least, wanted),
            peak,
            kept,
            16 * self.sizes.edges + layout.spill_bytes,
            seconds,
        )

    def _features(self) -> Stage:
        nodes, width = self.sizes.nodes, self.sizes.width
        each = chunk_memory(nodes, width, self.itemsize)
        sigma = sigma_memory(nodes) if derives_sigma(self.settings) else 0
        memory = self._memory(max(2 * each, sigma), max((self.runtime.threads + 1) * each, sigma))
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

    def _hop(self, name: str, rows: int, width: int, itemsize: int) -> Stage:
        nodes, threads, row_bytes = self.sizes.nodes, self.runtime.threads, width * itemsize
        full = HopShape(nodes, nodes, width, itemsize, self.layout.keys, self.layout.weighted)
        shape = replace(full, rows=rows, entries=full.entries * rows // nodes)
        # How many hubs share a chunk is not known yet, so the memory figures assume the worst.
        worst = replace(full, chunk_hubs=min(full.height, full.entries // HUB_ENTRIES))
        pruning = 0 if self.keeps_all else pruning_memory(nodes)
        least = max(worst.least_memory(threads), pruning, min(nodes, MAX_CHUNK_ROWS) * INDEX_BYTES_PER_ROW)
        room = max(least, self.runtime.memory - BASE_BYTES)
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
            least += 0 if self.runtime.device == "auto" else TORCH_BYTES + PINNED_BYTES
        detail += f", about {rows:,} rows" if rows < nodes else ""
        return Stage(name, *self._memory(least, max(unlimited, pruning)), peak, kept, reads, seconds, detail)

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
        train, classes = self.settings.train, max(2, self.sizes.classes, self.sizes.tasks)
        rows = min(self.kept, self.split_rows)
        shape = {
            "rows": rows,
            "width": self.sizes.width,
            "hops": self.settings.propagate.hops,
            "classes": classes,
        }
        evaluator = (self.settings.source.dataset or "").lower().startswith("ogbn")
        least = needs.least_memory(train, **shape, evaluator=evaluator)
        cache = needs.cache_bytes(train, **shape, itemsize=self.itemsize, memory=self.runtime.memory)
        reads = self.kept * self.sizes.width * self.itemsize
        return Stage("train", least, max(least, self.runtime.memory), cache, 0, reads, None, train.model)
