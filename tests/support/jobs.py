"""Small graphs, and runs over them that are cut into many chunks, bands and panels."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import zarr

import hopstream
from hopstream.stages.graph import layout
from hopstream.stages.propagation import strategy
from hopstream.stages.propagation.engine import tiling
from hopstream.storage import csr, rows

# For tests that are not about the model: the default takes far longer, and makes series of its own.
SGC = {"model": "sgc"}


def write_graph(folder, nodes=120, edges=500, width=6, classes=3, labelled=1.0, seed=0):
    """Save a generated graph with planted classes, and return its `source` settings."""
    random = np.random.default_rng(seed)
    labels = np.arange(nodes) % classes
    pairs = random.integers(nodes, size=(edges, 2))
    alike = random.random(edges) < 0.7
    pairs[alike, 1] = (pairs[alike, 0] + classes * random.integers(1, 9, alike.sum())) % nodes
    features = random.normal(size=(nodes, width)) + 1.5 * np.eye(classes, width)[labels]
    labels[random.random(nodes) >= labelled] = -1
    return save(folder, edges=pairs, features=features.astype(np.float32), labels=labels)


def save(folder, **arrays):
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in arrays.items():
        np.save(folder / name, values)
    return {name: folder / f"{name}.npy" for name in arrays}


def propagate(workdir, source, graph=None, resources=None, **settings):
    """Run as far as the hops, and return them as zarr reads them."""
    resources = {"device": "cpu", **(resources or {})}
    hopstream.run(
        workdir=workdir,
        source=source,
        graph=graph or {},
        propagate=settings,
        resources=resources,
        until="propagate",
        progress=False,
    )
    return read_hops(workdir)


def read_hops(workdir):
    store = zarr.open_group(workdir / "hops.zarr", mode="r")
    return np.stack([store[f"hop_{k}"][:] for k in range(store.attrs["hopstream"]["hops"] + 1)])


def same_bits(left, right):
    return left.shape == right.shape and left.tobytes() == right.tobytes()


def shrink(patch, chunk_bytes=512, run_keys=256, tiles=None, maps_panels=False):
    """Make a small graph take many blocks. `tiles` is (chunks a band, entries held, chunks a panel)."""
    patch.setattr(rows, "CHUNK_BYTES", chunk_bytes)
    patch.setattr(layout, "SMALLEST_RUN_KEYS", run_keys)
    patch.setattr(layout, "PAGES_PER_RUN", 32)
    patch.setattr(csr, "WINDOW_ENTRIES", 97)
    if tiles:
        forced = tiling.Tiling(*tiles, resident=False, memory=0, maps_panels=maps_panels)
        patch.setattr(tiling, "choose_tiling", lambda *_, **__: forced)


def force_strategy(patch, groups, fits=True):
    """Slabs of so many `groups` for every hop without attention; 0 for bands, unless slabs were begun."""

    def slabs(task, machine, *_):
        return strategy.in_slabs(task, machine, max(1, groups))

    def chosen(task, machine, *_):
        return (slabs if groups and task.is_separable else strategy.in_bands)(task, machine)

    patch.setattr(strategy, "slab_fits", lambda *_: fits)
    patch.setattr(strategy, "best_slabs", slabs)
    patch.setattr(strategy, "choose_strategy", chosen)


@contextmanager
def small_blocks(**sizes):
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch, **sizes)
        yield


def arguments(source, **settings):
    given = {f"source.{name}": path for name, path in source.items()} | settings
    return [f"{key}={value}" for key, value in given.items()]


def command(*words, cwd=None, before=None, **environment):
    """Run the installed command."""
    program = [Path(sys.executable).with_name("hopstream"), *map(str, words)]
    return subprocess.run(
        program, capture_output=True, text=True, cwd=cwd, preexec_fn=before, env=os.environ | environment
    )


def file_identities(folder, pattern="*"):
    """What shows whether a file was written again. It survives renames and hard links."""
    return {
        (status.st_ino, status.st_mtime_ns): path
        for path in folder.rglob(pattern)
        if path.is_file() and (status := path.stat())
    }
