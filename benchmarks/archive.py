"""Streams a generated archive in papers100M's layout whose `node_feat` is larger than 4 GiB.

Run as `python -m benchmarks.archive`. The values repeat, so that the archive is quick to make. That also
makes it quicker to inflate than real features: this checks ZIP64 and memory, and its rate is no forecast.
"""

import argparse
import gzip
import shutil
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np

from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.datasets.catalogue import named_source
from hopstream.storage.runtime import Runtime, peak_resident_bytes, show_bytes
from hopstream.storage.workdir import Workdir

WIDTH = 128
BATCH = 1 << 15


def features(start, stop):
    """The first column is the row's number, so that a misplaced row cannot go unnoticed."""
    rows = np.tile(np.arange(WIDTH, dtype=np.float32), (stop - start, 1))
    rows[:, 0] = np.arange(start, stop) % 4096
    rows[:, 1] = np.arange(start, stop) // 4096
    return rows


def targets(sources, nodes):
    return (sources * 7919 + 1) % nodes


def spans(nodes):
    return [(start, min(nodes, start + BATCH)) for start in range(0, nodes, BATCH)]


def deflated_zip(path):
    return zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1)


def add_array(npz, key, shape, dtype, batches):
    with npz.open(f"{key}.npy", "w", force_zip64=True) as file:
        np.lib.format.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
        for batch in batches:
            file.write(batch.astype(dtype, copy=False).data.cast("B"))


def write_archive(root, nodes):
    raw = root / "raw"
    raw.mkdir()
    with deflated_zip(raw / "data.npz") as npz:
        halves = (
            ids if half == 0 else targets(ids, nodes)
            for half in (0, 1)
            for ids in (np.arange(*span) for span in spans(nodes))
        )
        add_array(npz, "edge_index", (2, nodes), "<i8", halves)
        add_array(npz, "node_feat", (nodes, WIDTH), "<f4", (features(*span) for span in spans(nodes)))
        for key in ("num_nodes_list", "num_edges_list"):
            add_array(npz, key, (1,), "<i8", [np.array([nodes])])
    with deflated_zip(raw / "node-label.npz") as npz:
        add_array(npz, "node_label", (nodes, 1), "<f4", (np.arange(*span) % 172 for span in spans(nodes)))
    path = root / "papers100M-bin.zip"
    with deflated_zip(path) as archive:
        for file in raw.iterdir():
            archive.write(file, f"papers100M-bin/raw/{file.name}")
        for node, split in enumerate(("train", "valid", "test")):
            archive.writestr(f"papers100M-bin/split/time/{split}.csv.gz", gzip.compress(b"%d\n" % node))
    shutil.rmtree(raw)
    return path


def stream(dataset, nodes):
    """Check every value, and return the seconds spent on the features."""
    for span, batch in zip(spans(nodes), dataset.edges.batches(0, BATCH), strict=True):
        assert np.array_equal(batch.sources, np.arange(*span)), f"sources {span} differ"
        assert np.array_equal(batch.targets, targets(batch.sources, nodes)), f"targets {span} differ"
    began = time.perf_counter()
    for span, batch in zip(spans(nodes), dataset.features.batches(0, BATCH), strict=True):
        assert np.array_equal(batch, features(*span)), f"features {span} differ"
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=8_500_000)
    nodes = parser.parse_args().nodes
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        archive = write_archive(Path(folder), nodes)
        print(f"generated {show_bytes(archive.stat().st_size)} in {time.perf_counter() - began:.0f} s")
        workdir = Workdir(Path(folder) / "run")
        with Workdir.locked(workdir.path):
            source = named_source(SourceSettings(dataset="ogbn-papers100M", root=archive))
            seconds = stream(source.open(workdir, Runtime(1 << 30)), nodes)
    size = nodes * WIDTH * 4
    print(
        f"node_feat: {size:,} bytes streamed and checked in {seconds:.1f} s, {size / seconds / 1e6:.0f} MB/s"
    )
    print(f"peak resident memory: {show_bytes(peak_resident_bytes() or 0)}")


if __name__ == "__main__":
    main()
