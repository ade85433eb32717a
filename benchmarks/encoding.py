"""`source.features.vectorize` on generated customers: beside scikit-learn, and on ten times the rows."""

import argparse
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.csv
import zarr
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import hopstream
from benchmarks.accuracy.table import marked
from benchmarks.customers import customers
from benchmarks.harness import MIB, launch, print_machine, print_table, scratch, state

CUSTOMERS, SEEDS, MOST_SHORTFALL = 20_000, 3, 1
SHOPS, BUDGET, MOST_GROWTH, BLOCK_ROWS = 1_000_000, 1 << 30, 13, 500_000


def write_customers(folder: Path, rows: int, seed: int = 0, shops: int = 0) -> dict[str, Any]:
    """The `source` settings. The edges are random, so that only the columns tell."""
    folder.mkdir()
    table, edges = folder / "customers.csv", folder / "edges.npy"
    with pyarrow.csv.CSVWriter(table, customers(1, shops=shops).schema) as writer:
        for first in range(0, rows, BLOCK_ROWS):
            writer.write_table(customers(min(BLOCK_ROWS, rows - first), seed, first, shops))
    np.save(edges, np.random.default_rng(seed).integers(rows, size=(rows // 2, 2), dtype=np.uint32))
    return {
        "edges": {"path": edges, "first_id": 0},
        "features": {"path": table, "vectorize": True},
        "labels": {"path": table, "column": "churn"},
    }


def by_scikit_learn(table: Path, train: np.ndarray) -> np.ndarray:
    """What someone who knows how the table was generated would do."""
    frame = pd.read_csv(table, parse_dates=["opened"])
    frame["opened"] = frame["opened"].astype("int64")
    amount = make_pipeline(FunctionTransformer(np.log), SimpleImputer(add_indicator=True), StandardScaler())
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["plan"]),
        (StandardScaler(), ["opened"]),
        (amount, ["spend"]),
        (TfidfVectorizer(binary=True), "about"),
        sparse_threshold=0,
    )
    return encoder.fit(frame.iloc[train]).transform(frame).astype(np.float32)


def compare_once(folder: Path, seed: int) -> tuple[list[float], bool]:
    """Three test accuracies, and whether the same files, as new data, get the same predictions."""
    source = write_customers(folder, CUSTOMERS, seed)
    linear = {"model": "sgc", "hops": 0, "metric": "accuracy"}
    settings: dict[str, Any] = {"propagate": {"hops": 1}, "train": linear, "progress": False}
    ours = hopstream.run(source=source, workdir=folder / "ours", **settings)
    store: Any = zarr.open_group(str(ours.store), mode="r")
    train, test, labels = store["split/train"][:], store["split/test"][:], store["labels"][:]
    careful = by_scikit_learn(source["features"]["path"], train)
    theirs = hopstream.run(source=source | {"features": careful}, workdir=folder / "theirs", **settings)
    alone = (
        LogisticRegression(max_iter=1000)
        .fit(careful[train], labels[train])
        .score(careful[test], labels[test])
    )
    files = {name: source[name]["path"] for name in ("edges", "features")}
    before = hopstream.predict(ours.workdir, folder / "before.csv", progress=False)
    again = hopstream.predict(ours.workdir, folder / "again.csv", source=files, progress=False)
    scores = [(result.metrics or {})["test"]["mean"] for result in (ours, theirs)]
    return [100 * score for score in (*scores, alone)], before.read_bytes() == again.read_bytes()


def compare(folder: Path) -> None:
    print(f"## {CUSTOMERS:,} customers: mean test accuracy of a linear model on {SEEDS} tables\n", flush=True)
    scores, same = zip(*(compare_once(folder / f"table-{seed}", seed) for seed in range(SEEDS)), strict=True)
    ours, *theirs = map(fmean, zip(*scores, strict=True))
    shown = marked(f"{ours:.2f}", ours >= max(theirs) - MOST_SHORTFALL)
    headings = ["vectorize", "scikit-learn's encoding", "With its LogisticRegression too", "Same as new data"]
    print_table(headings, [[shown, *(f"{score:.2f}" for score in theirs), "Yes" if all(same) else "**No**"]])


def encode(folder: Path, rows: int) -> tuple[float, int, int]:
    """Seconds from the table to hop 0, the peak memory, and the width."""
    source, workdir = write_customers(folder, rows, shops=SHOPS), folder / "work"
    words = [f"source.{name}.{key}={value}" for name, file in source.items() for key, value in file.items()]
    outcome = launch(
        ["run", *words, f"resources.memory={BUDGET}", f"workdir={workdir}", "--until", "features"]
    )
    found = state(workdir)
    seconds = sum(found["measured"][stage]["seconds"] for stage in ("source", "features"))
    return seconds, outcome.peak_memory, found["plan"]["width"]


def grow(folder: Path, rows: int) -> None:
    print(f"## With a category of {SHOPS:,} values, under {BUDGET >> 30} GiB\n", flush=True)
    encode(folder / "warm", 50_000)  # compiles the kernels, which would flatter the ratio
    results = {count: encode(folder / str(count), count) for count in (rows // 10, rows)}
    table = [
        [f"{count:,}", width, f"{seconds:.1f}", marked(str(peak // MIB), peak <= BUDGET)]
        for count, (seconds, peak, width) in results.items()
    ]
    print_table(["Rows", "Features", "Seconds", "Peak MiB"], table)
    growth = results[rows][0] / results[rows // 10][0]
    print(f"Ten times the rows take {marked(f'{growth:.1f}', growth <= MOST_GROWTH)} times as long.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("accuracy", "scale"))
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--folder", type=Path, default=Path("runs"), help="for temporary files")
    options = parser.parse_args()
    print_machine()
    with scratch(options.folder) as folder:
        if options.only != "scale":
            compare(folder)
        if options.only != "accuracy":
            grow(folder, options.rows)


if __name__ == "__main__":
    main()
