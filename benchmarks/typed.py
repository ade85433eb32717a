"""What generated typed graphs cost: ogbn-mag's counts beside SciPy, and ten times the types of node."""

import argparse
import gzip
import io
import time
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import scipy.sparse

from benchmarks.accuracy.table import marked
from benchmarks.harness import launch, print_machine, print_scores, print_table, scratch, state
from benchmarks.scale import report
from hopstream.stages.propagation import masking
from hopstream.stages.sources.datasets.ogb_typed import PUBLISHED, member_of
from hopstream.storage.store import HopStore

CLASSES, BUDGET, HOMOPHILY = 349, 2 << 30, 0.4
SPLIT_ENDS = (629_571, 694_450)
# Of each of many types: its nodes, its features, and its edges to the labelled type.
TYPE_NODES, TYPE_WIDTH, TYPE_EDGES, TYPE_CLASSES = 8_000, 64, 40_000, 5
FURTHER_TYPES, MOST_GROWTH = (2, 20), 13


def csv(values: np.ndarray) -> bytes:
    text, columns = io.BytesIO(), values.reshape(len(values), -1).T
    table = pa.table({str(number): column for number, column in enumerate(columns)})
    pyarrow.csv.write_csv(table, text, pyarrow.csv.WriteOptions(include_header=False))
    return gzip.compress(text.getvalue(), compresslevel=1)


