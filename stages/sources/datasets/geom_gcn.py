"""The heterophilic graphs with the ten splits of Pei et al. (2020): Texas, Wisconsin, Cornell and Film."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from hopstream.stages.dataset import Sizes
from hopstream.stages.sources.datasets.small import GITHUB, PublishedFile, SmallGraph, SmallSource

CORRECTED = f"{GITHUB}/bingzhewei/geom-gcn/1124af17444d"
# Cornell as it was before July 2022, with Texas's features and labels. Earlier papers used this copy.
EARLY = f"{GITHUB}/graphdml-uiuc-jlu/geom-gcn/f1fc0d14b3b0"
PUBLISHED = {
    "texas": Sizes(183, 325, 1_703, classes=5),
    "wisconsin": Sizes(251, 515, 1_703, classes=5),
    "cornell": Sizes(183, 298, 1_703, classes=5),
    "cornell-2020": Sizes(183, 298, 1_703, classes=5),
    "film": Sizes(7_600, 33_391, 932, classes=5),
}
MASKS = {"train": "train_mask", "valid": "val_mask", "test": "test_mask"}


class GeomGcnSource(SmallSource):
    folds = 10
    published = PUBLISHED

    def files(self) -> Mapping[str, PublishedFile]:
        stem = self.name.removesuffix("-2020")
        origin = f"{CORRECTED if stem == self.name else EARLY}/new_data/{stem}"
        own = self._folders(self.name)
        shared = (*own, *self._folders(stem), f"../{stem}", "splits")
        split = f"{stem}_split_0.6_0.2_{self.settings.fold}.npz"
        return {
            "nodes": PublishedFile("out1_node_feature_label.txt", own, origin),
            "edges": PublishedFile("out1_graph_edges.txt", own, origin),
            "split": PublishedFile(split, shared, f"{CORRECTED}/splits"),
        }

    def _folders(self, name: str) -> tuple[str, ...]:
        """All these graphs' files have the same names, so a folder must show which graph it holds."""
        root = self.settings.root.resolve()
        folder_name = (root.parent if root.name == "raw" else root).name.lower()
        has_splits = any(root.glob(f"{name}_split_*.npz"))
        is_own = folder_name == name or (folder_name not in PUBLISHED and has_splits)
        folders = (f"geom-gcn/{name}", name, f"new_data/{name}", f"{name}/raw")
        return (*folders, ".", "raw") if is_own else folders

    def read_file(self, part: str, path: Path) -> Any:
        if part == "split":
            with np.load(path) as masks:
                return {name: masks[key] for name, key in MASKS.items()}
        rows = [line.split("\t") for line in path.read_text("utf-8-sig").splitlines()[1:] if line.strip()]
        if part == "edges":
            return np.array([(source, target) for source, target in rows], np.int64)
        rows.sort(key=lambda row: int(row[0]))
        if [int(row[0]) for row in rows] != list(range(len(rows))):
            raise ValueError("a node is missing or listed twice")
        values = [np.array(listed.split(","), np.int64) for _, listed, _ in rows]
        features = _from_indices(values) if self.name == "film" else np.array(values, np.float32)
        return features, np.array([label for _, _, label in rows], np.int64)

    def assemble(self, parts: Mapping[str, Any]) -> SmallGraph:
        features, labels = parts["nodes"]
        if any(mask.shape != labels.shape for mask in parts["split"].values()):
            raise ValueError(f"the split is not one of {len(labels):,} nodes")
        splits = {name: np.flatnonzero(mask) for name, mask in parts["split"].items()}
        return SmallGraph(parts["edges"], features, labels, splits)


def _from_indices(lists: list[np.ndarray]) -> scipy.sparse.csr_array:
    """Rows of 0 and 1 from each row's active columns, of which some are listed twice."""
    rows = np.repeat(np.arange(len(lists)), [len(columns) for columns in lists])
    counts = scipy.sparse.csr_array((np.ones(len(rows), np.float32), (rows, np.concatenate(lists))))
    return counts.sign()
