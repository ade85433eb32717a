"""The series along the paths of a typed graph. A stage makes those that begin with the same matrix."""

from typing import Any

from hopstream.config.settings import Settings
from hopstream.stages.features import features_recipe
from hopstream.stages.graph.build import graph_pieces
from hopstream.stages.propagation.paths import named_path
from hopstream.steps.estimates import Estimate, Forecast
from hopstream.steps.job import Job
from hopstream.steps.path_costs import PathCosts
from hopstream.steps.path_maker import PathMaker
from hopstream.steps.path_series import PathRecipes, PathSeries, dtype_of, series_along, wanted_paths
from hopstream.steps.recipes import Recipes
from hopstream.steps.step import Output, Step
from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import InputError
from hopstream.storage.node_types import TypeSchema
from hopstream.storage.rows import RowArray
from hopstream.training.saved.model_folder import series_read


class PathsStep(Step):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.with_labels = settings.source.labelled and settings.propagate.label_paths

    def outputs(self, recipes: Recipes) -> dict[str, Output]:
        members = self.members(recipes)
        return {
            stage: Output("hop", members[series[-1].member], series[-1].member)
            for stage, series in _by_stage(self._series(recipes)).items()
        }

    def members(self, recipes: Recipes) -> dict[str, Any]:
        typed = recipes.dataset.typed
        return {
            each.member: PathRecipes(recipes, typed).stored(each) for each in self._series(recipes) if typed
        }

    def exists(self, output: Output, recipes: Recipes) -> bool:
        members, stages = self.members(recipes), _by_stage(self._series(recipes)).values()
        together = next(series for series in stages if series[-1].member == output.member)
        return all(recipes.workdir.has("hop", members[each.member]) for each in together)

    def estimates(self, forecast: Forecast) -> list[Estimate]:
        if (schema := forecast.sizes.types) is None:
            if self.settings.propagate.paths:
                raise InputError(
                    "propagate.paths needs a graph with types. Set source.relations, or unset it."
                )
            return []
        try:
            wanted = self._wanted(schema)
        except InputError:
            files = self.settings.source.edges, *self.settings.source.relations.values()
            if forecast.dataset or all(file is None or file.type is None for file in files):
                raise
            return []  # a column of types has not been read to its end yet
        for series in wanted:
            width = forecast.seed_columns if series.of == "labels" else schema.widths[series.path[-1].far]
            forecast.series[series.name] = series.info(
                width, dtype_of(series, self.settings, forecast.amounts), {}
            )
        forecast.advice += self._listed(schema, wanted)
        costs = PathCosts(self.settings, forecast, schema)
        return [costs.of(series) for series in _by_stage(wanted).values()]

    def run(self, job: Job) -> None:
        if (typed := job.dataset.typed) is None:
            return
        recipes, workdir = PathRecipes(job.recipes, typed), job.workdir
        wanted = self._series(job.recipes)
        every = [*wanted, *(each for each in self._for_saved_models(job, recipes) if each not in wanted)]
        try:
            # A path may go through a hop that a finished one stores.
            workdir.pinned = {workdir.locate("hop", recipes.stored(each)) for each in every}
            for stage, series in _by_stage(wanted).items():
                if missing := [
                    each for each in series if not workdir.artefact("hop", recipes.stored(each)).finished
                ]:
                    with job.stage(stage):
                        PathMaker(missing, recipes, job).make()
        finally:
            workdir.pinned = set()
        for each in every:
            array = RowArray(workdir.artefact("hop", recipes.stored(each)).path)
            digests = {"class names": fingerprint(job.dataset.class_names)} if each.of == "labels" else {}
            job.members[each.member] = recipes.stored(each), array
            job.series[each.name] = each.info(array.shape[1], recipes.dtype(each), digests)
        for link in {link for each in wanted for link in each.path}:
            for piece in graph_pieces(recipes.gathering(link).recipe):
                workdir.retain("graph", piece)
        own = (features_recipe(rows, self.settings.propagate) for rows in typed.features.values())
        workdir.discard(*(workdir.locate("hop", recipe) for recipe in own))

    def _series(self, recipes: Recipes) -> list[PathSeries]:
        return self._wanted(recipes.dataset.typed.schema) if recipes.dataset.typed else []

    def _wanted(self, schema: TypeSchema) -> list[PathSeries]:
        paths = wanted_paths(self.settings, schema, self.with_labels, self.settings.propagate.max_paths)
        return series_along(paths, schema, self.with_labels)

    def _listed(self, schema: TypeSchema, wanted: list[PathSeries]) -> list[str]:
        """For the plan."""
        paths, most = list(dict.fromkeys(each.path for each in wanted)), self.settings.propagate.max_paths
        if not paths:
            return []
        is_capped = len(wanted_paths(self.settings, schema, self.with_labels, most + 1)) > len(paths) == most
        lines = [f"{len(paths)} path(s){'; more are left out by propagate.max_paths' * is_capped}:"]
        for path in paths:
            steps = "".join(f" -{link.relation}- {link.far}" for link in path)
            lines.append(
                f"  {schema.labelled}{steps}: {' and '.join(s.of for s in wanted if s.path == path)}"
            )
        return ["\n".join(lines)]

    def _for_saved_models(self, job: Job, recipes: PathRecipes) -> list[PathSeries]:
        """The store keeps the paths that other saved models read, as long as they are up to date."""
        found = []
        for made in series_read(job.workdir, but_for=self.settings.train.model).values():
            try:
                path = named_path(recipes.graph.schema, self.settings.graph.direction, made.get("along", ()))
            except InputError:
                continue
            has_origin = path and (made["of"] == "labels" or path[-1].far in recipes.graph.features)
            if has_origin and job.workdir.has("hop", recipes.stored(series := PathSeries(made["of"], path))):
                found.append(series)
        return found


def _by_stage(wanted: list[PathSeries]) -> dict[str, list[PathSeries]]:
    stages = dict.fromkeys(each.stage for each in sorted(wanted, key=lambda each: each.of))
    return {stage: [each for each in wanted if each.stage == stage] for stage in stages}
