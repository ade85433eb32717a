"""Measures `Speeds` by doing a little of each kind of work. Given FOLDER THREADS, it prints them as JSON."""

import json
import os
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.stages.features import store_features
from hopstream.stages.graph.build import build_graph
from hopstream.stages.kernels.cpu.kernel import CpuKernel, aligned_empty
from hopstream.stages.kernels.interface import GATE, MEASURES, RBF, Band, Entries, Panel, Rule
from hopstream.stages.parallel import Committer, read_in_parallel
from hopstream.stages.settings import GraphSettings, PropagateSettings
from hopstream.stages.sources.formats.arrays.views import MemoryRows, PairEdges
from hopstream.storage.machine import durable
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.machine.speeds import NARROW_ROW, PROBED_BYTES, WIDE_ROW, Speeds, kernel_name
from hopstream.storage.rows import RowArray
from hopstream.storage.workdir import Workdir

DEGREE, ROWS = 32, 1 << 16
NODES, EDGES, FEATURE_ROWS, WIDTH, SMALL_FILES = 1 << 19, 1 << 23, 1 << 18, 128, 64
MOST_SORTING_THREADS, RUNS = 4, 3
RULES = {False: Rule(), True: Rule(RBF, 0.1, mix=GATE)}


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    """The least."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


class Probes:
    def __init__(self, workdir: Workdir, threads: int, pool: ThreadPoolExecutor) -> None:
        self.workdir, self.threads, self.pool, self.random = workdir, threads, pool, np.random.default_rng(0)

    def speeds(self) -> Speeds:
        stages = self._stages()
        matrix = aligned_empty((PROBED_BYTES // WIDE_ROW, WIDE_ROW // 2), np.float16)
        # From 1 to 2, so that the same bytes are finite as float32 too.
        matrix.reshape(-1, 1 << 16)[:] = self.random.uniform(1, 2, 1 << 16).astype(np.float16)
        entry = {
            kernel_name(attention, size): [
                self._entry(rule, matrix.view(f"f{size}").reshape(-1, row // size))
                for row in (NARROW_ROW, WIDE_ROW)
            ]
            for attention, rule in RULES.items()
            for size in (2, 4)
        }
        for _ in range(2):  # the second writes into the pages that the first has freed, as a long stage does
            durable.remove_folder(self.workdir.scratch / "matrix")
            array = RowArray.create(self.workdir.scratch / "matrix", matrix.shape, matrix.dtype)
            disk = self._disk(array, matrix)
        return Speeds(entry, **stages, **disk)

    def _entry(self, rule: Rule, matrix: np.ndarray) -> float:
        nodes, own, kernel = len(matrix), np.array(matrix[:ROWS]), CpuKernel(rule, self.pool, self.threads)
        columns = np.sort(self.random.integers(nodes, size=(len(own), DEGREE), dtype=np.uint32)).ravel()
        scales, measures = np.full(nodes, 0.1, np.float32), np.empty((len(own), MEASURES), np.float32)
        band = Band(
            own, np.full((len(own), 2), 0.1, np.float32), DEGREE * np.arange(len(own) + 1), own, measures
        )

        def gather() -> None:
            kernel.begin(band)
            kernel.load(Entries(0, columns, np.empty(0, np.float32)))
            kernel.gather(Panel(0, nodes, [matrix], scales), last=True)

        return seconds(gather, 2) * self.threads / len(columns)

    def _stages(self) -> dict[str, Any]:
        threads = min(self.threads, MOST_SORTING_THREADS)
        runtime = Runtime(1 << 40, threads)
        pairs = self.random.integers(NODES, size=(EDGES, 2), dtype=np.int32)
        edges = PairEdges(MemoryRows("edges", pairs, "edges"))
        sorting = self._warm(partial(build_graph, edges, NODES, GraphSettings(), self.workdir, runtime))
        values = self.random.standard_normal((FEATURE_ROWS, WIDTH), np.float32)
        rows, packed = MemoryRows("features", values, "features"), zlib.compress(values[:8192].tobytes(), 1)
        settings = [PropagateSettings(dtype="float16"), PropagateSettings(dtype="float32")]
        storing = {
            each.dtype: self._warm(partial(store_features, rows, each, self.workdir, runtime))
            for each in settings
        }
        return {
            "sorted_key": sorting * threads / (2 * EDGES),
            "stored_value": {dtype: taken * threads / values.size for dtype, taken in storing.items()},
            "inflated_byte": seconds(partial(zlib.decompress, packed), 2) / values[:8192].nbytes,
        }

    def _warm(self, stage: Callable[[], Any]) -> float:
        """The best of a few runs. The first also pays for fresh memory, which a long stage reuses."""
        times = []
        for _ in range(RUNS):
            times.append(seconds(stage))
            for folder in self.workdir.artefact_folders():
                durable.remove_folder(folder)
        return min(times)

    def _disk(self, array: RowArray, matrix: np.ndarray) -> dict[str, Any]:
        def begin(chunk: int) -> Any:
            return array.begin_write_chunk(chunk, matrix[slice(*array.chunk_rows(chunk))])

        def commit(commits: list[Any]) -> None:
            with Committer() as committer:
                list(map(committer.add, commits))

        def read() -> None:
            read_in_parallel(RowArray(array.path), 0, len(array), matrix, self.pool)

        commits: list[Any] = []
        copying = seconds(lambda: commits.extend(self.pool.map(begin, range(array.chunks))))
        syncing = seconds(partial(commit, commits))
        small = seconds(
            lambda: commit([array.begin_write(f"small/{number}", b"0") for number in range(SMALL_FILES)])
        )
        cached, maps_huge_pages = seconds(read), array.maps_in_huge_pages()
        for name in array.blocks:
            with (array.path / name).open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return {
            "maps_huge_pages": maps_huge_pages,
            "copied_byte": cached * self.threads / matrix.nbytes,
            "written_byte": copying * self.threads / matrix.nbytes,
            "disk_read_byte": seconds(read) / matrix.nbytes,
            "disk_write_byte": syncing / matrix.nbytes,
            "disk_commit": small / SMALL_FILES,
        }


def measure(folder: Path, threads: int) -> Speeds:
    with (
        tempfile.TemporaryDirectory(dir=folder, prefix=".hopstream-") as place,
        Workdir.locked(Path(place)) as workdir,
        ThreadPoolExecutor(threads) as pool,
    ):
        return Probes(workdir, threads, pool).speeds()


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]), int(sys.argv[2]))._asdict()))
