"""The steps of a run. `run`, `plan`, `status` and `tune` all loop over this one list."""

from typing import get_args

from hopstream.config.settings import Settings, Until
from hopstream.steps import (
    features,
    graph,
    label_hops,
    named_series,
    paths,
    publish,
    series,
    sigma,
    source,
    train,
)
from hopstream.steps.step import Step

STEPS: list[type[Step]] = [
    source.SourceStep,
    graph.GraphStep,
    features.FeaturesStep,
    sigma.SigmaStep,
    named_series.NamedSeriesStep,  # before the default series, which deletes hop 0 of the rows not kept
    series.SeriesStep,
    paths.PathsStep,  # after the merged hop 0 is made, since it deletes that of each type
    label_hops.LabelHopsStep,
    publish.PublishStep,
    train.TrainStep,
]


def steps_for(settings: Settings, until: str = "train") -> list[Step]:
    phases = get_args(Until)[: get_args(Until).index(until) + 1]
    return [step(settings) for step in STEPS if step.phase in phases]
