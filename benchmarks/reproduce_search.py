"""Chooses the settings that `benchmarks.reproduce` scores. It reads validation accuracy alone.

    python -m benchmarks.reproduce_search

Each cell starts from the published settings, where there are any, and goes once through its axes, keeping
the best value of each in turn.
"""

import argparse
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from benchmarks.reproduce.scoring import Scorer, add_arguments, open_scorer

CHOSEN = Path(__file__).with_name("reproduce_chosen.yaml")
Settings = dict[str, Any]
Axes = dict[str, list[Any]]

# A change must gain more than this, one of 500 validation nodes, to replace a published value.
PUBLISHED_MARGIN = 0.2
PLAIN = {"propagate.method": "plain"}
SPLIT_ROWS = {"propagate.keep": "splits"}
FULL_BATCH = {"train.batch_size": "full", "train.standardize": False}
LINEAR = FULL_BATCH | {"propagate.normalize": "l1", "train.lr": 0.2, "train.select": "last"}
EPOCHS = {"cora": 100, "citeseer": 150, "pubmed": 100}
NPA = {
    "cora": {"propagate.method": "npa", "propagate.sigma": 0.9, "propagate.temperature": 10},
    "citeseer": {"propagate.method": "npa", "propagate.sigma": 1.1, "propagate.temperature": 5},
    "pubmed": {"propagate.method": "npa", "propagate.sigma": 2.2, "propagate.temperature": 20},
}
DECAYS = {
    "cora": [2e-6, 5e-6, 1e-5, 2e-5, 1e-4],
    "citeseer": [2e-5, 5e-5, 1e-4, 2e-4, 5e-4],
    "pubmed": [2e-6, 5e-6, 1e-5, 2e-5, 1e-4],
}


def linear(graph: str, model: str, hops: int, decay: float) -> Settings:
    head = {"train.model": model, "train.epochs": EPOCHS[graph], "train.weight_decay": decay}
    return LINEAR | SPLIT_ROWS | head | {"propagate.hops": hops}


def published_sgc_npa(graph: str) -> Settings:
    hops, decay = {"cora": (10, 2e-5), "citeseer": (8, 2e-4), "pubmed": (14, 1e-5)}[graph]
    return linear(graph, "sgc", hops, decay) | NPA[graph]


def published_sgc(graph: str) -> Settings:
    decay = {"cora": 1.303e-5, "citeseer": 2.355e-5, "pubmed": 7.404e-5}[graph]
    return linear(graph, "sgc", 2, decay) | PLAIN


def published_gbp(graph: str) -> Settings:
    """The sum over hops is cut where about 4% of its weight is left."""
    keys = ("propagate.hops", "train.alpha", "propagate.r", "train.weight_decay", "train.batch_size")
    keys += ("train.patience", "train.batch_norm")
    values = {"cora": (30, 0.1, 0.5, 5e-4, 16, 40, False), "citeseer": (20, 0.15, 0.4, 0.2, 64, 20, True)}
    common = {"train.model": "gbp", "train.lr": 0.01, "train.epochs": 1000, "train.standardize": False}
    inputs = SPLIT_ROWS | {"graph.self_loops": "none", "propagate.normalize": "none"}
    return PLAIN | inputs | common | dict(zip(keys, values[graph], strict=True))


def sign_start() -> Settings:
    """Nothing is published for these graphs: the hops side by side, into one small perceptron."""
    head = {"train.model": "sign", "train.hop_layers": 0, "train.hidden": 32, "train.dropout": 0.5}
    fitting = {"train.lr": 0.05, "train.weight_decay": 5e-4, "train.epochs": 100, "train.patience": 30}
    return FULL_BATCH | SPLIT_ROWS | head | fitting | {"propagate.normalize": "l1", "propagate.hops": 3}


class Search:
    def __init__(self, scorer: Scorer, graph: str, runs: int) -> None:
        self.scorer, self.graph, self.runs = scorer, graph, runs

    def valid(self, settings: Settings) -> float:
        return statistics.fmean(self.scorer.valid(self.graph, settings, self.runs))

    def climb(self, start: Settings, axes: Axes, margin: float = 0.0) -> Settings:
        best = start
        for key, values in axes.items():
            challenger = max((best | {key: value} for value in values), key=self.valid)
            if self.valid(challenger) > self.valid(best) + margin + 1e-6:
                best = challenger
        return best

    def with_controls(self, plain: Settings, npa: Settings, axes: Axes) -> dict[str, Settings]:
        """The controls have NPA's head. Their inputs have another scale, so they get `axes` afresh."""
        head = {key: value for key, value in npa.items() if key not in NPA["cora"]} | PLAIN
        alone = head | {"propagate.hops": 0}
        if head.get("train.model") in ("s2gc", "nafs"):  # with one hop, these are sgc
            alone = {key: value for key, value in alone.items() if key != "train.alpha"} | {
                "train.model": "sgc"
            }
        if head.get("train.model") == "gbp":  # its one hop would be scaled by α
            alone |= {"train.alpha": 1.0}
        return {
            "plain": plain,
            "npa": npa,
            "no graph": self.climb(alone, axes),
            "plain at NPA's depth": self.climb(head, axes),
        }


