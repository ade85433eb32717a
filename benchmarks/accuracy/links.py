"""Links on public graphs, through `run` and `predict`. The held-out edges are in no file that a run reads."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.sparse.csgraph import connected_components

import hopstream
from benchmarks.accuracy.table import marked
from benchmarks.harness import MIB, launch, print_table
from hopstream.stages.sources.datasets.planetoid import PARTS, PlanetoidSource

# Published Hits@50 and Hits@100.
MPLP = {"USAir": 92.1, "NS": 90.0, "PB": 52.6, "Power": 32.7}
BUDDY = {"Cora": 88.0, "Citeseer": 92.9, "PubMed": 74.1}
SHARES = {"train": (0, 0.7), "valid": (0.7, 0.8), "test": (0.8, 1)}
TOP, LEAST_RECALL, LEAST_PRECISION = 20, 0.185, 95
UCI_BATCH = 200


def planetoid(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The largest component's edges, each once, and its features."""
    source = PlanetoidSource.__new__(PlanetoidSource)
    graph = source.assemble({part: source.read_file(part, data / f"ind.{name}.{part}") for part in PARTS})
    edges, features = graph.pairs, graph.features.toarray()
    matrix = scipy.sparse.coo_array((np.ones(len(edges)), edges.T), (len(features),) * 2).tocsr()
    components = connected_components(matrix, directed=False)[1]
    kept = np.flatnonzero(components == np.bincount(components).argmax())
    return np.column_stack(scipy.sparse.triu((matrix + matrix.T)[kept][:, kept], 1).nonzero()), features[kept]


