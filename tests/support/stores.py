"""Small generated stores, and a plain in-memory stand-in for the graph that the pipeline lends."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse
import zarr

from hopstream.config.request import Request
from hopstream.storage.rows import TEXT, RowArray
from hopstream.storage.schema import StoreSchema
from hopstream.storage.store import publish
from hopstream.training.predicting.prediction import open_stores, scoring
from hopstream.training.saved.model_folder import load_model


def sealed_array(path, values, dimensions=("node", "feature"), attributes=None):
    array = RowArray.create(path, values.shape, values.dtype, dimensions, attributes)
    array.fill([values])
    array.seal()
    return array


def write_store(
    path, hops, labels=None, splits=None, *, ids=None, class_names=None, label_hops=None, **description
):
    """Publish arrays as a store of ours. Keywords left over replace parts of its description."""
    rows = len(hops[0])
    ids = np.arange(rows) if ids is None else np.asarray(ids)
    members = {f"hop_{index}": (hop, ("node", "feature"), None) for index, hop in enumerate(hops)}
    members["node_id"] = (ids.astype(TEXT) if ids.dtype.kind == "U" else ids, ("node",), None)
    if labels is not None:
        classes = labels.shape[1] if labels.ndim == 2 else int(labels.max()) + 1
        values = labels.astype(np.int8 if labels.ndim == 2 else np.int32)
        members["labels"] = (values, ("node", "task"), {"classes": classes, "class_names": class_names})
    for name, positions in (splits or {}).items():
        members[f"split/{name}"] = (np.sort(positions).astype(np.int64), (f"{name}_row",), None)
    for depth, values in (label_hops or {}).items():
        members[f"label_hop_{depth}"] = (values.astype(np.float32), ("node", "class"), None)
    usual = {"hops": len(hops) - 1, "nodes": rows, "propagation": {"method": "plain"}}
    schema = StoreSchema(**usual | description, members={name: name for name in members})
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        publish(
            path, {name: sealed_array(Path(folder) / name, *parts) for name, parts in members.items()}, schema
        )
    return path


class MemoryGraph:
    """`GraphAccess` by SciPy, for a symmetric 0/1 matrix without self loops."""

    def __init__(self, links, folder):
        self.links, self.folder = scipy.sparse.csr_array(links, dtype=np.float64), folder
        self.nodes, self.entries = links.shape[0], links.nnz + links.shape[0]
        self.seeds_seen = []

    def adjacency(self):
        looped = self.links + scipy.sparse.eye_array(self.nodes)
        scale = scipy.sparse.diags_array(looped.sum(axis=1) ** -0.5)
        return scipy.sparse.csr_array(scale @ looped @ scale, dtype=np.float32)

    def mean_hops(self, values, hops):
        for _ in range(hops):
            values = self.links @ values / np.maximum(1, self.links.sum(axis=1))[:, None]
        return values

    def propagate_labels(self, seeds, hops):
        self.seeds_seen.append(seeds.read_rows())
        return self._sealed(self.mean_hops(self.seeds_seen[-1], hops))

    def personalised_pagerank(self, scores, alpha, steps):
        local = spread = scores.read_rows()
        for _ in range(steps):
            spread = (1 - alpha) * (self.adjacency() @ spread) + alpha * local
        return self._sealed(spread)

    def _sealed(self, values):
        self.folder.mkdir(parents=True, exist_ok=True)
        return sealed_array(Path(tempfile.mkdtemp(dir=self.folder)), values.astype(np.float32))


@dataclass
class Communities:
    graph: MemoryGraph
    hops: list
    labels: np.ndarray
    splits: dict

    def label_hop(self, depth):
        seeds = np.zeros((len(self.labels), self.labels.max() + 1))
        seeds[self.splits["train"], self.labels[self.splits["train"]]] = 1
        return self.graph.mean_hops(seeds, depth)

    def write(self, path, **changes):
        return write_store(
            path, **{"hops": self.hops, "labels": self.labels, "splits": self.splits} | changes
        )


def communities(folder, nodes=400, width=12, classes=3, hops=2, seed=0):
    """A generated graph whose features alone are weak evidence of the class, and whose hops are strong."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=nodes)
    sources, targets = rng.integers(nodes, size=(2, 16 * nodes))
    kept = (sources != targets) & ((labels[sources] == labels[targets]) | (rng.random(len(sources)) < 0.03))
    links = scipy.sparse.coo_array((np.ones(kept.sum()), (sources[kept], targets[kept])), (nodes, nodes))
    graph = MemoryGraph((links + links.T) > 0, folder / "propagated")
    values = [(1.2 * np.eye(classes, width)[labels] + rng.normal(size=(nodes, width))).astype(np.float32)]
    for _ in range(hops):
        values.append(graph.adjacency() @ values[-1])
    train, valid, test = map(np.sort, np.split(rng.permutation(nodes), [nodes // 2, 3 * nodes // 4]))
    return Communities(graph, values, labels, {"train": train, "valid": valid, "test": test})


def learnt_bits(workdir):
    """Every array of the workdir's latest model."""
    arrays = load_model(workdir).arrays
    return {(file, name): values.tobytes() for file in arrays for name, values in arrays[file].items()}


def predict(workdir, output, runtime, stores=(), embeddings=False, graph=None):
    """Write the latest model's predictions, with a graph that no workdir need hold."""
    model, request = load_model(workdir), Request(output)
    opened = open_stores(workdir, model, stores)
    request.check_output(model.stores, [each.location for each in opened], model.class_names or ())
    with scoring(model, opened, workdir, runtime, graph) as scorer:
        request.write(scorer.predictions(embeddings=embeddings))


def predicted(workdir, runtime, graph=None, **options):
    """The latest model's decisions and probabilities for every row."""
    predict(workdir, output := workdir.path / "predicted.zarr", runtime, graph=graph, **options)
    return [zarr.open_array(output / name, mode="r")[:] for name in ("prediction", "probability")]
