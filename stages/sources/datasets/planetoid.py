"""Cora, Citeseer and PubMed with the public split of Yang, Cohen and Salakhutdinov (2016)."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from hopstream.stages.dataset import Sizes
from hopstream.stages.sources.datasets.pickles import load_pickle
from hopstream.stages.sources.datasets.small import GITHUB, PublishedFile, SmallGraph, SmallSource

ORIGIN = f"{GITHUB}/kimiyoung/planetoid/master/data"
PUBLISHED = {
    "cora": Sizes(2_708, 10_858, 1_433, classes=7, split_rows=1_640),
    "citeseer": Sizes(3_327, 9_464, 3_703, classes=6, split_rows=1_620),
    "pubmed": Sizes(19_717, 88_676, 500, classes=3, split_rows=1_560),
}
PYG_FOLDERS = {"cora": "Cora", "citeseer": "CiteSeer", "pubmed": "PubMed"}
# `x` is left out: it repeats the first rows of `allx`.
PARTS = ("allx", "tx", "y", "ally", "ty", "graph", "test.index")
VALIDATION_NODES = 500


class PlanetoidSource(SmallSource):
    published = PUBLISHED

    def files(self) -> Mapping[str, PublishedFile]:
        own = (self.name, self.name.title(), PYG_FOLDERS[self.name])
        raw = [f"{parent}/{folder}/raw" for parent in (".", "Planetoid", "planetoid") for folder in own]
        folders = ("planetoid", ".", "raw", "data", *own, *raw)
        return {part: PublishedFile(f"ind.{self.name}.{part}", folders, ORIGIN) for part in PARTS}

    def read_file(self, part: str, path: Path) -> Any:
        if part == "test.index":
            return np.array(path.read_text("utf-8-sig").split(), np.int64)
        with path.open("rb") as file:
            value = load_pickle(file, path)
        if part == "graph":
            return np.array([(node, other) for node, others in value.items() for other in others], np.int64)
        if part.endswith("x"):
            return scipy.sparse.csr_array(value, dtype=np.float32)
        return np.where(value.any(axis=1), value.argmax(axis=1), -1)

    def assemble(self, parts: Mapping[str, Any]) -> SmallGraph:
        test, known = parts["test.index"], len(parts["ally"])
        # The node of each row of allx, then tx. Citeseer has nodes with neither features nor a label.
        row_nodes = np.concatenate([np.arange(known), test])
        nodes = int(max(row_nodes.max(), parts["graph"].max())) + 1
        if (parts["allx"].shape[0], parts["tx"].shape[0], len(parts["ty"])) != (known, len(test), len(test)):
            raise ValueError("allx and ally, or tx, ty and test.index, differ in length")
        if len(np.unique(row_nodes)) < len(row_nodes) or nodes > 2 * len(row_nodes):
            raise ValueError("test.index or graph names nodes that it cannot")
        rows = scipy.sparse.vstack([parts["allx"], parts["tx"]]).tocoo()
        features = scipy.sparse.csr_array(
            (rows.data, (row_nodes[rows.row], rows.col)), (nodes, rows.shape[1])
        )
        labels = np.full(nodes, -1)
        labels[row_nodes] = np.concatenate([parts["ally"], parts["ty"]])
        train = len(parts["y"])
        valid = np.arange(train, min(known, train + VALIDATION_NODES))
        splits = {"train": np.arange(train), "valid": valid, "test": np.sort(test)}
        return SmallGraph(parts["graph"], features, labels, splits)