def small_graph(data: Path, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    if name in BUDDY:
        return planetoid(data / "planetoid", name.lower())
    edges = pd.read_csv(data / "links" / "small" / f"{name}.csv").to_numpy()
    return np.unique(edges, return_inverse=True)[1].reshape(-1, 2), None


def split(edges: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """Which end comes first is drawn too."""
    random = np.random.default_rng(seed)
    edges = random.permuted(random.permutation(edges), axis=1)
    return {
        part: edges[int(low * len(edges)) : int(high * len(edges))] for part, (low, high) in SHARES.items()
    }


def non_edges(edges: np.ndarray, count: int, seed: int) -> np.ndarray:
    nodes = edges.max() + 1
    pairs = np.random.default_rng([seed, 1]).integers(nodes, size=(2 * count + 100, 2))
    is_edge = np.isin(np.sort(pairs) @ [nodes, 1], np.sort(edges) @ [nodes, 1])
    return pairs[~is_edge & (pairs[:, 0] != pairs[:, 1])][:count]


def hits(edges: np.ndarray, features: np.ndarray | None, k: int, seed: int, folder: Path, part: str) -> float:
    """Either part is ranked against as many non-edges as the test has edges."""
    parts = split(edges, seed)
    folder.mkdir()
    np.save(folder / "edges.npy", parts["train"])
    source = {"edges": folder / "edges.npy", "labels": {"kind": "links"}}
    if features is None:  # some nodes have no training edge
        np.save(folder / "ids.npy", np.arange(edges.max() + 1))
        source["nodes"] = {"node": {"ids": folder / "ids.npy"}}
    else:
        source["features"] = folder / "features.npy"
        np.save(source["features"], features)
    options = {"progress": False, "resources": {"threads": 1}}
    hopstream.run(source=source, workdir=folder / "run", **options)
    pairs = np.vstack([parts[part], non_edges(edges, len(parts["test"]), seed)])
    asked = pd.DataFrame(pairs, columns=["node_id", "other_id"])
    scores = pd.read_parquet(
        hopstream.predict(folder / "run", folder / "s.parquet", nodes=asked, **options)
    ).score
    shutil.rmtree(folder)
    true, false = np.split(scores.to_numpy(), [len(parts[part])])
    return 100 * (true > np.sort(false)[-k]).mean()


def run_small(data: Path, folder: Path, part: str, splits: int, graphs: list[str]) -> None:
    print(f"## Links: mean {part} Hits@K on {splits} seeded 70/10/20 splits\n", flush=True)
    rows = []
    for name in graphs:
        k, published, allowed = (50, MPLP[name], 1) if name in MPLP else (100, BUDDY[name], 2)
        graph, started = small_graph(data, name), time.perf_counter()
        scores = [hits(*graph, k, seed, folder / "links", part) for seed in range(splits)]
        ours = f"{fmean(scores):.1f} ± {stdev(scores) if splits > 1 else 0:.1f}"
        seconds = f"{(time.perf_counter() - started) / splits:.0f}"
        rows.append([name, k, marked(ours, fmean(scores) >= published - allowed), published, seconds])
        print(*rows[-1], flush=True)
    print()
    print_table(["Graph", "K", "hopstream", "MPLP or BUDDY, published", "Seconds a split"], rows)


def list_scores(lists: pd.DataFrame, held_out: pd.DataFrame) -> tuple[float, float]:
    """Recall and NDCG, as means over the users with a held-out item. `lists` has user, item and rank."""
    counts, found = held_out.groupby("user").size(), lists.merge(held_out)
    gains = (1 / np.log2(found["rank"] + 1)).groupby(found.user).sum()
    ideal = np.cumsum(1 / np.log2(np.arange(TOP) + 2))[np.minimum(counts, TOP) - 1]
    recall, ndcg = found.groupby("user").size() / counts, gains.reindex(counts.index) / ideal
    return recall.fillna(0).mean(), ndcg.fillna(0).mean()


def peer_lists(train: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, float]]:
    """Each of `implicit`'s models, its lists, and its seconds from the matrix to them."""
    from implicit.cpu.als import AlternatingLeastSquares
    from implicit.nearest_neighbours import CosineRecommender
    from threadpoolctl import threadpool_limits

    matrix = scipy.sparse.csr_matrix((np.ones(len(train)), (train.user, train.item)))
    users = np.arange(matrix.shape[0])
    with threadpool_limits(1, "blas"):
        # ALS has the best of three settings on the validation part.
        models = {
            "implicit's ALS": AlternatingLeastSquares(128, regularization=60, alpha=40, random_state=0),
            "implicit's item cosine, 20 neighbours": CosineRecommender(20),
            "implicit's item cosine, 200 neighbours": CosineRecommender(200),
        }
        for name, model in models.items():
            started = time.perf_counter()
            model.fit(matrix, show_progress=False)
            items = model.recommend(users, matrix, TOP)[0]
            lists = {
                "user": users.repeat(TOP),
                "item": items.ravel(),
                "rank": np.tile(np.arange(TOP) + 1, len(users)),
            }
            yield name, pd.DataFrame(lists), time.perf_counter() - started


def gowalla(data: Path, part: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The data set has no validation part, so that is a tenth of its training pairs."""
    train, test = (
        pd.read_parquet(data / "links" / "gowalla" / f"{name}.parquet") for name in ("train", "test")
    )
    is_valid = np.random.default_rng(0).random(len(train)) < 0.1
    return (train, test) if part == "test" else (train[~is_valid], train[is_valid])


def run_gowalla(data: Path, folder: Path, part: str) -> None:
    print(f"## Gowalla, LightGCN's split: {part} scores of every user's top {TOP}\n", flush=True)
    train, held_out = gowalla(data, part)
    train.to_parquet(edges := folder / "gowalla.parquet", index=False)
    workdir, output, budget = folder / "gowalla", folder / "lists.parquet", "resources.memory=2GiB"
    source = [f"source.edges={edges}", "source.edges.source_type=user", "source.edges.target_type=item"]
    outcomes = [
        launch(["run", *source, "source.labels.kind=links", f"workdir={workdir}", budget], cores=2),
        launch(["predict", workdir, "--top", TOP, "--output", output, budget], cores=2),
    ]
    print(outcomes[0].messages)
    lists = pd.read_parquet(output).rename(columns={"node_id": "user", "other_id": "item"})
    recall, ndcg = list_scores(lists, held_out)
    seconds = " + ".join(f"{each.seconds:.0f}" for each in outcomes)
    peak = f"{max(each.peak_memory for each in outcomes) / MIB:.0f}"
    ours = ["hopstream", marked(f"{recall:.4f}", recall >= LEAST_RECALL), f"{ndcg:.4f}", seconds, peak]
    print_table(["Method", "Recall", "NDCG", "Seconds", "Peak MiB"], [ours])


def run_peers(data: Path, part: str) -> None:
    train, held_out = gowalla(data, part)
    rows = [
        [name, *(f"{score:.4f}" for score in list_scores(lists, held_out)), f"{seconds:.0f}"]
        for name, lists, seconds in peer_lists(train)
    ]
    print_table(["Gowalla's peers", "Recall", "NDCG", "Seconds"], rows)


def uci_for_training(events: pd.DataFrame, valid_from: float, test_from: float) -> pd.DataFrame:
    """The training and validation events. A tenth of the nodes, all active later, have no training event."""
    ends, is_training = events[["src", "dst"]].to_numpy(), events.time <= valid_from
    hidden = np.random.default_rng(0).choice(
        np.unique(ends[~is_training]), len(np.unique(ends)) // 10, replace=False
    )
    return events[(events.time <= test_from) & ~(is_training & np.isin(ends, hidden).any(axis=1))]


def run_uci(data: Path, folder: Path, part: str) -> None:
    """Each event against one random destination, with all earlier events as its history."""
    from sklearn.metrics import average_precision_score

    print(f"## UCI messages, DyGLib's split: {part} average precision\n", flush=True)
    events = pd.read_parquet(path := data / "timed" / "dyglib-uci" / "events.parquet")
    valid_from, test_from = events.time.quantile([0.7, 0.85])
    start, end = (test_from, np.inf) if part == "test" else (valid_from, test_from)
    true = events[(events.time > start) & (events.time <= end)]
    false = true.assign(dst=np.random.default_rng(0).choice(events.dst.unique(), len(true)))
    asked = pd.concat([true, false]).set_axis(["node_id", "other_id", "date"], axis=1)
    uci_for_training(events, valid_from, test_from).to_parquet(folder / "earlier.parquet", index=False)
    source = {
        "edges": {"path": folder / "earlier.parquet", "time": "time"},
        "labels": {"kind": "links"},
        "splits": {"valid_from": valid_from},  # no later event is fitted
    }
    options, started = {"progress": False, "resources": {"threads": 1}}, time.perf_counter()
    hopstream.run(source=source, workdir=(workdir := folder / "uci"), **options)
    output = hopstream.predict(
        workdir, folder / "uci.parquet", nodes=asked, source={"edges": path}, **options
    )
    scores = pd.read_parquet(output).score.to_numpy().reshape(2, -1)
    batches = np.split(scores, range(UCI_BATCH, len(true), UCI_BATCH), axis=1)
    precision = 100 * fmean(
        average_precision_score(np.repeat([1, 0], each.shape[1]), each.ravel()) for each in batches
    )
    row = [marked(f"{precision:.1f}", precision >= LEAST_PRECISION), f"{time.perf_counter() - started:.0f}"]
    print_table([f"Mean over batches of {UCI_BATCH} events", "Seconds"], [row])
