"""The steps that a forecast has of its own: its examples with their past, and its scores period by period."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hopstream.config.settings import Settings
from hopstream.jobs.estimates import Estimate, Forecast
from hopstream.jobs.extent import Extent
from hopstream.jobs.job import Goal, Job
from hopstream.series.dated import DatedSeries
from hopstream.series.ops.dated import MOST_EXAMPLES, LabelledDates
from hopstream.series.ops.examples import ExampleRows
from hopstream.series.ops.op import Work
from hopstream.series.stage import Series
from hopstream.stages.dataset import Dataset, Description
from hopstream.stages.examples import Naming
from hopstream.steps.examples import ExamplesStep
from hopstream.steps.train import TrainStep
from hopstream.storage.errors import InputError
from hopstream.storage.schema import PREVIOUS_LABELS
from hopstream.training.data.matrices import OwnMatrix
from hopstream.training.fitting.baselines import PREVIOUS
from hopstream.training.fitting.learner import Predictor
from hopstream.training.fitting.periods import period_facts, repeated_scores, scores_by_cut
from hopstream.training.fitting.problem import Problem
from hopstream.training.models import spec_of

NAME = "forecast"


class PastStep(ExamplesStep):
    """Without `examples`, they are those of the labels."""

    question = NAME

    def __init__(self, settings: Settings, goal: Goal, examples: ExampleRows | None = None) -> None:
        super().__init__(settings, goal)
        self.examples = examples or LabelledDates()

    def check(self) -> None:
        super().check()
        spec = spec_of(self.settings.train)
        if self.goal.reaches("train") and spec.reads_hops and not spec.reads_paths:
            raise InputError(
                f"train.model={spec.name} reads the hops of one fixed graph, but each dated example has a "
                "graph of its own. Choose auto, lightgbm or sign; or mlp, which reads no neighbour."
            )
        if self.settings.train.hops is not None:
            raise InputError("With dated labels, propagate.hops says how far to look. Leave train.hops out.")

    def ops(self, extent: Extent, dataset: Dataset | None) -> tuple[ExampleRows, list[Series]]:
        first, *others = DatedSeries(
            self.examples, self.settings, extent, dataset.description if dataset else {}
        ).all()
        only = self.goal.only
        return self.examples, [first, *(each for each in others if not only or each.name in only.series)]

    def expected(self, forecast: Forecast) -> int:
        assert forecast.sizes.time is not None
        return max(1, min(forecast.sizes.time.examples, sum(MOST_EXAMPLES.values())))

    def estimates(self, forecast: Forecast) -> Iterator[Estimate]:
        """These stages compute no hops, though they count their rows as hops do."""
        return (replace(estimate, detail="") for estimate in super().estimates(forecast))

    def described(self, rows: ExampleRows, work: Work) -> tuple[Naming, Description]:
        dataset, info = work.job.dataset, rows.info(work)
        inputs = DatedSeries(rows, self.settings, work.extent, dataset.description).own_inputs()
        about = {
            "inputs": inputs or [{"name": "nothing"}],
            "has_own_columns": bool(inputs),
            "sampled": info.get("sampled"),
        }
        return Naming(dataset.node_ids, None, info.get("classes", 0), dataset.class_names), about


class ForecastTrainStep(TrainStep):
    def review(
        self, job: Job, problem: Problem, predictor: Predictor, result: dict[str, Any]
    ) -> dict[str, Any]:
        assert job.dataset.timeline is not None
        time, previous = job.dataset.timeline.schema, OwnMatrix(job.store.array(PREVIOUS_LABELS))
        facts = period_facts(problem, time.clock.show) | {
            "ahead": time.span and time.clock.show_span(time.span)
        }
        repeated = repeated_scores(problem, previous)
        return {
            "question": NAME,
            "summary": result["summary"] | facts,
            "baselines": result["baselines"] | ({PREVIOUS: repeated} if repeated else {}),
            "cuts": scores_by_cut(problem, predictor, time.clock.show),
        }
