"""Hop 0 and every series. `hopstream.series` says which there are, and how each is made."""

import logging
from collections.abc import Iterator

from hopstream.jobs.costs import reduction_advice
from hopstream.jobs.estimates import Estimate, Forecast
from hopstream.jobs.extent import Extent
from hopstream.jobs.job import Job
from hopstream.jobs.recipes import Recipes
from hopstream.series.ops.op import Work
from hopstream.series.paths import listed_paths
from hopstream.series.schedule import Schedule
from hopstream.series.stage import Stage
from hopstream.stages.node_members import node_members
from hopstream.steps.step import Step

log = logging.getLogger("hopstream")


class SeriesStep(Step):
    phase = "features"

    def stages(self, recipes: Recipes) -> list[Stage]:
        return Schedule.of(recipes, self.goal).stages

    def is_published(self, recipes: Recipes) -> bool:
        return Schedule.of(recipes, self.goal).is_published(recipes)

    def idle(self, recipes: Recipes, published: bool) -> set[str]:
        return super().idle(recipes, published) - Schedule.of(recipes, self.goal).default.recomputed(recipes)

    def estimates(self, forecast: Forecast) -> Iterator[Estimate]:
        settings, schedule = self.settings, Schedule(self.settings, forecast.extent, self.goal)
        yield from schedule.estimates(forecast)
        forecast.series = {series.name: series.info for series in schedule.series if series.info}
        if settings.source.features or settings.source.dataset:
            forecast.advice += reduction_advice(
                forecast, schedule.default.hops.costs(forecast), settings.propagate
            )
        forecast.advice += listed_paths(settings, forecast.extent)

    def run(self, job: Job) -> None:
        schedule = Schedule(self.settings, Extent.of(job.dataset, job.targets, job.kept), self.goal)
        if self.goal.reaches("propagate"):
            made = {series.name for series in schedule.series}
            for name in [] if self.goal.only else sorted(self.settings.propagate.series.keys() - made):
                log.info("There are no labels, so the series %s is left out.", name)
            schedule.run(job)
            job.members = node_members(job.dataset, job.targets, job.kept, job.workdir) | job.members
        elif not self.idle(job.recipes, False):
            schedule.default.read_features(Work(job, []))