def write_archive(path: Path) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Node i of any type has class i mod 349. Returns the features and each relation's edges."""
    random, nodes, edges = np.random.default_rng(0), PUBLISHED.nodes, {}
    labels = np.arange(nodes["paper"]) % CLASSES
    features = random.standard_normal((len(labels), 128), np.float32)
    features = np.round(features + 0.2 * random.standard_normal((CLASSES, 128), np.float32)[labels], 3)
    with zipfile.ZipFile(path, "w") as archive:
        for name, (source, target, count, *_) in PUBLISHED.relations.items():
            starts = random.integers(nodes[source], size=count)
            ends = (nodes[target] * random.random(count) ** 2).astype(np.int64)
            alike = np.minimum(ends // CLASSES * CLASSES + starts % CLASSES, nodes[target] - 1)
            edges[name] = np.column_stack([starts, np.where(random.random(count) < HOMOPHILY, alike, ends)])
            archive.writestr(f"mag/{member_of(name, 'edge')}", csv(edges[name]))
            archive.writestr(f"mag/{member_of(name, 'num-edge-list')}", csv(np.array([count])))
        counts = f"{','.join(nodes)}\n{','.join(map(str, nodes.values()))}\n"
        archive.writestr("mag/raw/num-node-dict.csv.gz", gzip.compress(counts.encode()))
        archive.writestr("mag/raw/node-feat/paper/node-feat.csv.gz", csv(features))
        archive.writestr("mag/raw/node-label/paper/node-label.csv.gz", csv(labels))
        splits = np.split(random.permutation(len(labels)), SPLIT_ENDS)
        for split, papers in zip(("train", "valid", "test"), splits, strict=True):
            archive.writestr(f"mag/split/time/paper/{split}.csv.gz", csv(papers))
    return features, edges


def mean_matrix(pairs: np.ndarray, relation: str, near: str) -> scipy.sparse.csr_array:
    source, target, *_ = PUBLISHED.relations[relation]
    shape = PUBLISHED.nodes[source], PUBLISHED.nodes[target]
    matrix = scipy.sparse.coo_array((np.ones(len(pairs), np.float32), pairs.T), shape)
    matrix = (matrix + matrix.T if source == target else matrix if near == source else matrix.T).tocsr()
    counts = np.diff(matrix.indptr)
    matrix.data = np.repeat(1 / np.maximum(counts, 1), counts).astype(np.float32)
    return matrix


def compare_with_scipy(store: HopStore, features: np.ndarray, edges: dict[str, np.ndarray]) -> None:
    """SciPy starts from arrays in memory, and shares hops as we do. Its labels are not masked."""
    matrices: dict[tuple[str, str], scipy.sparse.csr_array] = {}
    training, hot = store.array("split/train").read_rows(), np.zeros((len(features), CLASSES), np.float32)
    hot[training, training % CLASSES] = 1
    for of, values in (("features", features), ("labels", hot)):
        started, hops = time.perf_counter(), {(): values}
        series = {name: info for name, info in store.schema.series.items() if info.of == of}
        steps = {
            name: tuple(zip(i.along, ["paper", *i.settings["types"]], strict=False))
            for name, i in series.items()
        }
        for tail in sorted({path[at:] for path in steps.values() for at in range(len(path))}, key=len):
            if tail[0] not in matrices:
                matrices[tail[0]] = mean_matrix(edges[tail[0][0]], *tail[0])
            hops[tail] = matrices[tail[0]] @ hops[tail[1:]]
        seconds, worst = time.perf_counter() - started, 0.0
        # A node outside the training split sees the mean of the folds, which lacks one fold's share.
        folds, rows = masking.fold_count(None, CLASSES), store.array("split/valid").read_rows()[::50]
        for name, path in steps.items():
            expected = hops[path][rows] * (1 if of == "features" else 1 - 1 / folds)
            found = store.array(f"series/{name}/hop_{len(path)}").take(rows)
            worst = max(worst, float(np.linalg.norm(found - expected) / np.linalg.norm(expected)))
        held = sum(each.nbytes for each in hops.values()) / 2**30
        print(
            f"SciPy, {len(steps)} paths of {of}: {seconds:.0f} s, {held:.1f} GiB of hops, within {worst:.0e}"
        )


def mag(folder: Path) -> None:
    features, edges = write_archive(folder / "mag.zip")
    settings = [f"workdir={folder / 'run'}", f"source.root={folder}", f"resources.memory={BUDGET}"]
    outcome = launch(["run", "mag-full", *settings, "resources.device=cpu", "train.epochs=1"])
    peak = marked(f"{outcome.peak_memory / 2**30:.2f}", outcome.peak_memory <= BUDGET)
    print_scores(folder / "run")
    print(f"{outcome.seconds:.0f} s in all, peak memory {peak} GiB\n")
    report((found := state(folder / "run"))["plan"], found["measured"])
    compare_with_scipy(HopStore(folder / "run/hops.zarr"), features, edges)


def write_types(folder: Path, further: int) -> list[str]:
    """Node i of any type has class i mod 5, which shows faintly in its features. Returns the settings."""
    random, labels = np.random.default_rng(0), np.arange(TYPE_NODES) % TYPE_CLASSES
    np.save(folder / "labels.npy", labels)
    settings = ["source.labelled_type=t0", f"source.labels={folder / 'labels.npy'}"]
    for name in (f"t{number}" for number in range(1 + further)):
        centres = 0.1 * random.standard_normal((TYPE_CLASSES, TYPE_WIDTH), np.float32)
        np.save(folder / name, centres[labels] + random.standard_normal((TYPE_NODES, TYPE_WIDTH), np.float32))
        settings.append(f"source.nodes.{name}.features={folder / name}.npy")
        if name != "t0":
            pairs = random.integers(TYPE_NODES, size=(TYPE_EDGES, 2))
            alike = pairs[:, 1] - labels[pairs[:, 1]] + labels[pairs[:, 0]]
            pairs[:, 1] = np.where(random.random(TYPE_EDGES) < HOMOPHILY, alike, pairs[:, 1])
            pairs[0] = 0  # so that the ids plainly count from 0
            np.save(folder / f"to_{name}", pairs)
            relation = {"path": folder / f"to_{name}.npy", "source_type": "t0", "target_type": name}
            settings += [f"source.relations.to_{name}.{key}={value}" for key, value in relation.items()]
    return settings


def peak_disk(folder: Path, further: int, model: str) -> tuple[int, int]:
    """The planned and the measured bytes, as far as the store."""
    with scratch(folder) as own:
        settings = [*write_types(own, further), f"workdir={own / 'run'}", f"train.model={model}"]
        launch(["run", *settings, f"resources.memory={BUDGET}", "resources.device=cpu", "--until=propagate"])
        found = state(own / "run")
    return found["plan"]["peak_disk"], max(stage["disk"] for stage in found["measured"].values())


def many_types(folder: Path) -> None:
    rows = []
    for model in ("sgc", "auto"):
        few, many = (peak_disk(folder, further, model) for further in FURTHER_TYPES)
        for kind, less, more in zip(("planned", "measured"), few, many, strict=True):
            growth = marked(f"{more / less:.1f}", more <= MOST_GROWTH * less)
            rows.append([f"{model}, {kind}", f"{less / 1e6:,.0f}", f"{more / 1e6:,.0f}", growth])
    print_table(["Peak disk, MB", *(f"{count} further types" for count in FURTHER_TYPES), "Ratio"], rows)


EXPERIMENTS = {"mag": mag, "types": many_types}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--folder", type=Path, default=Path("runs"), help="for temporary files")
    options = parser.parse_args()
    print_machine()
    for name in options.only:
        with scratch(options.folder) as folder:
            EXPERIMENTS[name](folder)


if __name__ == "__main__":
    main()
