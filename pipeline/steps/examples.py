"""The rows of a store that are not nodes, and their series."""

from collections.abc import Iterator
from dataclasses import replace

from hopstream.jobs.estimates import Estimate, Forecast
from hopstream.jobs.extent import Extent
from hopstream.jobs.job import Job
from hopstream.jobs.recipes import Recipes
from hopstream.series.ops.examples import ExampleRows
from hopstream.series.ops.op import Work
from hopstream.series.stage import Series, Stage, Tally, are_published, in_stages, members_of
from hopstream.stages.dataset import Dataset, Description
from hopstream.stages.examples import Naming, example_members
from hopstream.steps.step import FINISHED, State, Step
from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import InputError
from hopstream.storage.schema import DEFAULT_SERIES, FEATURE_HOPS, FEATURE_WIDTH, SeriesInfo
from hopstream.training.models import spec_of

STAGE = "examples"


class ExamplesStep(Step):
    """A question's subclass says which ops give the rows and their columns. This plans and makes them."""

    question: str  # its name in the registry

    def ops(self, extent: Extent, dataset: Dataset | None) -> tuple[ExampleRows, list[Series]]:
        """One series, without an `info`, has hop_0. `dataset` is None in the plan of an unread source."""
        raise NotImplementedError

    def expected(self, forecast: Forecast) -> int:
        """About how many examples there will be, and rather too many."""
        raise NotImplementedError

    def described(self, rows: ExampleRows, work: Work) -> tuple[Naming, Description]:
        """The latter is added to the data set's. Its `inputs` name the columns of hop_0."""
        raise NotImplementedError

    def check(self) -> None:
        spec, propagate = spec_of(self.settings.train), self.settings.propagate
        if spec.uses_graph or spec.label_hops:
            what = "train.smooth" if self.settings.train.smooth else f"train.model={spec.name}"
            raise InputError(
                f"{what} spreads labels or scores over one fixed graph, but here the graph differs from "
                "example to example. Leave it out, or choose auto or lightgbm."
            )
        if propagate.keep != "all" or propagate.series or propagate.label_hops:
            raise InputError(
                "propagate.keep, propagate.series and propagate.label_hops are for stores with a row for "
                "each node, but this one has dates or pairs. Leave them out."
            )

    def _stages(self, extent: Extent, dataset: Dataset | None) -> list[Stage]:
        rows, series = self.ops(extent, dataset)
        return [Stage(STAGE, [rows], [rows]), *in_stages(series)]

    def stages(self, recipes: Recipes) -> list[Stage]:
        return self._stages(Extent.of(recipes.dataset), recipes.dataset)

    def is_published(self, recipes: Recipes) -> bool:
        (rows, series), store = self.ops(Extent.of(recipes.dataset), recipes.dataset), recipes.workdir.store()
        if store is None or fingerprint(store.schema.inputs.targets) != fingerprint(rows.recipe(recipes)):
            return False
        return are_published(members_of(series), recipes)

    def states(self, recipes: Recipes, published: bool) -> dict[str, State]:
        return super().states(recipes, published) | ({STAGE: State(FINISHED)} if published else {})

    def estimates(self, forecast: Forecast) -> Iterator[Estimate]:
        count = self.expected(forecast)
        forecast.extent = extent = forecast.extent._replace(examples=count)
        stages, (_, series) = self._stages(extent, forecast.dataset), self.ops(extent, forecast.dataset)
        tally = Tally({op for stage in stages for op in stage.results}, set(), forecast)
        yield from map(tally.estimate, stages)
        # What training will read.
        members = members_of(series)
        width = members[FEATURE_HOPS.member(0)].shape(extent).columns
        forecast.sizes = replace(forecast.sizes, width=width, train_rows=None)
        forecast.kept = forecast.split_rows = count
        forecast.series = {DEFAULT_SERIES: SeriesInfo.of_default(len(FEATURE_HOPS.among(members)), width)}
        forecast.series |= {each.name: each.info for each in series if each.info}

    def run(self, job: Job) -> None:
        rows, series = self.ops(Extent.of(job.dataset), job.dataset)
        members = members_of(series)
        work = Work(job, [rows, *members.values()])
        Stage(STAGE, [rows], [rows]).run(work)
        examples = rows.open(work)
        work.extent = work.extent._replace(examples=len(examples.nodes))
        naming, about = self.described(rows, work)
        job.description = about | {FEATURE_WIDTH: work.extent.width}
        job.question, job.targets_recipe = self.question, rows.recipe(job.recipes)
        job.members = example_members(examples, naming, job.targets_recipe, job.workdir)
        del examples
        for stage in in_stages(series):
            stage.run(work)
        job.members |= work.members(members)
        job.series = {each.name: each.info for each in series if each.info}
