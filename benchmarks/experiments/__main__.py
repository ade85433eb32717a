"""The NPA paper's studies on Cora and Citeseer: depth, sparse inputs, and ablations.

    python -m benchmarks.experiments

Every variant is an ordinary setting, or an ordinary input file.
"""

import argparse
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.experiments.plots import Curves, draw
from benchmarks.reproduce.scoring import Scorer, add_arguments, markdown_table, mean_and_std, open_scorer
from benchmarks.reproduce_search import PLAIN, Axes, Search, published_sgc, published_sgc_npa
from hopstream.config.loading import load_settings
from hopstream.execution.planner import source_of
from hopstream.execution.resources import make_runtime
from hopstream.storage.workdir import Workdir

GRAPHS = ("cora", "citeseer")
DEPTHS = (1, 2, 4, 6, 10, 15, 20, 30, 50, 75, 100)
SPARSITY = {
    "features": ("Feature values masked (%)", (10, 50, 90)),
    "edges": ("Edges dropped (%)", (10, 50, 90)),
    "labels": ("Training nodes a class", (1, 3, 10, 19)),
}
# With the figures published for Cora and Citeseer.
ABLATIONS: dict[str, tuple[dict[str, Any], tuple[float, float]]] = {
    "NPA": ({}, (83.0, 73.6)),
    "No local attention": ({"propagate.local_attention": False}, (82.5, 73.1)),
    "No global attention": ({"propagate.global_attention": False}, (82.7, 73.3)),
    "RBF weights renormalised": ({"propagate.renormalize": True}, (83.0, 73.8)),
    "Cosine weights renormalised": (
        {"propagate.similarity": "cosine", "propagate.renormalize": True},
        (82.5, 74.0),
    ),
    "No temperature": ({"propagate.temperature": 1}, (82.8, 73.6)),
    "Fixed residual weight": ({"propagate.residual": 0.5}, (82.3, 73.0)),
}
RESIDUALS = [0.2, 1.0]
DEPTH_FACTORS = (0.5, 1.5, 2)
SIGMA_FACTORS = (0.5, 2)
DECAY_FACTORS = (0.2, 0.5, 2.5, 10, 100)


def depth_curves(scorer: Scorer, graph: str, runs: int) -> Curves:
    """One store a method. Each depth reads a hop of it, with the head that was published for that method."""
    methods = {"Plain": published_sgc(graph), "NPA": published_sgc_npa(graph)}
    return {
        name: {
            depth: scorer.test(graph, settings | {"propagate.hops": max(DEPTHS), "train.hops": depth}, runs)
            for depth in DEPTHS
        }
        for name, settings in methods.items()
    }


class GivenArrays:
    """A named graph in memory, from which thinned copies are saved as a user's files."""

    def __init__(self, scorer: Scorer, graph: str) -> None:
        self.folder = scorer.scratch / "thinned"
        self.folder.mkdir(exist_ok=True)
        place = {"source.dataset": graph, "source.root": scorer.data, "workdir": self.folder}
        settings, source = source_of(load_settings(None, [place]))
        dataset = source.open(Workdir(self.folder), make_runtime(settings.resources))
        listed = next(dataset.edges.batches(0, dataset.edges.count))
        rows = {"features": dataset.features, "labels": dataset.labels, **dataset.splits}
        self.whole = {name: next(values.batches(0, values.shape[0])) for name, values in rows.items()}
        # Each edge once, so that dropping it leaves no reverse behind.
        self.whole["edges"] = np.unique(np.sort(np.column_stack(listed[:2]), axis=1), axis=0)
        self.files = {name: self._save(name, values) for name, values in self.whole.items()}

    def _save(self, name: str, values: np.ndarray) -> str:
        np.save(self.folder / f"{name}.npy", values)
        return str(self.folder / f"{name}.npy")

    def source(self, study: str, level: int, seed: int) -> dict[str, str]:
        name, values = thinned(self.whole, study, level, np.random.default_rng(seed))
        files = self.files | {name: self._save(f"thinned-{name}", values)}
        splits = ("train", "valid", "test")
        return {f"source.{'splits.' * (name in splits)}{name}": path for name, path in files.items()}


def thinned(
    whole: dict[str, np.ndarray], study: str, level: int, random: np.random.Generator
) -> tuple[str, np.ndarray]:
    """The name and values of the one array that a study changes."""
    if study == "labels":
        train = random.permutation(whole["train"])
        classes = whole["labels"][train]
        return "train", np.concatenate([train[classes == label][:level] for label in np.unique(classes)])
    values = whole[study]
    if study == "edges":
        return study, values[random.random(len(values)) >= level / 100]
    return study, values * (random.random(values.shape, np.float32) >= level / 100)


