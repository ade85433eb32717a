"""Cora-ML, Citeseer and MS Academic under the protocol of the PPNP paper (Gasteiger et al. 2019)."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from hopstream.stages.dataset import Sizes
from hopstream.stages.sources.datasets.pickles import load_pickle
from hopstream.stages.sources.datasets.small import GITHUB, PublishedFile, SmallGraph, SmallSource
from hopstream.stages.sources.formats.arrays.whole import checked

PPNP = f"{GITHUB}/gasteigerjo/ppnp/8514e4dc2c5f/ppnp/data"
GRAPHDATA = f"{GITHUB}/EdisonLeeeee/GraphData/f8022c26b917/datasets"
FILES = {
    "cora-ml": PublishedFile("cora_ml.npz", ("ppnp", ".", "ppnp/data"), PPNP),
    "citeseer-ppnp": PublishedFile("citeseer.npz", ("ppnp", ".", "ppnp/data"), PPNP),
    "ms-academic": PublishedFile("coauthor_cs.npz", ("graphdata", ".", "datasets"), GRAPHDATA),
}
PUBLISHED = {
    "cora-ml": Sizes(2_810, 15_962, 2_879, classes=7, split_rows=1_950),
    "citeseer-ppnp": Sizes(2_110, 7_336, 3_703, classes=6, split_rows=1_230),
    "ms-academic": Sizes(18_333, 163_788, 6_805, classes=15, split_rows=14_133),
}
KNOWN_NODES = {"cora-ml": 1_500, "citeseer-ppnp": 1_500, "ms-academic": 5_000}
TRAINING_NODES_PER_CLASS = 20
STOPPING_NODES = 500
KNOWN_SEED = 4143496719
# The seeds of the twenty splits on which the paper reports test accuracy.
FOLD_SEEDS = (
    *(2144199730, 794209841, 2985733717, 2282690970, 1901557222, 2009332812, 2266730407),
    *(635625077, 3538425002, 960893189, 497096336, 3940842554, 3594628340, 948012117),
    *(3305901371, 3644534211, 2297033685, 4092258879, 2590091101, 1694925034),
)


class PpnpSource(SmallSource):
    """The largest component, undirected and without self loops, with its nodes in their original order."""

    folds = len(FOLD_SEEDS)
    published = PUBLISHED

    def files(self) -> Mapping[str, PublishedFile]:
        return {"graph": FILES[self.name]}

    def read_file(self, part: str, path: Path) -> Any:
        if self.name == "ms-academic":
            with zipfile.ZipFile(path) as archive, np.load(path) as arrays:
                matrices = [_pickled_matrix(archive, key) for key in ("adj_matrix", "node_attr")]
                return *matrices, arrays["node_label"]
        with np.load(path) as arrays:
            return _matrix(arrays, "adj_matrix"), _matrix(arrays, "attr_matrix"), arrays["labels"]

    def assemble(self, parts: Mapping[str, Any]) -> SmallGraph:
        from scipy.sparse.csgraph import connected_components

        adjacency, features, labels = parts["graph"]
        _, component = connected_components(adjacency, directed=False)
        kept = np.flatnonzero(component == np.bincount(component).argmax())
        linked = adjacency[kept][:, kept] != 0
        pairs = np.column_stack((linked + linked.T).nonzero()).astype(np.int64)
        splits = draw_splits(labels[kept], KNOWN_NODES[self.name], FOLD_SEEDS[self.settings.fold])
        features = features[kept].astype(np.float32)
        return SmallGraph(pairs[pairs[:, 0] != pairs[:, 1]], features, labels[kept], splits, node_ids=kept)


def draw_splits(labels: np.ndarray, known_nodes: int, seed: int) -> dict[str, np.ndarray]:
    """Training and stopping nodes from one fixed "known" set. Every node outside that set is a test node.

    The published splits depend on NumPy's legacy generator and on the order of these draws.
    """
    known = np.random.RandomState(KNOWN_SEED).permutation(len(labels))[:known_nodes]
    shuffled = np.random.RandomState(seed).permutation
    members = [known[labels[known] == label] for label in np.unique(labels)]
    train = np.concatenate([shuffled(nodes)[:TRAINING_NODES_PER_CLASS] for nodes in members])
    valid = shuffled(known[~np.isin(known, train)])[:STOPPING_NODES]
    test = np.setdiff1d(np.arange(len(labels)), known)
    return {"train": np.sort(train), "valid": np.sort(valid), "test": test}


def _matrix(arrays: Mapping[str, np.ndarray], key: str) -> scipy.sparse.csr_array:
    parts = tuple(arrays[f"{key}.{part}"] for part in ("data", "indices", "indptr"))
    return checked(scipy.sparse.csr_array(parts, tuple(arrays[f"{key}.shape"])))


def _pickled_matrix(archive: zipfile.ZipFile, key: str) -> scipy.sparse.csr_array:
    with archive.open(f"{key}.npy") as file:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        return load_pickle(file, f"{key} in {archive.filename}")
