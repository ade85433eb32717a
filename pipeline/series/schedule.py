"""The one order in which series are planned and made, for `run`, `plan`, `status`, `tune` and `predict`."""

from collections.abc import Iterator
from typing import Self

from hopstream.config.settings import Settings
from hopstream.jobs.estimates import Estimate, Forecast
from hopstream.jobs.extent import Extent
from hopstream.jobs.job import Goal, Job
from hopstream.jobs.recipes import Recipes
from hopstream.series.default import DefaultSeries
from hopstream.series.ops.op import Work
from hopstream.series.stage import Series, Stage, Tally, are_published, in_stages, members_of, not_left_out
from hopstream.series.wanted import of_saved_models, wanted


class Schedule:
    """The default series' hops delete the features of the rows that are not kept, so readers come first."""

    def __init__(self, settings: Settings, extent: Extent, goal: Goal) -> None:
        self.settings, self.extent, self.goal = settings, extent, goal
        self.default = DefaultSeries(settings, extent, (goal.only or settings.propagate).hops)
        self.series = wanted(settings, extent, goal.only)
        (features, *hops), (early, late) = self.default.stages, _early_and_late(self.series)
        others = [*in_stages(early), *hops, *in_stages(late)] if goal.reaches("propagate") else []
        self.stages = [features, *others]
        self.gates = [stage.gate for stage in others if stage.gate]

    @classmethod
    def of(cls, recipes: Recipes, goal: Goal) -> Self:
        """Enough to name the results, but not to make them."""
        return cls(recipes.settings, Extent.of(recipes.dataset), goal)

    def is_published(self, recipes: Recipes) -> bool:
        """Whether the workdir's store holds all these series, and the same labels."""
        store, last = recipes.workdir.store(), self.default.hops.wanted[-1]
        if store is None or (store.schema.hops, store.schema.inputs.targets) != (last, recipes.targets):
            return False
        members = self.default.members | members_of(not_left_out(self.series, recipes))
        lasting = self.default.hops.graph, *self.gates
        return all(op.exists(recipes) for op in lasting) and are_published(members, recipes)

    def estimates(self, forecast: Forecast) -> Iterator[Estimate]:
        """One at a time, since a stage's strategy depends on the disk that those before it leave."""
        default, first = self.default, self.stages[0]
        staying = {*first.order, *self.gates, *(op for stage in self.stages for op in stage.results)}
        # A finished stage is not run, so it leaves nothing but its results for the others.
        finished = {op for stage in self.stages if stage.name in forecast.idle for op in stage.results}
        finished |= {default.sigma} if first.name in forecast.idle else set()
        afresh = Tally(staying, {default.hops.graph}, forecast)
        resumed = Tally(staying, {default.hops.graph, *finished}, forecast)
        for stage in self.stages:
            if stage is not first or forecast.held_libraries:
                forecast.libraries = forecast.hop_libraries
            whole = afresh.estimate(stage)
            yield whole if stage.name in forecast.idle else resumed.estimate(stage)

    def run(self, job: Job) -> None:
        """Make what is missing, and add every member to `job`."""
        early, late = _early_and_late(self.series + self._kept_for_saved_models(job.recipes))
        default, members = self.default, self.default.members | members_of(early + late)
        work = Work(job, [default.features, *self.gates, *members.values()])
        if not self.stages[0].exists(job.recipes):
            default.read_features(work)
        if default.derives_sigma:
            default.derive_sigma(work)
        for stage in in_stages(early):
            stage.run(work)
        default.propagate(work)
        for stage in in_stages(late):
            stage.run(work)
        series = not_left_out(early + late, job.recipes)
        job.members = work.members(default.members | members_of(series))
        job.rule = default.hops.recipe(job.recipes).rule
        job.series = {each.name: each.final_info(work) for each in series if each.info}

    def _kept_for_saved_models(self, recipes: Recipes) -> list[Series]:
        """The store keeps their series as long as those are up to date."""
        names, trains = {each.name for each in self.series}, self.goal.reaches("train")
        others = of_saved_models(self.settings, self.extent, recipes.workdir, trains)
        return [each for each in others if each.name not in names and Stage.of([each]).exists(recipes)]


def _early_and_late(series: list[Series]) -> tuple[list[Series], list[Series]]:
    return [each for each in series if not each.is_late], [each for each in series if each.is_late]
