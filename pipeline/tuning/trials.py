"""Scores one setting after another on validation data, sharing hops between them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hopstream.config.reuse import apply_like_settings
from hopstream.config.settings import Settings
from hopstream.jobs.job import Goal, Job
from hopstream.jobs.recipes import Recipes
from hopstream.questions import steps_for
from hopstream.series.ops.op import Work
from hopstream.series.schedule import Schedule
from hopstream.stages.dataset import Dataset
from hopstream.steps.store_graph import graph_for
from hopstream.storage.errors import InputError
from hopstream.storage.machine import durable
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.workdir import Workdir
from hopstream.training.fitting.problem import ModelSources, Problem
from hopstream.training.fitting.trainer import evaluate_on_validation
from hopstream.tuning.space import MODEL, Point, searches, starting_points
from hopstream.tuning.variants import settings_at

TRIAL_PREFIX, TRIAL_STORE = "trial-", "trial.zarr"


class TrialWorkdir(Workdir):
    """Reads the hops that runs have left, and never deletes them. Its own hops' names have a prefix."""

    def _own_path(self, kind: str, recipe: Any) -> Path:
        path = super()._own_path(kind, recipe)
        return path if kind != "hop" or path.exists() else path.with_name(TRIAL_PREFIX + path.name)

    def discard(self, *paths: Path) -> None:
        super().discard(*set(paths).difference(self.artefact_folders("hop")))

    def trial_hops(self) -> set[Path]:
        return set(self.artefact_folders(TRIAL_PREFIX + "hop"))


class Trials:
    """The caller holds the workdir's lock."""

    def __init__(
        self, given: Settings, models: list[str], dataset: Dataset, workdir: TrialWorkdir, runtime: Runtime
    ) -> None:
        self.given, self.dataset, self.workdir, self.runtime = given, dataset, workdir, runtime
        self.models, self.resolved = models, apply_like_settings(given)[0]

    def starts(self) -> tuple[list[Point], float]:
        """The starting points, and the median distance along edges if σ is searched."""
        if self.dataset.labels is None:
            raise InputError(
                "tune scores settings on validation labels, but there are none. Set source.labels."
            )
        settings = self.resolved
        with self._published({}) as job:
            if searches(settings, "sigma"):
                Schedule.of(job.recipes, Goal()).default.derive_sigma(Work(job, []))
        found = (job.derived_sigma or {}) if searches(settings, "sigma") else {}
        sigma = found.get("sigma") if settings.propagate.sigma == "auto" else settings.propagate.sigma
        heads = {model: self._head(model) for model in self.models}
        return starting_points(settings, heads, sigma), found.get("median_distance", 0.0)

    def _head(self, model: str) -> Point:
        """What can be searched of a model, with its defaults filled in."""
        with self._published({MODEL: model}) as job:
            train = job.recipes.settings.train
            graph = graph_for(train, job.store_path, self.workdir, self.runtime, self.workdir)
            design = Problem(ModelSources(job.store_path, train), graph, on_test=False).design
        values = design.hyperparameters
        return {f"train.{name}": values[name] for name in design.spec.tunable(values)}

    def score(self, point: Point) -> dict[str, Any]:
        train, workdir = self._settings(point).train, self.workdir
        earlier = workdir.artefact_folders("pagerank")
        with self._published(point) as job:
            graph = graph_for(train, job.store_path, workdir, self.runtime, workdir)
            result = evaluate_on_validation(job.store_path, train, workdir, self.runtime, graph=graph)
        # Smoothed predictions are of no use to any other trial.
        workdir.discard(*set(workdir.artefact_folders("pagerank")).difference(earlier))
        return result

    def keep_only(self, *points: Point) -> None:
        """Delete the trials' hops, but for those that any model and depth would read at one of `points`."""
        deepest = {"propagate.hops": max(self.given.tune.max_hops, self.resolved.propagate.hops)}
        rules = [{key: point[key] for key in point if key.startswith("propagate.")} for point in points]
        kept = (self._hops_of(rule | deepest | {MODEL: model}) for rule in rules for model in self.models)
        self.workdir.discard(*self.workdir.trial_hops().difference(*kept))

    def leave_for_run(self, point: Point) -> None:
        """Leave the hops of `point` where a run finds them, and no others."""
        for path in self.workdir.trial_hops() & self._hops_of(point):
            path.rename(path.with_name(path.name.removeprefix(TRIAL_PREFIX)))
        self.keep_only()

    def _hops_of(self, point: Point) -> set[Path]:
        """The members of its store, and the whole hops from which the default series can go on."""
        recipes = Recipes(self._settings(point), self.dataset, self.workdir)
        schedule = Schedule.of(recipes, Goal())
        members = [op.recipe(recipes) for stage in schedule.stages for op in stage.results]
        whole = map(schedule.default.hops.recipe(recipes).full, schedule.default.hops.wanted)
        return {self.workdir.locate("hop", recipe) for recipe in (*members, *whole)}

    def _settings(self, point: Point) -> Settings:
        return apply_like_settings(settings_at(self.given, point))[0]

    @contextmanager
    def _published(self, point: Point) -> Iterator[Job]:
        """A run without its training, whose store lasts for the `with` block."""
        recipes = Recipes(self._settings(point), self.dataset, self.workdir)
        job = Job(recipes, self.workdir, self.runtime, self.workdir.scratch / TRIAL_STORE)
        try:
            for step in steps_for(recipes.settings, Goal())[:-1]:
                step.run(job)
            yield job
        finally:
            durable.remove_folder(job.store_path)
