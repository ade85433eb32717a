"""Fraud on Bitcoin OTC, with the real edges and with random ones, beside LightGBM on the same splits."""

import shutil
from pathlib import Path
from statistics import fmean

import lightgbm
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.metrics import average_precision_score

from benchmarks.accuracy.graphs import THREADS, timed_run
from benchmarks.accuracy.table import marked
from benchmarks.harness import print_table

SEEDS, ALLOWED_SHORTFALL = 5, 2
HEADINGS = ["Edges", "Default", "Without the graph", "LightGBM, own columns", "LightGBM, two neighbour means"]


def accounts_and_trust(data: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Fraud is three or more ratings of −5 or worse. An account's columns say only what it did itself."""
    ratings = pd.read_parquet(data / "timed" / "bitcoin-otc" / "ratings.parquet")
    ids = np.union1d(ratings.source, ratings.target)
    ratings["day"] = (ratings.time - ratings.time.min()).dt.days
    given = ratings.assign(negative=ratings.rating < 0).groupby("source")
    accounts = given.agg(
        ratings_given=("rating", "size"),
        mean_rating_given=("rating", "mean"),
        negative_ratings_given=("negative", "sum"),
        first_day=("day", "min"),
        last_day=("day", "max"),
    )
    accounts = accounts.reindex(ids, fill_value=0).rename_axis("id")
    accounts["fraud"] = ratings[ratings.rating <= -5].target.value_counts().reindex(ids, fill_value=0) >= 3
    return accounts.reset_index(), ratings.loc[ratings.rating > 0, ["source", "target"]]


def random_edges(accounts: pd.DataFrame, count: int, seed: int) -> pd.DataFrame:
    return pd.DataFrame(
        np.random.default_rng(seed).choice(accounts.id, (count, 2)), columns=["source", "target"]
    )


def with_neighbour_means(own: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    linked = scipy.sparse.coo_array((np.ones(len(pairs)), pairs.T), (len(own),) * 2)
    linked = ((linked + linked.T) > 0).astype(np.float64)
    degrees = np.maximum(linked.sum(axis=1), 1)[:, None]
    first = linked @ own / degrees
    return np.hstack([own, first, linked @ first / degrees])


def lightgbm_score(columns: np.ndarray, labels: np.ndarray, rows: dict[str, np.ndarray], part: str) -> float:
    """Its defaults, stopped early on the validation split."""
    train, valid = (lightgbm.Dataset(columns[rows[name]], labels[rows[name]]) for name in ("train", "valid"))
    settings = {"objective": "binary", "num_threads": THREADS, "verbosity": -1}
    stop = lightgbm.early_stopping(50, verbose=False)
    model = lightgbm.train(settings, train, 1000, [valid], callbacks=[stop])
    return 100 * average_precision_score(labels[rows[part]], model.predict(columns[rows[part]]))


def scores(accounts: pd.DataFrame, edges: pd.DataFrame, seed: int, folder: Path, part: str) -> list[float]:
    """In the order of the headings."""
    folder.mkdir()
    accounts.to_csv(folder / "accounts.csv", index=False)
    edges.to_csv(folder / "edges.csv", index=False)
    source = {"edges": folder / "edges.csv", "features": folder / "accounts.csv", "seed": seed}
    run = timed_run(folder / "run", source | {"labels": {"path": folder / "accounts.csv", "column": "fraud"}})
    shutil.rmtree(folder)
    own, labels = accounts.drop(columns=["id", "fraud"]).to_numpy(float), accounts.fraud.to_numpy(int)
    rows = {name: np.searchsorted(accounts.id, ids) for name, ids in run.split.items()}
    means = with_neighbour_means(own, np.searchsorted(accounts.id, edges.to_numpy()))
    peers = [lightgbm_score(columns, labels, rows, part) for columns in (own, means)]
    return [run.score(part), 100 * run.metrics["baselines"]["no_graph"][part], *peers]


def run(data: Path, folder: Path, part: str) -> None:
    print(f"## Bitcoin OTC: mean {part} average precision on {SEEDS} seeded 60/20/20 splits\n", flush=True)
    accounts, trust = accounts_and_trust(data)
    rows = []
    for name in ("Real", "Random"):
        by_seed = []
        for seed in range(SEEDS):
            edges = trust if name == "Real" else random_edges(accounts, len(trust), seed)
            by_seed.append(scores(accounts, edges, seed, folder / "fraud", part))
            print(name, seed, *(f"{score:.1f}" for score in by_seed[-1]), flush=True)
        model, no_graph, own, means = map(fmean, zip(*by_seed, strict=True))
        least = means if name == "Real" else own - ALLOWED_SHORTFALL
        ours = [
            marked(f"{model:.1f}", model >= least),
            marked(f"{no_graph:.1f}", no_graph >= own - ALLOWED_SHORTFALL),
        ]
        rows.append([name, *ours, f"{own:.1f}", f"{means:.1f}"])
    print()
    print_table(HEADINGS, rows)
