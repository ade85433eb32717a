"""Which pairs of nodes should be linked? The store has a row for each pair that is drawn."""

from pathlib import Path
from typing import Any

from hopstream.config.reuse import without_features
from hopstream.config.settings import Settings
from hopstream.questions.question import Question
from hopstream.stages.file_settings import EdgeFile, GraphFile
from hopstream.steps import graph, links, publish, source
from hopstream.training.fitting.baselines import NAMES
from hopstream.training.fitting.summary import closing_lines, score_table
from hopstream.training.tasks.metrics import TOP


class Links(Question):
    steps = [source.SourceStep, graph.GraphStep, links.PairsStep, publish.PublishStep, links.LinksTrainStep]
    predictor = "hopstream.scoring.links:predict_links"
    tracer = "hopstream.explaining.pairs:PairTracer"

    def is_asked(self, settings: Settings) -> bool:
        return settings.source.predicts_links

    def adapted(self, settings: Settings) -> Settings:
        source = without_features(settings.source).with_files(_without_own_columns)
        return settings.model_copy(update={"source": source})

    def summary_lines(self, result: dict[str, Any], workdir: Path) -> list[str]:
        facts, baselines = result["summary"], result["baselines"]
        scores = {f"This model ({result['model']})": result["test"]["mean"]}
        scores |= {
            title.capitalize(): baselines[name]["test"] for name, title in NAMES.items() if name in baselines
        }
        return [
            _opening(facts),
            *score_table(f"test Recall@{TOP}", scores, result),
            f"That is the share of a node's held-out edges among its {TOP} best of all possible links, "
            f"for {facts['held_out']['test']['nodes']:,} nodes.",
            *closing_lines(result, workdir, f"--top {TOP} --output suggested.csv"),
        ]


def _without_own_columns(file: GraphFile) -> GraphFile:
    """No input reads an edge's rating or amount, so new data need not have them."""
    is_unset = isinstance(file, EdgeFile) and file.columns is None
    return file.model_copy(update={"columns": ()}) if is_unset else file


def _opening(facts: dict[str, Any]) -> str:
    sources, targets = (f"{count:,} {name + ' ' if name else ''}nodes" for name, count in facts["types"])
    kind = "" if facts["two_types"] else "directed " if facts["directed"] else "undirected "
    what = kind + (f"{facts['relation']} " if facts["relation"] else "") + "links"
    ends = f"from {sources} to {targets}" if facts["two_types"] else f"among {sources}"
    if "span" not in facts:
        return f"Predicting {what} {ends}. Random split: a tenth of the {facts['edges']:,} edges is the test."
    return (
        f"Predicting the {what} of the next {facts['span']} {ends}, "
        f"{'repeats included' if facts['repeat'] else 'new ones only'}. "
        f"Split by date: valid from {facts['valid_from']}, test from {facts['test_from']}."
    )
