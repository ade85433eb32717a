"""The training loader against zarr indexing, and training on a store several times the budget.

The store is generated: noisy class centres, with the rows sorted by class.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np

from hopstream.storage.machine.runtime import MIB, Runtime, peak_resident_bytes, show_bytes
from hopstream.storage.rows import RowArray
from hopstream.storage.schema import StoreSchema
from hopstream.storage.store import publish
from hopstream.storage.workdir import Workdir
from hopstream.training.data.opening import open_store
from hopstream.training.data.table import DiskTable, TableOrder
from hopstream.training.fitting.trainer import train_store
from hopstream.training.settings import TrainSettings

CLASSES = 16
BATCH = 1024


def generate(folder: Path, rows: int, width: int) -> Path:
    rng = np.random.default_rng(0)
    labels = (np.arange(rows) * CLASSES // rows).astype(np.int32)
    centres = (rng.normal(size=(CLASSES, width)) * 0.8 / np.sqrt(width)).astype(np.float32)
    pieces = np.array_split(labels, max(1, rows // 4096))
    hop = (centres[piece] + rng.random((len(piece), width), np.float32) for piece in pieces)
    part = rng.integers(10, size=rows)
    contents = {"hop_0": ((rows, width), np.float32, hop), "labels": ((rows,), np.int32, [labels])}
    for name, mask in {"train": part < 8, "valid": part == 8, "test": part == 9}.items():
        contents[f"split/{name}"] = ((mask.sum(),), np.int64, [np.flatnonzero(mask)])
    members = {}
    for name, (shape, dtype, batches) in contents.items():
        array = RowArray.create(folder / "parts" / name, shape, dtype, attributes={"classes": CLASSES})
        array.fill(batches)
        array.seal()
        members[name] = array
    return publish(
        folder / "hops.zarr", members, StoreSchema(nodes=rows, members={name: name for name in members})
    ).path


def train(store: Path, folder: Path, memory: int, options: argparse.Namespace) -> tuple[float, int, float]:
    start, workdir = time.perf_counter(), Workdir(folder)
    settings = TrainSettings(model=options.model, epochs=options.epochs, batch_size=BATCH)
    with Workdir.locked(workdir.path):
        result = train_store(store, settings, workdir, Runtime(memory, options.threads))
    return result["test"]["mean"], peak_resident_bytes() or 0, time.perf_counter() - start


def loading_rates(store: Path, folder: Path, zarr_batches: int) -> tuple[float, float, float]:
    """Rows a second from the loader's disk cache and from zarr, and the seconds taken to fill that cache."""
    import torch
    import zarr

    from hopstream.training.device import Uploader
    from hopstream.training.learners.loader import Loader
    from hopstream.training.models.neural import WINDOW_BYTES

    hop = open_store(store).hops[0]
    layout = TableOrder(
        {"train": np.arange(hop.shape[0])}, BATCH * max(1, WINDOW_BYTES // (BATCH * 4 * hop.shape[1]))
    )
    start = time.perf_counter()
    table = DiskTable(hop, layout, Runtime(0), 0, Workdir(folder))
    table.read(0, 1)  # the first read checks the whole file
    gathering = time.perf_counter() - start
    loader = Loader(layout, [table], BATCH, Uploader(torch.device("cpu")))
    start = time.perf_counter()
    ours = sum(len(batch.positions) for batch in loader.training([0])) / (time.perf_counter() - start)
    array, rows, seconds = zarr.open_array(store / "hop_0", mode="r"), 0, 0.0
    for batch in islice(loader.training([0]), zarr_batches):
        start = time.perf_counter()
        values = array.oindex[layout.rows[batch.positions.numpy()]]
        rows, seconds = rows + len(values), seconds + time.perf_counter() - start
        np.testing.assert_array_equal(values, batch.inputs[0].numpy())
    return ours, rows / seconds, gathering


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=640, help="MiB")
    parser.add_argument("--times", type=float, default=4, help="the store's size, in budgets")
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--model", default="sgc")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--zarr-batches", type=int, default=4)
    parser.add_argument("--folder", type=Path, help="where to work; needs twice the store's size")
    options = parser.parse_args()
    budget = options.budget * MIB
    size = int(budget * options.times)
    rows = -(-size // (4 * options.width))
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        store = generate(folder, rows, options.width)
        print(f"Generated store: {rows:,} × {options.width} float32, {show_bytes(size)}, sorted by class.\n")
        print("| Training | Budget | Peak memory | Test accuracy | Time |\n|---|--:|--:|--:|--:|")
        results = []
        for title, memory in (("Streamed", budget), ("In memory", 2 * budget + 3 * size)):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                accuracy, peak, seconds = pool.submit(train, store, folder / title, memory, options).result()
            print(
                f"| {title} | {show_bytes(memory)} | {show_bytes(peak)} | {accuracy:.2%} | {seconds:.0f} s |"
            )
            results.append((accuracy, peak))
        ours, theirs, gathering = loading_rates(store, folder / "loader", options.zarr_batches)
    print(f"\n| Shuffled batches of {BATCH:,}, files cached | Rows a second |\n|---|--:|")
    print(
        f"| Loader, after {gathering:.1f} s of gathering | {ours:,.0f} |\n| zarr indexing | {theirs:,.0f} |"
    )
    print(f"| Ratio | {ours / theirs:.0f} |")
    if results[0][1] > budget or abs(results[0][0] - results[1][0]) > 0.005 or ours < 20 * theirs:
        raise SystemExit("Missed: the budget, accuracy within 0.5 points, or 20 times zarr's rate.")


if __name__ == "__main__":
    main()
