"""The store: the members that the steps have made, with the ids, labels and splits of their rows."""

import logging

from hopstream.jobs.estimates import Estimate, Forecast
from hopstream.jobs.job import Job
from hopstream.jobs.recipes import Recipes
from hopstream.steps.step import Step
from hopstream.storage.artefact import fingerprint
from hopstream.storage.machine.file_system import abilities, folder_bytes
from hopstream.storage.schema import FEATURE_HOPS, FEATURE_KEYS, InputRecipes, StoreSchema
from hopstream.storage.store import HopStore, publish
from hopstream.storage.workdir_view import WorkdirView

log = logging.getLogger("hopstream")

# Listed, so that a new setting does not change the description of old stores.
GRAPH_KEYS, PROPAGATE_KEYS = {"direction", "self_loops", "repeats"}, {"r", "normalize", "dtype"}


class PublishStep(Step):
    def idle(self, recipes: Recipes, published: bool) -> set[str]:
        return {"publish"} if published else set()

    def estimates(self, forecast: Forecast) -> list[Estimate]:
        """Publishing costs nothing, unless the file system has no hard links."""
        if abilities(self.settings.workdir).hard_links:
            return []
        # It then copies the new store's arrays, and those that the old store is to lose.
        old = folder_bytes(WorkdirView(self.settings.workdir).store_path)
        copies = max(sum(stage.published for stage in forecast.stages), old)
        seconds, detail = forecast.writing_seconds(copies), "copies, for lack of hard links"
        return [Estimate("publish", *forecast.memory({}, 0, 0), copies, 0, copies, seconds, detail)]

    def run(self, job: Job) -> None:
        members, path = job.dataset.members | job.members, job.store_path
        schema = self._schema(job, {name: fingerprint(recipe) for name, (recipe, _) in members.items()})
        in_place = all(path in array.path.parents for _, array in members.values())
        # Of equal members, the steps check only one. Publishing again repairs the others.
        unchanged = in_place and not job.workdir.is_flagged(path)
        if not (unchanged and (store := HopStore(path)).schema == schema and not store.damage()):
            store = publish(path, {name: array for name, (_, array) in members.items()}, schema)
        job.store = store
        if path == job.workdir.store_path:  # and not a trial's
            job.workdir.discard_published()
            job.workdir.update_state(damaged=[])
            if not self.goal.only:  # the hops of new data are only a cache
                held = "The examples" if schema.question else f"Hops 0 to {schema.hops}"
                log.info("%s are in %s.", held, path)

    def _schema(self, job: Job, members: dict[str, str]) -> StoreSchema:
        propagate, recipes = self.settings.propagate, job.recipes
        about = job.dataset.description | job.description
        made = self.settings.graph.model_dump(include=GRAPH_KEYS)
        made |= propagate.model_dump(include=PROPAGATE_KEYS)
        made |= {key: value for key, value in job.rule.items() if value is not None}
        made |= {key: fingerprint(about[key]) for key in FEATURE_KEYS if about.get(key)}
        inputs = InputRecipes(recipes.graph, recipes.features, job.targets_recipe, recipes.kept)
        last, nodes, sigma = max(FEATURE_HOPS.among(members)), job.dataset.nodes, job.derived_sigma
        return StoreSchema(
            last, nodes, made, sigma, job.graph_counts, inputs, about, members, job.series, job.question
        )
