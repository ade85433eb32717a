"""Loading generated CSV edges with text ids: peak memory, and time against a tenth of the size.

    python -m benchmarks.tables [--edges 100000000] [--memory-mib 2048]

Each size is loaded in a process of its own, from the CSV to numbered edges in the workdir. The graph has
random features, so the edges are read twice: once to find the nodes and once to number them.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

BLOCK_EDGES = 1 << 20
MOST_GROWTH = 13


def endpoints(block: int, count: int, nodes: int) -> np.ndarray:
    return np.random.default_rng([0, block]).integers(0, nodes, (count, 2), np.uint32)


def id_bytes(nodes: np.ndarray) -> np.ndarray:
    """`u` and eight letters, in an order unrelated to the nodes'."""
    letters = (nodes * np.uint32(2654435761)).astype(np.uint64)
    for shift, mask in ((16, 0x0000FFFF0000FFFF), (8, 0x00FF00FF00FF00FF), (4, 0x0F0F0F0F0F0F0F0F)):
        letters = (letters | letters << np.uint64(shift)) & np.uint64(mask)
    letters += np.uint64(0x6161616161616161)
    out = np.full((*nodes.shape, 9), ord("u"), np.uint8)
    out[..., 1:] = letters[..., None].view(np.uint8)
    return out


def generate(path: Path, edges: int, nodes: int) -> None:
    with path.open("wb") as file:
        file.write(b"source,target\n")
        for block, first in enumerate(range(0, edges, BLOCK_EDGES)):
            ends = endpoints(block, min(BLOCK_EDGES, edges - first), nodes)
            lines = np.empty((len(ends), 2, 10), np.uint8)
            lines[..., :9], lines[..., 9] = id_bytes(ends), (ord(","), ord("\n"))
            file.write(lines.data)


def load(folder: Path, edges: int, nodes: int, memory: int, threads: int) -> tuple[float, int]:
    """Seconds and peak resident bytes. Then checks a few late edges against the generator."""
    from hopstream.stages.source_settings import SourceSettings
    from hopstream.stages.sources.source import FileSource
    from hopstream.storage.machine.runtime import Runtime, peak_resident_bytes
    from hopstream.storage.workdir import Workdir

    workdir, began = Workdir(folder / "work"), time.perf_counter()
    with Workdir.locked(workdir.path):
        source = FileSource(SourceSettings(edges=folder / "edges.csv", random_features=1))
        data = source.open(workdir, Runtime(memory, threads))
    seconds, peak = time.perf_counter() - began, peak_resident_bytes()
    block = (edges - 1) // BLOCK_EDGES
    batch = next(data.edges.batches(block * BLOCK_EDGES, 8))
    expected = id_bytes(endpoints(block, edges - block * BLOCK_EDGES, nodes)[:8]).reshape(-1, 9)
    found = data.node_ids.array.take(np.stack(batch[:2], axis=1).ravel().astype(np.int64))
    if data.edges.count != edges or found.tolist() != [row.tobytes().decode() for row in expected]:
        raise AssertionError("the loaded edges differ from the generated ones")
    return seconds, peak


def measure(edges: int, options: argparse.Namespace) -> tuple[float, int]:
    nodes = max(1, edges // options.edges_per_node)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        generate(Path(folder, "edges.csv"), edges, nodes)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(
                load, Path(folder), edges, nodes, options.memory_mib << 20, options.threads
            ).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--edges", type=int, default=100_000_000)
    parser.add_argument("--edges-per-node", type=int, default=10)
    parser.add_argument("--memory-mib", type=int, default=2048)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--folder", type=Path, help="where the files go: about 32 bytes an edge")
    options = parser.parse_args()
    measure(1000, options)  # compiles the kernels, which would flatter the ratio
    print(f"Generated edges; {options.threads} threads; a budget of {options.memory_mib} MiB")
    results = []
    for edges in (options.edges // 10, options.edges):
        results.append(measure(edges, options))
        print(f"{edges:>13,} edges {results[-1][0]:7.1f} s {results[-1][1] >> 20:6} MiB peak", flush=True)
    growth = results[1][0] / results[0][0]
    within = max(peak for _, peak in results) <= options.memory_mib << 20
    print(
        f"Ten times the edges took {growth:.1f} times as long (target: {MOST_GROWTH}). Budget held: {within}."
    )
    return 0 if within and growth <= MOST_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
