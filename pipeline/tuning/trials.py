"""Scores one setting after another on validation data, sharing hops between them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hopstream.config.loading import as_overrides, load_settings
from hopstream.config.reuse import adopt_like
from hopstream.config.settings import Settings
from hopstream.stages.dataset import Dataset
from hopstream.stages.propagation.sigma import derive_sigma
from hopstream.steps.job import Job
from hopstream.steps.recipes import Recipes
from hopstream.steps.store_graph import LentGraph
from hopstream.storage import durable
from hopstream.storage.errors import InputError
from hopstream.storage.runtime import Runtime
from hopstream.storage.store import HopStore
from hopstream.storage.workdir import Workdir
from hopstream.training.fitting.problem import Problem, Sources
from hopstream.training.fitting.trainer import evaluate_on_validation
from hopstream.training.models.needs import needs_graph
from hopstream.tuning.space import Point, reads_hops, searches, starting_point

TRIAL_PREFIX = "trial-"


class TrialWorkdir(Workdir):
    """Reads the hops that runs have left, and never deletes them. Its own hops bear a prefix."""

    def _own_path(self, kind: str, recipe: Any) -> Path:
        path = super()._own_path(kind, recipe)
        return path if kind != "hop" or path.exists() else path.with_name(TRIAL_PREFIX + path.name)

    def discard(self, *paths: Path) -> None:
        super().discard(*set(paths).difference(self.artefact_folders("hop")))

    def trial_hops(self) -> set[Path]:
        return set(self.artefact_folders(TRIAL_PREFIX + "hop"))


def settings_at(given: Settings, point: Point) -> Settings:
    whole_depth = {"train.hops": None} if "propagate.hops" in point and given.train.hops is not None else {}
    no_hops = {} if reads_hops(given) else {"propagate.hops": 0}
    return load_settings(None, [as_overrides(given), point | whole_depth | no_hops])


class Trials:
    """The caller holds the workdir's lock."""

    def __init__(self, given: Settings, dataset: Dataset, workdir: TrialWorkdir, runtime: Runtime) -> None:
        self.given, self.dataset, self.workdir, self.runtime = given, dataset, workdir, runtime

    def start(self) -> tuple[Point, float]:
        """The given settings as a point, and the median distance along edges if σ is searched."""
        job = self._job({})
        if job.targets is None or job.targets.labels is None:
            raise InputError(
                "tune scores settings on validation labels, but there are none. Set source.labels."
            )
        sigma, distance = None, 0.0
        if searches(job.settings, "sigma"):
            found = derive_sigma(job.recipes.sigma, job.graph, job.features, job.targets, self.workdir)
            given = job.settings.propagate.sigma
            sigma, distance = found["sigma"] if given == "auto" else given, found["median_distance"]
        with self._store(job) as (store, graph):
            head = Problem(Sources(store.path, job.settings.train), graph, on_test=False).tuning
        return starting_point(job.settings, head, sigma), distance

    def score(self, point: Point) -> dict[str, Any]:
        job = self._job(point)
        with self._store(job) as (store, graph):
            return evaluate_on_validation(
                store.path, job.settings.train, self.workdir, self.runtime, graph=graph
            )

    def keep_only(self, *points: Point) -> None:
        """Delete the trials' hops, but for those that share σ and T with one of `points`."""
        depth = max(self.given.tune.max_hops, self._settings({}).propagate.hops)
        self.workdir.discard(
            *self.workdir.trial_hops().difference(*(self._hops_of(p, depth) for p in points))
        )

    def hand_over(self, point: Point) -> None:
        """Leave the hops of `point` where a run finds them, and no others."""
        for path in self.workdir.trial_hops() & self._hops_of(point, self._settings(point).propagate.hops):
            path.rename(path.with_name(path.name.removeprefix(TRIAL_PREFIX)))
        self.keep_only()

    def _hops_of(self, point: Point, depth: int) -> set[Path]:
        chain = Recipes(self._settings(point), self.dataset, self.workdir).chain()
        recipes = [recipe for hop in range(depth + 1) for recipe in (chain.full(hop), chain.result(hop))]
        return {self.workdir.locate("hop", recipe) for recipe in recipes}

    def _settings(self, point: Point) -> Settings:
        return adopt_like(settings_at(self.given, point))[0]

    def _job(self, point: Point) -> Job:
        return Job(self._settings(point), self.dataset, self.workdir, self.runtime)

    @contextmanager
    def _store(self, job: Job) -> Iterator[tuple[HopStore, LentGraph | None]]:
        path = self.workdir.scratch / "trial.zarr"
        try:
            store = job.store(path)
            lent = needs_graph(job.settings.train)
            yield store, LentGraph(store, self.workdir, self.workdir, self.runtime) if lent else None
        finally:
            durable.remove_folder(path)
