"""`make papers100m` on the largest generated archive that the disk holds, with a kill and a resumption."""

import argparse
import gzip
import shutil
import sys
import time
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from benchmarks.graphs import Planted, write_npy
from benchmarks.harness import launch, print_machine, print_scores, scratch, state
from benchmarks.scale import EDGES, LABELLED, NODES, midway, report

WIDTH, CLASSES, FOLDER = 128, 172, "papers100M-bin"
# For each node: the archive's features and edges; and by model, the workdir at its largest.
ARCHIVE_BYTES, WORKDIR_BYTES = 4 * WIDTH + 16 * EDGES / NODES, {"sgc": 720, "auto": 1080}
SPARE_DISK = 5e9
SPLIT_SHARES = (0.78, 0.86)


def zip_writer(file: Path | IO[bytes]) -> zipfile.ZipFile:
    """In deflate's format but not compressed, which for this much data would take longer than the run."""
    return zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=0)


def write_archive(path: Path, graph: Planted) -> None:
    labels = graph.labels(LABELLED)

    def add(
        npz: zipfile.ZipFile, key: str, shape: tuple[int, ...], dtype: Any, batches: Iterable[Any]
    ) -> None:
        with npz.open(f"{key}.npy", "w", force_zip64=True) as file:
            write_npy(file, shape, dtype, batches)

    with zip_writer(path) as archive:
        with (
            archive.open(f"{FOLDER}/raw/data.npz", "w", force_zip64=True) as member,
            zip_writer(member) as npz,
        ):
            ends = (batch[:, end] for end in (0, 1) for batch in graph.edge_batches())
            add(npz, "edge_index", (2, graph.edges), np.int64, ends)
            add(npz, "node_feat", (graph.nodes, WIDTH), np.float32, graph.feature_batches())
            add(npz, "num_nodes_list", (1,), np.int64, [[graph.nodes]])
            add(npz, "num_edges_list", (1,), np.int64, [[graph.edges]])
        with (
            archive.open(f"{FOLDER}/raw/node-label.npz", "w", force_zip64=True) as member,
            zip_writer(member) as npz,
        ):
            add(npz, "node_label", (graph.nodes, 1), np.float32, [np.where(labels < 0, np.nan, labels)])
        labelled = np.flatnonzero(labels >= 0)
        parts = np.split(labelled, [int(share * len(labelled)) for share in SPLIT_SHARES])
        for split, nodes in zip(("train", "valid", "test"), parts, strict=True):
            lines = "".join(f"{node}\n" for node in nodes.tolist())
            archive.writestr(f"{FOLDER}/split/time/{split}.csv.gz", gzip.compress(lines.encode()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, help="by default, as many as the disk holds")
    parser.add_argument("--model", choices=WORKDIR_BYTES, default="sgc")
    parser.add_argument("--memory", default="8GiB")
    parser.add_argument("--folder", type=Path, default=Path("runs"), help="for temporary files")
    options = parser.parse_args()
    print_machine()
    with scratch(options.folder) as folder:
        room = (shutil.disk_usage(folder).free - SPARE_DISK) / (ARCHIVE_BYTES + WORKDIR_BYTES[options.model])
        nodes = options.nodes or min(NODES, int(room))
        archive, workdir, edges = folder / f"{FOLDER}.zip", folder / "run", nodes * EDGES // NODES
        write_archive(archive, Planted(nodes, edges, WIDTH, classes=CLASSES))
        print(f"## {nodes:,} nodes, {edges:,} edges, {archive.stat().st_size / 1e9:.1f} GB\n", flush=True)
        settings = f"workdir={workdir} source.root={folder} resources.memory={options.memory}"
        settings += f" train.model={options.model}"
        words, started = (
            ["papers100m", f"BIN={Path(sys.executable).parent}", f"ARGS={settings}"],
            time.monotonic(),
        )
        launch(words, ["make"], kill_when=lambda: midway(workdir))
        plan = state(workdir)["plan"]
        messages = launch(words, ["make"]).messages.splitlines()
        print(*(line for line in messages if "resuming" in line), sep="\n")
        print_scores(workdir)
        print(f"{time.monotonic() - started:.0f} s in all. Hop 2's row is what was left after the kill.\n")
        report(plan, state(workdir)["measured"])


if __name__ == "__main__":
    main()
