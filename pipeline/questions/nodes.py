"""What is each node's label? The store has a row for each kept node."""

from pathlib import Path
from typing import Any

from hopstream.config.reuse import without_features
from hopstream.config.settings import Settings
from hopstream.questions.question import Question
from hopstream.steps import graph, publish, series, source, train
from hopstream.training.fitting.summary import summary_lines
from hopstream.training.models import spec_of


class Nodes(Question):
    steps = [source.SourceStep, graph.GraphStep, series.SeriesStep, publish.PublishStep, train.TrainStep]
    predictor = "hopstream.scoring.nodes:predict_nodes"
    tracer = "hopstream.explaining.hops:HopTracer"
    comparer = "hopstream.scoring.previous:Comparison"
    can_be_tuned = True

    def is_asked(self, settings: Settings) -> bool:
        return True

    def adapted(self, settings: Settings) -> Settings:
        if spec_of(settings.train).needs_features:
            return settings
        return settings.model_copy(update={"source": without_features(settings.source)})

    def summary_lines(self, result: dict[str, Any], workdir: Path) -> list[str]:
        return summary_lines(result, workdir)
