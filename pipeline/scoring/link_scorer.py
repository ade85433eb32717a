"""A saved model of links, with the graph that it scores: the one it was trained on, or new files."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hopstream.config.in_memory import GivenArrays
from hopstream.config.request import Request
from hopstream.jobs.extent import Extent
from hopstream.jobs.job import Job
from hopstream.jobs.recipes import Recipes
from hopstream.scoring.new_data import source_settings
from hopstream.scoring.opening import job_on_data
from hopstream.scoring.settings import new_source
from hopstream.series.links import link_features
from hopstream.series.ops.op import Work
from hopstream.series.ops.views import WALKING, Survey, ViewOps
from hopstream.stages.dataset import Dataset
from hopstream.stages.file_settings import LabelFile
from hopstream.stages.links.holdout import Holdout
from hopstream.stages.links.linking import LINKS, Linking, relations_of
from hopstream.storage.errors import InputError
from hopstream.storage.machine import durable
from hopstream.storage.machine.libraries import TABLES
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.preparation import Preparation
from hopstream.storage.workdir import Workdir
from hopstream.training.data.matrices import MemoryMatrix
from hopstream.training.data.store import Store
from hopstream.training.fitting.problem import libraries_for
from hopstream.training.predicting.portable import trained_preparation
from hopstream.training.predicting.prediction import scoring, scoring_bytes
from hopstream.training.saved.model_folder import SavedModel

if TYPE_CHECKING:
    from hopstream.stages.links.describing import Described
    from hopstream.stages.links.snapshot import Snapshot


@dataclass(frozen=True)
class LinkScorer:
    model: SavedModel
    like: Preparation
    linking: Linking
    job: Job

    @property
    def dataset(self) -> Dataset:
        return self.job.dataset

    @contextmanager
    def snapshot(self, cut: float | None, beside: int = 0) -> Iterator["Snapshot"]:
        """Of the edges before `cut`, or of all. `beside` is what the caller will allocate meanwhile."""
        job, saved, extent = self.job, self.like.store.schema.dataset["survey"], Extent.of(self.dataset)
        features, _ = link_features(self.linking, job.recipes.settings, extent, self.like.store)
        survey = Survey(self.linking, tuple(saved["copies"]), saved["repeat"])
        view = ViewOps(survey, Holdout(cut=cut), features)
        work = Work(job, view.ops)
        work.title, libraries = "predicting", WALKING | TABLES | libraries_for(self.model.design.spec)
        yield view.open(work, beside + scoring_bytes(self.model, job.runtime), libraries)
        # The view of all the edges stays, for the next prediction.
        if self.dataset.timeline and cut not in (None, self.dataset.timeline.schema.end):
            work.withdraw(op for op in view.ops if op is not features)

    def store_of(self, inputs: np.ndarray) -> Store:
        """A store whose rows are these pairs."""
        return Store("the pairs", [MemoryMatrix("the pairs", inputs)], schema=self.like.store.schema)

    @contextmanager
    def odds(self) -> Iterator[Callable[["Described"], np.ndarray]]:
        """The function that gives the logarithm of each pair's odds of a link."""
        store = self.store_of(np.empty((0, len(self.linking.input_names)), np.float32))
        (matrix,) = store.hops
        assert isinstance(matrix, MemoryMatrix)
        with scoring(self.model, [store], self.job.workdir, self.job.runtime) as scorer:

            def log_odds(rows: "Described") -> np.ndarray:
                if not len(rows.nodes):
                    return np.empty(0)
                matrix.values = rows.inputs
                outputs = scorer.predictor.outputs(np.arange(len(rows.nodes))).astype(np.float64)
                return outputs[:, 1] - outputs[:, 0] + rows.offsets

            yield log_odds


@contextmanager
def link_scorer(
    workdir: Workdir, model: SavedModel, request: Request, runtime: Runtime, new_data: Mapping[str, Any]
) -> Iterator[LinkScorer]:
    arrays, like = GivenArrays(new_data), trained_preparation(workdir, model)
    given = source_settings(new_data, arrays)
    request.check_output([given, like.reading], [like.store.path, workdir.new_data])
    if "propagate" in given or given["source"].get("splits"):
        raise InputError(
            "propagate.keep and source.splits do not apply to links. Choose the nodes with `--for`."
        )
    labels = LabelFile(**like.reading["source"]["labels"])
    files = partial(new_source, given, arrays, like, model, workdir.new_data, labels)
    with job_on_data(workdir, model, runtime, bool(new_data), files) as job:
        yield _scorer(model, like, job)
        durable.remove_folder(job.workdir.scratch)


def _scorer(model: SavedModel, like: Preparation, job: Job) -> LinkScorer:
    linking, settings = Linking.from_json(like.store.schema.dataset[LINKS]), job.recipes.settings
    relation = relations_of(job.dataset).get(linking.relation)
    if not (relation and relation.listed.count):
        raise InputError(f"There are no edges of {linking.relation}, which the model predicts. Give some.")
    if linking.span and not relation.is_dated:
        raise InputError("The model was trained on dated edges. Name their column in source.edges.time.")
    made = {key: like.store.schema.propagation[key] for key in ("normalize", "dtype")}
    settings = settings.model_copy(update={"propagate": settings.propagate.model_copy(update=made)})
    job = Job(Recipes(settings, job.dataset, job.workdir), job.workdir, job.runtime, job.store_path)
    job.targets = job.kept = None
    return LinkScorer(model, like, linking, job)
