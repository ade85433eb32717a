"""The series of `propagate.series`, and those that the model asks for. Each is a stage."""

import logging
from pathlib import Path
from typing import Any

from hopstream.config.series import series_of
from hopstream.config.settings import Settings
from hopstream.stages.settings import SeriesSettings
from hopstream.steps.estimates import Estimate, Forecast
from hopstream.steps.job import Job
from hopstream.steps.named_series_costs import NamedSeriesCosts
from hopstream.steps.one_series import OneSeries, origin_of
from hopstream.steps.recipes import Recipes
from hopstream.steps.series_maker import SeriesMaker
from hopstream.steps.step import Output, Step
from hopstream.training.saved.model_folder import series_read

log = logging.getLogger("hopstream")


class NamedSeriesStep(Step):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        labelled = settings.source.labelled
        self.wanted = {
            name: each for name, each in series_of(settings).items() if labelled or each.of != "labels"
        }

    def outputs(self, recipes: Recipes) -> dict[str, Output]:
        return {series.stage: series.output() for series in self._series(recipes)}

    def members(self, recipes: Recipes) -> dict[str, Any]:
        return {name: recipe for series in self._series(recipes) for name, recipe in series.members().items()}

    def exists(self, output: Output, recipes: Recipes) -> bool:
        return next(each for each in self._series(recipes) if each.last_member == output.member).exists()

    def estimates(self, forecast: Forecast) -> list[Estimate]:
        origins = [origin_of(name, each, self.settings.propagate.dtype) for name, each in self.wanted.items()]
        for origin in origins:
            forecast.series[origin.name] = origin.describe(forecast.sizes.width, forecast.seed_columns)
        return list(map(NamedSeriesCosts(self.settings, forecast).of, origins))

    def run(self, job: Job) -> None:
        for name in sorted(self.settings.propagate.series.keys() - self.wanted.keys()):
            log.info("There are no labels, so the series %s is left out.", name)
        workdir, all_series = job.workdir, self._series(job.recipes) + self._for_saved_models(job)
        try:
            # One series may pass through a hop that another one stores.
            workdir.pinned = _finished_results(all_series, job)
            for series in all_series:
                _add_to_job(series, job)
            shared = workdir.pinned - _finished_results(all_series, job)
        finally:
            workdir.pinned = set()
        workdir.discard(*shared)

    def _series(self, recipes: Recipes) -> list[OneSeries]:
        return [OneSeries(name, settings, recipes) for name, settings in self.wanted.items()]

    def _for_saved_models(self, job: Job) -> list[OneSeries]:
        """The store keeps the series that other saved models read, as long as they are up to date."""
        read = series_read(job.workdir, but_for=self.settings.train.model)
        others = (
            OneSeries(name, SeriesSettings(**settings), job.recipes)
            for name, settings in read.items()
            if name not in self.wanted and "along" not in settings
        )
        return [series for series in others if series.exists()]


def _add_to_job(series: OneSeries, job: Job) -> None:
    if (members := series.found(job)) is None:
        with job.stage(series.stage):
            SeriesMaker(series, job).make()
        members = series.found(job)
    assert members is not None
    job.workdir.pinned |= {array.path for _, array in members.values()}
    job.members |= members
    job.series[series.name] = series.info(job)


def _finished_results(all_series: list[OneSeries], job: Job) -> set[Path]:
    """Where the members of these series and of the default one lie, and the default's hop 0 of all nodes."""
    default = job.recipes.chain()
    recipes = [default.full(0), *map(default.result, range(job.recipes.settings.propagate.hops + 1))]
    recipes += [recipe for series in all_series for recipe in series.members().values()]
    return {job.workdir.locate("hop", recipe) for recipe in recipes if job.workdir.has("hop", recipe)}
