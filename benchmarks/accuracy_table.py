"""The default run, `auto`, and `auto` without NPA on the public graphs, beside the published scores."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.accuracy_graphs import GRAPHS, Graph, Run, Source, timed_run
from benchmarks.accuracy_label_propagation import label_propagation
from benchmarks.harness import print_table

HEADINGS = ["Graph", "Splits", "Default", "Auto", "Auto without NPA", "Published", "Shortfall"]
HEADINGS += ["Auto, seconds", "Quick, first split", "Quick, seconds"]
MEAN_SHORTFALL, WORST_SHORTFALL, MINESWEEPER_SCORE = 1.5, 3, 93
STANDARD_SECONDS, QUICK_SECONDS = 180, 60
RANDOM_FEATURES = 64


def marked(text: str, met: bool) -> str:
    return text if met else f"{text} (missed)"


def mean_score(runs: Sequence[Run], part: str) -> float:
    return fmean(run.score(part) for run in runs)


def run_variants(graph: Graph, sources: list[Source], workdir: Path) -> dict[str, list[Run]]:
    def over(splits: list[Source], propagate: dict[str, Any], **train: Any) -> list[Run]:
        """The splits share a workdir, so only the first computes the graph and the features' series."""
        train["metric"] = graph.metric
        runs = [timed_run(workdir, source, propagate=propagate, train=train) for source in splits]
        shutil.rmtree(workdir)
        return runs

    has_features = {"dataset", "features"} & sources[0].keys()
    features = {} if has_features else {"random_features": RANDOM_FEATURES}
    return {
        "default": over([source | features for source in sources], {}),
        "auto": over(sources, {}, model="auto"),
        "plain": over(sources, {"method": "plain"}, model="auto"),
        "quick": over(sources[:1], {}, model="auto", effort="quick"),
    }


def table_row(name: str, runs: dict[str, list[Run]], part: str) -> list[str]:
    graph, first, quick = GRAPHS[name], runs["auto"][0], runs["quick"][0]
    row = [graph.title, str(len(runs["auto"]))]
    row += [f"{mean_score(runs[variant], part):.2f}" for variant in ("default", "auto", "plain")]
    if graph.published and part == "test":
        score = mean_score(runs["auto"], part)
        least = MINESWEEPER_SCORE if name == "minesweeper" else graph.published - WORST_SHORTFALL
        row += [f"{graph.published:.1f}", marked(f"{graph.published - score:.2f}", score >= least)]
    else:
        row += ["", ""]
    return [
        *row,
        marked(f"{first.seconds:.0f}", first.seconds <= STANDARD_SECONDS),
        f"{quick.score(part):.2f}",
        marked(f"{quick.seconds:.0f}", quick.seconds <= QUICK_SECONDS),
    ]


def beside_label_propagation(source: Source, runs: list[Run], part: str) -> str:
    edges, labels = np.load(source["edges"]), np.load(source["labels"])
    independent = fmean(label_propagation(edges, labels, run.split)[part] for run in runs)
    own = fmean(100 * run.metrics["baselines"]["label_propagation"][part] for run in runs)
    score = mean_score(runs, part)
    return (
        f"LastFM Asia: auto scores {marked(f'{score:.2f}', score >= independent)}. On the same splits, label "
        f"propagation scores {independent:.2f} in SciPy, tuned on validation data, and {own:.2f} as the "
        f"baseline in metrics.json. The default run has {RANDOM_FEATURES} random features."
    )


def shortfall_summary(shortfalls: list[float]) -> str:
    mean, worst = fmean(shortfalls), max(shortfalls)
    return (
        f"Shortfall on {len(shortfalls)} real graphs: mean {marked(f'{mean:.2f}', mean <= MEAN_SHORTFALL)}, "
        f"worst {marked(f'{worst:.2f}', worst <= WORST_SHORTFALL)}. Below zero is above the published score."
    )


def run(names: Sequence[str], data: Path, folder: Path, part: str) -> None:
    print(f"## Mean {part} scores. Seconds are of the first split, from an empty workdir.\n")
    print(" | ".join(HEADINGS), flush=True)
    rows, shortfalls = [], []
    for name in names:
        graph = GRAPHS[name]
        sources = graph.sources(data, folder / name)
        runs = run_variants(graph, sources, folder / "run")
        rows.append(table_row(name, runs, part))
        print(" | ".join(rows[-1]), flush=True)
        if name == "lastfm":
            print(beside_label_propagation(sources[0], runs["auto"], part), flush=True)
        elif name != "minesweeper" and part == "test":
            shortfalls.append(graph.published - mean_score(runs["auto"], part))
    print()
    print_table(HEADINGS, rows)
    if shortfalls:
        print(shortfall_summary(shortfalls), end="\n\n", flush=True)
