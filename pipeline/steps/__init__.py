"""The steps of a run. `run`, `plan`, `status`, `tune` and `predict` all loop over this one list."""

from hopstream.config.settings import Settings
from hopstream.jobs.job import Goal
from hopstream.steps import graph, publish, series, source, train
from hopstream.steps.step import Step

STEPS: list[type[Step]] = [
    source.SourceStep,
    graph.GraphStep,
    series.SeriesStep,
    publish.PublishStep,
    train.TrainStep,
]


def steps_for(settings: Settings, goal: Goal) -> list[Step]:
    return [step(settings, goal) for step in STEPS if goal.reaches(step.phase)]
