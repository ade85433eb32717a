"""Published accuracies beside measured ones, and `sigma: auto` beside plain propagation.

    python -m benchmarks.reproduce

The settings are the presets and `reproduce_chosen.yaml`. Nothing is chosen here.
"""

import argparse
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from benchmarks.reproduce.scoring import Scorer, add_arguments, markdown_table, mean_and_std, open_scorer
from benchmarks.reproduce_search import CHOSEN
from hopstream.config.loading import PRESETS
from hopstream.stages.propagation.sigma import DERIVATION_VERSION

# Plain and with NPA, as the NPA paper lists them.
WITH_AND_WITHOUT_NPA = {
    "cora": {
        "sgc": (81.0, 83.0),
        "s2gc": (83.5, 83.7),
        "sign": (82.1, 83.1),
        "gbp": (83.9, 84.1),
        "nafs": (84.1, 84.2),
    },
    "citeseer": {
        "sgc": (71.9, 73.6),
        "s2gc": (73.6, 74.0),
        "sign": (72.4, 73.8),
        "gbp": (72.9, 73.4),
        "nafs": (73.5, 73.8),
    },
    "pubmed": {"sgc": (78.9, 80.1)},
    "texas": {"sgc": (57.30, 80.27)},
    "wisconsin": {"sgc": (50.59, 83.73)},
    "cornell": {"sgc": (59.73, 80.00)},
    "cornell-2020": {"sgc": (59.73, 80.00)},
    "film": {"sgc": (27.17, 36.28)},
}
END_TO_END = {
    "citeseer-ppnp": {"appnp": 75.73, "ppnp": 75.83},
    "cora-ml": {"appnp": 85.09, "ppnp": 85.29},
    "ms-academic": {"appnp": 93.27},
}
GRAPHS = [*WITH_AND_WITHOUT_NPA, *END_TO_END]
HETEROPHILIC = ("texas", "wisconsin", "cornell", "cornell-2020", "film")
AIM, HETEROPHILIC_AIM = 0.5, 2.0
AUTO_DEPTHS = (3, 10)
AUTO_LEAST_GAIN = {"texas": 15.0, "wisconsin": 15.0}


@dataclass(frozen=True)
class Cell:
    graph: str
    model: str
    variant: str
    settings: dict[str, Any]
    published: float | None = None


def preset(name: str) -> dict[str, Any]:
    sections = yaml.safe_load((PRESETS / f"{name}.yaml").read_text())
    del sections["source"]
    return {
        f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()
    }


def cells(graph: str) -> Iterator[Cell]:
    for model, figure in END_TO_END.get(graph, {}).items():
        yield Cell(graph, model, "end to end", preset(graph) | {"train.model": model}, figure)
    chosen = yaml.safe_load(CHOSEN.read_text())
    for model, (plain, npa) in WITH_AND_WITHOUT_NPA.get(graph, {}).items():
        for variant in ("no graph", "plain", "plain at NPA's depth", "npa"):
            published = {"plain": plain, "npa": npa}.get(variant)
            yield Cell(
                graph, model, variant, {"train.model": model} | chosen[graph][model][variant], published
            )


def verdict(difference: float, aim: float) -> str:
    return "within" if round(abs(difference), 2) <= aim else "**miss**" if difference < 0 else "above"


def published_row(scorer: Scorer, cell: Cell, runs: int) -> list[str]:
    scores, comparison = scorer.test(cell.graph, cell.settings, runs), ["", "", ""]
    if cell.published is not None:
        difference = statistics.fmean(scores) - cell.published
        aim = HETEROPHILIC_AIM if cell.graph in HETEROPHILIC else AIM
        comparison = [f"{cell.published:.2f}", f"{difference:+.2f}", verdict(difference, aim)]
    depth = "" if cell.graph in END_TO_END else str(cell.settings["propagate.hops"])
    return [cell.graph, cell.model, cell.variant, depth, str(len(scores)), mean_and_std(scores), *comparison]


def auto_sigma_row(scorer: Scorer, graph: str, depth: int, runs: int) -> list[str]:
    """SGC with every other setting at its default, but that MS Academic's hops of 500 MB are halved."""
    settings = {"propagate.hops": depth} | ({"propagate.dtype": "float16"} if graph == "ms-academic" else {})
    plain = scorer.test(graph, settings | {"propagate.method": "plain"}, runs)
    auto = scorer.test(graph, settings | {"propagate.sigma": "auto"}, runs)
    gain = statistics.fmean(auto) - statistics.fmean(plain)
    met = "met" if round(gain, 2) >= AUTO_LEAST_GAIN.get(graph, -AIM) else "**miss**"
    return [graph, str(depth), str(len(auto)), mean_and_std(plain), mean_and_std(auto), f"{gain:+.2f}", met]


def tables(scorer: Scorer, graphs: list[str], runs: int, ms_academic_runs: int) -> Iterator[str]:
    counts = {graph: min(runs, ms_academic_runs) if graph == "ms-academic" else runs for graph in graphs}
    header = ["Graph", "Model", "Propagation", "K", "Runs", "Measured", "Published", "Difference", "Aim"]
    rows = [published_row(scorer, cell, counts[graph]) for graph in graphs for cell in cells(graph)]
    yield markdown_table(header, rows)
    header = ["Graph", "K", "Runs", "Plain", f"`sigma: auto`, rule {DERIVATION_VERSION}", "Gain", "Aim"]
    rows = [auto_sigma_row(scorer, graph, depth, counts[graph]) for graph in graphs for depth in AUTO_DEPTHS]
    yield markdown_table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_arguments(parser, "reproduce")
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--runs", type=int, choices=range(1, 11), default=10)
    parser.add_argument("--ms-academic-runs", type=int, choices=range(1, 11), default=10, help="the slowest")
    arguments = parser.parse_args()
    with open_scorer(arguments) as scorer:
        text = "\n".join(tables(scorer, arguments.graphs, arguments.runs, arguments.ms_academic_runs))
    (arguments.output / "accuracy.md").write_text(text)
    print(text)


if __name__ == "__main__":
    main()