def sparsity_curves(scorer: Scorer, graph: str, study: str, draws: int) -> Curves:
    arrays, npa = GivenArrays(scorer, graph), published_sgc_npa(graph)
    methods = {"Plain": published_sgc(graph), "Plain at NPA's depth": npa | PLAIN, "NPA": npa}
    # Hops of all rows do not depend on the training split, so its draws can share them.
    keep = {"propagate.keep": "all" if study == "labels" else "splits"}
    curves: Curves = {name: {level: [] for level in SPARSITY[study][1]} for name in methods}
    for name, settings in methods.items():
        for level, scores in curves[name].items():
            for seed in range(draws):
                job, source = settings | keep | {"train.seed": seed}, arrays.source(study, level, seed)
                scores += scorer.entry(job | {"draw": [graph, study, level]}, "test", job | source)["scores"]
    return curves


def ablated(scorer: Scorer, graph: str, change: dict[str, Any]) -> dict[str, Any]:
    """A variant alters the length of a step and a hop's scale, so K, σ and the decay are chosen again."""
    settings = published_sgc_npa(graph) | change
    if not change:
        return settings
    axes: Axes = {"propagate.residual": RESIDUALS} if "propagate.residual" in change else {}
    axes["propagate.hops"] = [round(settings["propagate.hops"] * factor) for factor in DEPTH_FACTORS]
    if _uses_sigma(settings):
        axes["propagate.sigma"] = [settings["propagate.sigma"] * factor for factor in SIGMA_FACTORS]
    axes["train.weight_decay"] = [settings["train.weight_decay"] * factor for factor in DECAY_FACTORS]
    search = Search(scorer, graph, 1)
    return search.climb(search.climb(settings, axes), axes)


def _uses_sigma(settings: dict[str, Any]) -> bool:
    return settings.get("propagate.local_attention", True) and "propagate.similarity" not in settings


def ablation_rows(scorer: Scorer, graphs: list[str], runs: int) -> Iterator[list[str]]:
    for name, (change, published) in ABLATIONS.items():
        row = [name]
        for graph in graphs:
            settings = ablated(scorer, graph, change)
            chosen = f"K = {settings['propagate.hops']}, decay {settings['train.weight_decay']:g}"
            if _uses_sigma(settings):
                chosen += f", σ = {settings['propagate.sigma']:g}"
            if "propagate.residual" in change:
                chosen += f", λ = {settings['propagate.residual']:g}"
            figure = published[GRAPHS.index(graph)]
            row += [mean_and_std(scorer.test(graph, settings, runs)), str(figure), chosen]
        yield row


def curve_table(axis: str, panels: dict[str, Curves]) -> str:
    columns = {
        f"{graph}: {name}": curve for graph, curves in panels.items() for name, curve in curves.items()
    }
    rows = [
        [str(level), *(f"{statistics.fmean(curve[level]):.1f}" for curve in columns.values())]
        for level in next(iter(columns.values()))
    ]
    return markdown_table([axis, *columns], rows)


def run_studies(scorer: Scorer, graphs: list[str], runs: int, draws: int, output: Path) -> str:
    header = ["Variant", *(title for graph in graphs for title in (graph.title(), "Published", "Chosen"))]
    tables = [markdown_table(header, list(ablation_rows(scorer, graphs, runs)))]
    depth = {"Hops": {graph.title(): depth_curves(scorer, graph, draws) for graph in graphs}}
    draw(depth, output / "depth.png", logarithmic=True)
    sparsity = {
        axis: {graph.title(): sparsity_curves(scorer, graph, study, draws) for graph in graphs}
        for study, (axis, _) in SPARSITY.items()
    }
    draw(sparsity, output / "sparsity.png")
    return "\n".join(tables + [curve_table(axis, panels) for axis, panels in (depth | sparsity).items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_arguments(parser, "experiments")
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--runs", type=int, default=10, help="seeds of each ablation")
    parser.add_argument("--draws", type=int, default=2, help="seeds of each point of a curve")
    arguments = parser.parse_args()
    with open_scorer(arguments) as scorer:
        text = run_studies(scorer, arguments.graphs, arguments.runs, arguments.draws, arguments.output)
    (arguments.output / "experiments.md").write_text(text)
    print(text)


if __name__ == "__main__":
    main()
