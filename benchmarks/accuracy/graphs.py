"""The public graphs of the accuracy benchmark as `source` settings, and one timed run on them."""

import shutil
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psutil
import scipy.sparse

import hopstream
from benchmarks.graphs import generate
from benchmarks.harness import timed
from hopstream.stages.sources.datasets.pickles import load_pickle
from hopstream.storage.store import HopStore

THREADS = min(2, len(psutil.Process().cpu_affinity()))
PARTS = ("train", "valid", "test")
Source = dict[str, Any]


def named(dataset: str, folds: int, data: Path, folder: Path) -> list[Source]:
    return [{"dataset": dataset, "root": data, "fold": fold} for fold in range(folds)]


def saved(folder: Path, **arrays: np.ndarray) -> dict[str, Path]:
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return {name: folder / f"{name}.npy" for name in arrays}


def pickled_matrix(path: Path, key: str) -> Any:
    with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as file:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        return load_pickle(file, path)


def graphdata(name: str, data: Path, folder: Path) -> list[Source]:
    path = data / "graphdata" / f"{name}.npz"
    files = saved(
        folder,
        edges=np.column_stack(pickled_matrix(path, "adj_matrix").nonzero()),
        features=pickled_matrix(path, "node_attr").astype(np.float32).toarray(),
        labels=np.load(path)["node_label"],
    )
    return [{**files, "seed": seed} for seed in range(3)]


def heterophilous(name: str, folds: int, data: Path, folder: Path) -> list[Source]:
    arrays = np.load(data / "heterophilous" / f"{name}.npz")
    files = saved(
        folder, edges=arrays["edges"], features=arrays["node_features"], labels=arrays["node_labels"]
    )
    masks = dict(zip(PARTS, (arrays[f"{part}_masks"] for part in ("train", "val", "test")), strict=True))
    splits = [{part: np.flatnonzero(masks[part][fold]) for part in PARTS} for fold in range(folds)]
    return [{**files, "splits": saved(folder / str(fold), **ids)} for fold, ids in enumerate(splits)]


def lastfm(data: Path, folder: Path) -> list[Source]:
    edges, targets = (
        np.loadtxt(data / "user-files" / "lastfm-asia" / name, np.int64, delimiter=",", skiprows=1)
        for name in ("edges.csv", "target.csv")
    )
    files = saved(folder, edges=edges, labels=targets[np.argsort(targets[:, 0]), 1])
    return [{**files, "seed": seed} for seed in range(3)]


def github(data: Path, folder: Path) -> list[Source]:
    """Its features come as a row for each one of a binary matrix."""
    files = data / "user-files" / "github"
    ones = pd.read_parquet(files / "features.parquet")
    folder.mkdir(parents=True, exist_ok=True)
    matrix = scipy.sparse.csr_array((np.ones(len(ones), np.float32), (ones.node, ones.feature)))
    scipy.sparse.save_npz(folder / "features.npz", matrix)
    source = {
        "edges": files / "edges.parquet",
        "features": folder / "features.npz",
        "labels": files / "nodes.parquet",
    }
    return [{**source, "seed": seed} for seed in range(3)]


def chameleon(logarithm: bool, data: Path, folder: Path) -> list[Source]:
    files = data / "user-files" / "wikipedia-chameleon"
    targets = np.loadtxt(files / "target.csv", delimiter=",", skiprows=1)
    traffic = targets[np.argsort(targets[:, 0]), 1]
    labels = {
        "path": saved(folder, labels=np.log(traffic) if logarithm else traffic)["labels"],
        "kind": "number",
    }
    source = {"edges": files / "edges.csv", "features": files / "features.json", "labels": labels}
    return [{**source, "seed": seed} for seed in range(3)]


class Graph(NamedTuple):
    title: str
    sources: Callable[[Path, Path], list[Source]]  # one for each split, from the data and a scratch folder
    published: float | None = None
    metric: str = "accuracy"


GRAPHS = {
    "cora": Graph("Cora", partial(named, "cora", 1), 83.0),
    "citeseer": Graph("Citeseer", partial(named, "citeseer", 1), 73.6),
    "pubmed": Graph("PubMed", partial(named, "pubmed", 1), 80.1),
    "film": Graph("Film", partial(named, "film", 3), 36.3),
    "cs": Graph("Coauthor CS", partial(graphdata, "coauthor_cs"), 96.4),
    "computers": Graph("Amazon Computers", partial(graphdata, "amazon_cs"), 94.1),
    "squirrel": Graph("Squirrel, filtered", partial(heterophilous, "squirrel_filtered", 10), 45.0),
    "minesweeper": Graph("Minesweeper, ROC-AUC", partial(heterophilous, "minesweeper", 3), 97.9, "roc_auc"),
    "lastfm": Graph("LastFM Asia", lastfm),
    "github": Graph("GitHub", github),
}


class Run(NamedTuple):
    seconds: float
    metrics: dict[str, Any]
    split: dict[str, np.ndarray]  # node ids

    def score(self, part: str) -> float:
        return 100 * self.metrics[part]["mean"]


def timed_run(workdir: Path, source: Source, **settings: Any) -> Run:
    resources = {"threads": THREADS, "device": "cpu"}
    seconds, result = timed(
        lambda: hopstream.run(workdir=workdir, source=source, resources=resources, progress=False, **settings)
    )
    store = HopStore(result.store)
    ids = store.array("node_id").read_rows()
    return Run(
        seconds, result.metrics, {part: ids[store.array(f"split/{part}").read_rows()] for part in PARTS}
    )


def warm_up(folder: Path) -> None:
    place = folder / "warm-up"
    generate(place, 300, 1500, 300, classes=3, labelled=1)
    source = {name: place / f"{name}.npy" for name in ("edges", "features", "labels")}
    timed_run(place / "run", source, train={"model": "auto", "effort": "quick"})
    shutil.rmtree(place)
    print(f"{THREADS} threads. Kernels and imports were warmed on a tiny generated graph.\n", flush=True)
