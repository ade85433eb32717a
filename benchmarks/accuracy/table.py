"""The default model on the public graphs, beside its variants, SGC and the published scores."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.accuracy.graphs import GRAPHS, Graph, Run, Source, timed_run
from benchmarks.accuracy.label_propagation import label_propagation
from benchmarks.harness import print_table

HEADINGS = ["Graph", "Splits", "Default", "Seconds", "Published", "Shortfall"]
# Each one's `propagate` and `train` settings.
VARIANTS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "sgc": ({}, {"model": "sgc"}),
    "plain": ({"method": "plain"}, {}),
    "quick": ({}, {"effort": "quick"}),
}
MEAN_SHORTFALL, WORST_SHORTFALL, MINESWEEPER_SCORE = 1.5, 3, 93
MOST_SECONDS = 180
RANDOM_FEATURES = 64


def marked(text: str, met: bool) -> str:
    return text if met else f"{text} (missed)"


def mean_score(runs: Sequence[Run], part: str) -> float:
    return fmean(run.score(part) for run in runs)


def run_splits(graph: Graph, sources: list[Source], workdir: Path, variant: str | None = None) -> list[Run]:
    """The splits share a workdir, so only the first computes the graph and the features' series."""
    propagate, train = VARIANTS[variant] if variant else ({}, {})
    needs_features = variant == "sgc" and not {"dataset", "features"} & sources[0].keys()
    features = {"random_features": RANDOM_FEATURES} if needs_features else {}
    settings = {"propagate": propagate, "train": train | {"metric": graph.metric}}
    runs = [timed_run(workdir, source | features, **settings) for source in sources]
    shutil.rmtree(workdir)
    return runs


def default_cells(name: str, runs: list[Run], part: str) -> list[str]:
    graph, score, seconds = GRAPHS[name], mean_score(runs, part), runs[0].seconds
    row = [graph.title, str(len(runs)), f"{score:.2f}", marked(f"{seconds:.0f}", seconds <= MOST_SECONDS)]
    if not graph.published or part != "test":
        return [*row, "", ""]
    least = MINESWEEPER_SCORE if name == "minesweeper" else graph.published - WORST_SHORTFALL
    return [*row, f"{graph.published:.1f}", marked(f"{graph.published - score:.2f}", score >= least)]


def beside_label_propagation(source: Source, runs: list[Run], part: str) -> str:
    edges, labels = np.load(source["edges"]), np.load(source["labels"])
    independent = fmean(label_propagation(edges, labels, run.split)[part] for run in runs)
    own = fmean(100 * run.metrics["baselines"]["label_propagation"][part] for run in runs)
    score = mean_score(runs, part)
    return (
        f"LastFM Asia: auto scores {marked(f'{score:.2f}', score >= independent)}. On the same splits, label "
        f"propagation scores {independent:.2f} in SciPy, tuned on validation data, and {own:.2f} as the "
        f"baseline in metrics.json. sgc is given {RANDOM_FEATURES} random features."
    )


def shortfall_summary(shortfalls: list[float]) -> str:
    mean, worst = fmean(shortfalls), max(shortfalls)
    return (
        f"Shortfall on {len(shortfalls)} real graphs: mean {marked(f'{mean:.2f}', mean <= MEAN_SHORTFALL)}, "
        f"worst {marked(f'{worst:.2f}', worst <= WORST_SHORTFALL)}. Below zero is above the published score."
    )


def run(names: Sequence[str], variants: Sequence[str], data: Path, folder: Path, part: str) -> None:
    print(f"## Mean {part} scores. Seconds are of the first split, from an empty workdir.\n")
    print(" | ".join(headings := [*HEADINGS, *variants]), flush=True)
    rows, shortfalls = [], []
    for name in names:
        graph = GRAPHS[name]
        sources = graph.sources(data, folder / name)
        runs = run_splits(graph, sources, folder / "run")
        others = (run_splits(graph, sources, folder / "run", variant) for variant in variants)
        rows.append([*default_cells(name, runs, part), *(f"{mean_score(each, part):.2f}" for each in others)])
        print(" | ".join(rows[-1]), flush=True)
        if name == "lastfm":
            print(beside_label_propagation(sources[0], runs, part), flush=True)
        elif graph.published and name != "minesweeper" and part == "test":
            shortfalls.append(graph.published - mean_score(runs, part))
    print()
    print_table(headings, rows)
    if shortfalls:
        print(shortfall_summary(shortfalls), end="\n\n", flush=True)