def sgc_cells(scorer: Scorer, graph: str) -> Iterator[tuple[str, dict[str, Settings]]]:
    """The published settings, with and without NPA. Only the controls' weight decay is searched."""
    search, decay = Search(scorer, graph, 1), {"train.weight_decay": DECAYS[graph]}
    yield "sgc", search.with_controls(published_sgc(graph), published_sgc_npa(graph), decay)


def citation_cells(scorer: Scorer, graph: str) -> Iterator[tuple[str, dict[str, Settings]]]:
    # A linear head hardly depends on its seed.
    once, twice = Search(scorer, graph, 1), Search(scorer, graph, 2)
    decay, npa = {"train.weight_decay": DECAYS[graph]}, NPA[graph]
    wider = {"propagate.sigma": [2 * npa["propagate.sigma"]]}
    # NPA moves about half as far in a step, so it is tried at greater depths and with a smaller α.
    deeper = {"propagate.hops": [24, 32, 48]} | wider
    yield from sgc_cells(scorer, graph)

    start = linear(graph, "s2gc", 16, {"cora": 1e-5, "citeseer": 1e-4}[graph]) | {"train.alpha": 0.05}
    tuned = once.climb(start | npa, deeper | decay, PUBLISHED_MARGIN)
    yield "s2gc", once.with_controls(start | PLAIN, tuned, decay)

    start = linear(graph, "nafs", 16, start["train.weight_decay"])
    plain = once.climb(start | PLAIN, {"propagate.hops": [8, 12, 24], "propagate.r": [0.3]} | decay)
    tuned = once.climb(start | npa, deeper | {"propagate.r": [0.3]} | decay)
    yield "nafs", once.with_controls(plain, tuned, decay)

    head = {"train.weight_decay": [2e-3, 5e-3], "train.input_dropout": [0.5]}
    plain = twice.climb(sign_start() | PLAIN, {"propagate.hops": [5, 8]} | head)
    tuned = twice.climb(plain | npa | {"propagate.hops": 8}, {"propagate.hops": [16]} | wider | head)
    yield "sign", twice.with_controls(plain, tuned, {})

    start = published_gbp(graph)
    plain = twice.climb(start, {"propagate.normalize": ["l1"]}, PUBLISHED_MARGIN)
    lazy = plain | npa | {"graph.self_loops": "one", "propagate.sigma": "auto"}
    tuned = twice.climb(lazy, {"train.alpha": [start["train.alpha"] / 2]})
    yield "gbp", twice.with_controls(plain, tuned, {})


def heterophilic_cells(scorer: Scorer, graph: str) -> Iterator[tuple[str, dict[str, Settings]]]:
    """One choice serves all ten splits. Film's validation sets are large, so one of them is enough."""
    search = Search(scorer, graph, 1 if graph == "film" else 10)
    start = FULL_BATCH | {"propagate.normalize": "l1", "train.lr": 0.2, "train.weight_decay": 1e-4}
    start |= {"train.epochs": 100, "train.patience": 0}
    decay = {"train.weight_decay": [1e-5, 1e-4, 1e-3]}
    npa = {
        "propagate.method": "npa",
        "propagate.hops": 1,
        "propagate.temperature": 10,
        "propagate.sigma": 0.1,
    }
    axes = {"propagate.sigma": [0.03, 0.2], **decay, "propagate.hops": [2], "propagate.temperature": [1]}
    two_hops = PLAIN | {"propagate.hops": 2}
    plain = max(search.climb(start | two_hops, decay), two_hops, key=search.valid)
    # The trainer's default head, which scales its inputs and sets its own decay, is the other candidate.
    default = search.climb(npa | {"propagate.sigma": "auto"}, {"propagate.hops": [2, 3]})
    best = max(search.climb(start | npa, axes), default, key=search.valid)
    yield "sgc", search.with_controls(plain, best, {} if best is default else decay)


SEARCHES = {
    **dict.fromkeys(("cora", "citeseer"), citation_cells),
    "pubmed": sgc_cells,
    **dict.fromkeys(("texas", "wisconsin", "cornell", "cornell-2020", "film"), heterophilic_cells),
}


def search(scorer: Scorer, graphs: list[str], path: Path = CHOSEN) -> None:
    chosen = yaml.safe_load(path.read_text()) if path.exists() else {}
    for graph in graphs:
        for model, variants in SEARCHES[graph](scorer, graph):
            chosen.setdefault(graph, {})[model] = {name: dict(cell) for name, cell in variants.items()}
            text = yaml.safe_dump(chosen, default_flow_style=None, width=110)
            path.write_text(
                f"# Written by `python -m benchmarks.reproduce_search`, from validation scores.\n{text}"
            )
            print(graph, model, "chosen", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_arguments(parser, "reproduce-search")
    parser.add_argument("--graphs", nargs="+", choices=list(SEARCHES), default=list(SEARCHES))
    arguments = parser.parse_args()
    with open_scorer(arguments) as scorer:
        search(scorer, arguments.graphs)


if __name__ == "__main__":
    main()
