"""Small generated graphs in the layouts of OGB's archives."""

import gzip
import io
import zipfile
from dataclasses import dataclass

import numpy as np

FOLDERS = {
    "ogbn-arxiv": "arxiv",
    "ogbn-products": "products",
    "ogbn-mag": "mag",
    "ogbn-proteins": "proteins",
    "ogbn-papers100M": "papers100M-bin",
}
SPLIT_FOLDERS = {"ogbn-products": "sales_ranking", "ogbn-proteins": "species", "ogbn-mag": "time/paper"}


@dataclass
class Graph:
    pairs: np.ndarray
    features: np.ndarray
    labels: np.ndarray
    splits: dict[str, np.ndarray]


def generated_graph(name="ogbn-papers100M", nodes=600, edges=4000, width=16, classes=4):
    """Features and edges both follow the classes. As in papers100M, only split nodes have labels there."""
    random = np.random.default_rng(0)
    truth = np.arange(nodes) % classes
    pairs = random.integers(nodes, size=(edges, 2))
    pairs[:, 1] = (pairs[:, 1] // classes * classes + truth[pairs[:, 0]]) % nodes
    features = (random.normal(size=(classes, width))[truth] + random.normal(size=(nodes, width))).astype("f4")
    chosen = random.permutation(nodes)[: nodes // 2]
    splits = dict(zip(("train", "valid", "test"), np.array_split(chosen, 3), strict=True))
    labels = truth[:, None].astype("f4")
    if name == "ogbn-proteins":
        labels = random.integers(2, size=(classes, 112))[truth].astype("f4")
        labels[truth == 0], labels[truth == 1] = 0, 1
    if name == "ogbn-papers100M":
        labels[np.setdiff1d(np.arange(nodes), chosen)] = np.nan
    return Graph(pairs, features, labels, splits)


def csv(values, form="%d", header=""):
    text = io.BytesIO()
    np.savetxt(text, values, form, ",", header=header, comments="")
    return gzip.compress(text.getvalue(), mtime=0)


def npz(**arrays):
    packed = io.BytesIO()
    np.savez_compressed(packed, **arrays)
    return packed.getvalue()


def members(graph, name="ogbn-papers100M", edge_order="C", feature_order="C", features_first=False):
    """The data set's files, by their path inside its folder."""
    nodes, edges = len(graph.labels), len(graph.pairs)
    files = {"RELEASE_v1.txt": b"A generated graph.\n"}
    for split, ids in graph.splits.items():
        files[f"split/{SPLIT_FOLDERS.get(name, 'time')}/{split}.csv.gz"] = csv(ids)
    if name == "ogbn-papers100M":
        arrays = {
            "edge_index": np.array(graph.pairs.T, order=edge_order),
            "num_nodes_list": np.array([nodes]),
            "num_edges_list": np.array([edges]),
            "node_feat": np.array(graph.features, order=feature_order),
            "node_year": np.full((nodes, 1), 2019),
        }
        files["raw/data.npz"] = npz(**dict(reversed(arrays.items()) if features_first else arrays.items()))
        files["raw/node-label.npz"] = npz(node_label=graph.labels)
    elif name == "ogbn-mag":
        files["raw/num-node-dict.csv.gz"] = csv(
            [[7, 3, 2, nodes]], header="author,field_of_study,institution,paper"
        )
        files["raw/relations/paper___cites___paper/edge.csv.gz"] = csv(graph.pairs)
        files["raw/relations/paper___cites___paper/num-edge-list.csv.gz"] = csv([edges])
        files["raw/relations/author___writes___paper/edge.csv.gz"] = csv([[0, 1]])
        files["raw/node-feat/paper/node-feat.csv.gz"] = csv(graph.features, "%.9g")
        files["raw/node-label/paper/node-label.csv.gz"] = csv(graph.labels)
    else:
        files["raw/num-node-list.csv.gz"] = csv([nodes])
        files["raw/num-edge-list.csv.gz"] = csv([edges])
        files["raw/edge.csv.gz"] = csv(graph.pairs)
        files["raw/node-label.csv.gz"] = csv(graph.labels)
        if name != "ogbn-proteins":
            files["raw/node-feat.csv.gz"] = csv(graph.features, "%.9g")
    return files


def zipped(files, name="ogbn-papers100M", compression=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", compression) as archive:
        for path, contents in files.items():
            with archive.open(f"{FOLDERS[name]}/{path}", "w", force_zip64=True) as member:
                member.write(contents)
    return packed.getvalue()


def write_archive(root, files, name="ogbn-papers100M", **options):
    root.mkdir(parents=True, exist_ok=True)
    path = root / f"{FOLDERS[name]}.zip"
    path.write_bytes(zipped(files, name, **options))
    return path


def write_folder(root, files, name="ogbn-papers100M"):
    folder = root / name.replace("-", "_")
    for path, contents in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(contents)
    return folder


def flipped(contents, share):
    """The same bytes with one bit changed, `share` of the way in."""
    changed = bytearray(contents)
    changed[int(len(changed) * share)] ^= 0x10
    return bytes(changed)
